"""The operator's web page, and the history behind it."""
