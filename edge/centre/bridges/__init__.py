"""The live image, passed on to systems that a centre already runs."""
