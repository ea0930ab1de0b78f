"""Whether a camera could see a drone."""
