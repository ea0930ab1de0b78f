"""Generated images of the sky, for the demo, for checking engines and for training."""
