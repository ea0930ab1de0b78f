"""Detect small drones on camera and report them over MQTT.

The public API is `Detector` and `Pipeline`; docs/python.md describes it.
Each name is imported on first use, so that importing the package is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from drone_edge.alerts.engine import TrackAlert
    from drone_edge.core.detections import Detection, Detections
    from drone_edge.core.errors import DroneEdgeError, InputError
    from drone_edge.inference.detector import Detector
    from drone_edge.pipeline import FrameResult, Pipeline

__all__ = [
    "Detection",
    "Detections",
    "Detector",
    "DroneEdgeError",
    "FrameResult",
    "InputError",
    "Pipeline",
    "TrackAlert",
]

_MODULES = {
    "Detection": "core.detections",
    "Detections": "core.detections",
    "Detector": "inference.detector",
    "DroneEdgeError": "core.errors",
    "FrameResult": "pipeline",
    "InputError": "core.errors",
    "Pipeline": "pipeline",
    "TrackAlert": "alerts.engine",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("drone-edge")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
