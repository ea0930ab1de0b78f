"""Make the live close-ups of the tracks that have an open alert."""

import io
import logging
import math
from collections.abc import Callable, Mapping, Sequence

from drone_edge.alerts.engine import TrackAlert
from drone_edge.core.detections import Box
from drone_edge.core.frame import Frame
from drone_edge.core.image import ImageBuffer
from drone_edge.evidence.encoder import PictureEncoder
from drone_edge.images import close_up_rect, to_pil

log = logging.getLogger(__name__)

SIDE_PX = 384
INTERVAL_S = 1.0
MAX_TRACKS = 4  # in each interval. In a swarm the tracks take turns


def close_up(image: ImageBuffer, box: Box) -> bytes:
    """Return a square JPEG of what is in and around a box."""
    to_pil(image, close_up_rect(box, image.size), (SIDE_PX, SIDE_PX)).save(jpeg := io.BytesIO(), "JPEG", quality=75)
    return jpeg.getvalue()


class CloseUpEncoder(PictureEncoder):
    """Encodes one camera's close-ups."""

    def __init__(self, send: Callable[[str, bytes], None]) -> None:
        super().__init__(send)
        self._is_busy = False
        self._due_s = -math.inf
        self._shown_s: dict[str, float] = {}  # when each open alert last had its turn

    def offer(self, frame: Frame, open_alerts: Sequence[TrackAlert]) -> None:
        """Queue the close-ups that are due, of the drones that this frame shows. This never blocks."""
        time_s = frame.captured.monotonic_s
        if self._is_busy or time_s < self._due_s:
            return
        self._shown_s = {alert.track_id: self._shown_s.get(alert.track_id, -math.inf) for alert in open_alerts}
        visible = [alert for alert in open_alerts if alert.captured == frame.captured]
        if chosen := sorted(visible, key=lambda alert: self._shown_s[alert.track_id])[:MAX_TRACKS]:
            self._shown_s |= {alert.track_id: time_s for alert in chosen}
            self._due_s = time_s + INTERVAL_S
            self._is_busy = True
            self._jobs.put((frame.image, {alert.track_id: alert.box for alert in chosen}))

    def _encode(self, image: ImageBuffer, boxes: Mapping[str, Box]) -> None:
        try:
            for track_id, box in boxes.items():
                self._send(track_id, close_up(image, box))
            self.fault = None
        except Exception as error:  # detection must go on, whatever has failed here
            if not self.fault:
                log.warning("a close-up failed: %r", error)
            self.fault = f"the last close-up failed: {error!r}"
        self._is_busy = False
