"""The tools that work on data sets: scoring, INT8 and FP16, augmenting and harvesting."""
