"""Make the JPEG that goes with a new alert."""

import io
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from PIL import Image, ImageDraw

from drone_edge.alerts.engine import TrackAlert
from drone_edge.contract import CLOSE_UP_PX
from drone_edge.core.detections import Box
from drone_edge.core.image import ImageBuffer
from drone_edge.evidence.encoder import PictureEncoder
from drone_edge.images import close_up_rect, thumbnail, to_pil

log = logging.getLogger(__name__)

MAX_BYTES = 100_000
SCENE_PX = 800
# A swarm is more than this many new alerts in this long. Its snapshots get a smaller scene.
SWARM_ALERTS = 8
SWARM_S = 10.0
SWARM_SCENE_PX = 256


def snapshot(image: ImageBuffer, box: Box, scene: Image.Image | None = None) -> bytes:
    """Return a JPEG of the scene with the box marked, beside a close-up. Boxes of one image can share its `scene`."""
    scene = scene or thumbnail(image, SCENE_PX)
    combined = Image.new("RGB", (scene.width + CLOSE_UP_PX, max(scene.height, CLOSE_UP_PX)))
    combined.paste(scene)
    x1, y1, x2, y2 = (coordinate * scene.width / image.width for coordinate in box)
    ImageDraw.Draw(combined).rectangle((x1 - 4, y1 - 4, x2 + 4, y2 + 4), outline="red", width=2)
    combined.paste(to_pil(image, close_up_rect(box, image.size), (CLOSE_UP_PX, CLOSE_UP_PX)), (scene.width, 0))

    for quality in (80, 50, 20, 1):
        combined.save(jpeg := io.BytesIO(), "JPEG", quality=quality)
        if jpeg.tell() <= MAX_BYTES:
            break
    return jpeg.getvalue()


class SnapshotEncoder(PictureEncoder):
    """Encodes a snapshot for each of one camera's new alerts.

    It holds two images at most. While it is behind, a snapshot waits for a later frame that shows the same track.
    """

    def __init__(self, send: Callable[[str, bytes], None]) -> None:
        super().__init__(send)
        self._wanted: set[str] = set()  # the tracks whose new alert has no snapshot yet
        self._recent_s: deque[float] = deque()
        self._too_late = 0
        self._failed = 0

    @property
    def missed(self) -> int:
        """How many new alerts got no snapshot."""
        return self._too_late + self._failed

    @property
    def wants_image(self) -> bool:
        return bool(self._wanted) and self._jobs.empty()

    def note(self, alerts: Sequence[TrackAlert]) -> None:
        """Learn which tracks need a snapshot, and which have ended without one."""
        for alert in alerts:
            if alert.kind == "new":
                self._wanted.add(alert.track_id)
            elif alert.kind == "end" and alert.track_id in self._wanted:
                self._wanted.remove(alert.track_id)
                self._too_late += 1

    def offer(self, image: ImageBuffer, boxes: Mapping[str, Box]) -> None:
        """Queue the wanted snapshots that an image can give. `boxes` are its tracks, by id."""
        if wanted := {track_id: box for track_id, box in boxes.items() if track_id in self._wanted}:
            self._wanted.difference_update(wanted)
            self._jobs.put((image, wanted))

    def _encode(self, image: ImageBuffer, boxes: Mapping[str, Box]) -> None:
        unsent = len(boxes)
        try:
            scene = thumbnail(image, self._scene_px(len(boxes)))
            for track_id, box in boxes.items():
                self._send(track_id, snapshot(image, box, scene))
                unsent -= 1
            self.fault = None
        except Exception as error:  # detection must go on, whatever has failed here
            self._failed += unsent
            self.fault = f"the last snapshot failed: {error!r}"
            log.warning("%s", self.fault)

    def _scene_px(self, new_snapshots: int) -> int:
        now = time.monotonic()
        self._recent_s.extend([now] * new_snapshots)
        while now - self._recent_s[0] > SWARM_S:
            self._recent_s.popleft()
        return SWARM_SCENE_PX if len(self._recent_s) > SWARM_ALERTS else SCENE_PX
