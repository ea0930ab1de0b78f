"""The settings, and the messages for errors in them."""
