"""Decide when a track raises an alert, and turn alerts into events."""
