"""An image and the time at which it was captured."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from drone_edge.core.image import ImageBuffer


class Timestamp(NamedTuple):
    """One instant on two clocks. Durations use `monotonic_s`, which never jumps. `unix_s` is only for reporting."""

    monotonic_s: float
    unix_s: float

    @classmethod
    def now(cls) -> "Timestamp":
        return cls(time.monotonic(), time.time())

    def plus(self, seconds: float) -> "Timestamp":
        return Timestamp(self.monotonic_s + seconds, self.unix_s + seconds)


@dataclass(frozen=True)
class Frame:
    """One image of a video. `number` counts from 0 each time the source is opened, and includes dropped frames."""

    image: ImageBuffer
    number: int
    captured: Timestamp
    stream_s: float | None = None  # its time in the video that is being recorded, if one is
