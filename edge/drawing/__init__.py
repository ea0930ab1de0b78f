"""Draw detections, zones and masks on images, for people to look at."""
