"""Bridges that pass the open tracks and fixes on to systems that a centre already runs."""
