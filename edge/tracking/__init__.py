"""Link detections into tracks, and measure the camera's own motion."""
