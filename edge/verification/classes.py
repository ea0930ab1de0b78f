"""The classes that the verifier tells apart."""

import re

VERIFIER_CLASSES = ("multirotor", "fixed-wing", "bird", "airplane", "helicopter", "clutter")
DRONE_LABEL = "drone"
CLUTTER_LABEL = "clutter"
# What each is called in a model's labels. Both kinds of airframe are a drone.
VERIFIER_LABELS = (DRONE_LABEL, DRONE_LABEL, "bird", "airplane", "helicopter", CLUTTER_LABEL)

_DRONE_WORDS = {"drone", "uav", "uas", "suas", "quadcopter", "quadrotor", "multirotor", "multicopter", "hexacopter"}


def means_drone(label: str) -> bool:
    """Return whether a class name means a drone, as `UAV` and `fixed-wing_drones` do and `non-drone` does not."""
    words = set(re.findall("[a-z]+", label.casefold()))
    return any({word, f"{word}s"} & words for word in _DRONE_WORDS) and not words & {"no", "non", "not"}


def verifier_label(label: str) -> str:
    """Return what the verifier calls a model's class. It may be a class that the verifier does not know."""
    return DRONE_LABEL if means_drone(label) else label.casefold()
