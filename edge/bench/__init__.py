"""Measure the real service on this machine."""
