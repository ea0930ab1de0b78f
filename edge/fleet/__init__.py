"""Install the service on many boxes, and check it there."""
