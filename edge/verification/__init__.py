"""Decide what each track is: a drone, a bird, an aircraft or clutter."""
