"""The class ids of the recipe. They index `VERIFIER_CLASSES`."""

from drone_edge.verification.classes import VERIFIER_CLASSES

MULTIROTOR, FIXED_WING, BIRD, AIRPLANE, HELICOPTER, CLUTTER = range(len(VERIFIER_CLASSES))
IGNORED = -1  # of something that is not trained on
