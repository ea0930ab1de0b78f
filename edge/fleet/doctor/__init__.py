"""The checks of `drone-edge doctor`. A check that finds a problem also says how to fix it."""
