"""Images of the worst mistakes."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import ImageDraw

from drone_edge.core.frame import Frame
from drone_edge.images import close_up_rect, to_pil

MOST_PICTURES = 12
SIDE_PX = 192


@dataclass(frozen=True)
class Mistake:
    badness: float
    caption: str
    jpeg: bytes


class Gallery:
    """Keeps one mistake from each of the worst clips, since a clip's frames repeat it."""

    def __init__(self) -> None:
        self._by_clip: dict[str, Mistake] = {}

    @property
    def worst(self) -> list[Mistake]:
        return sorted(self._by_clip.values(), key=lambda mistake: -mistake.badness)

    def offer(self, clip: str, frame: Frame, box: Sequence[float], badness: float, note: str) -> None:
        is_full = clip not in self._by_clip and len(self._by_clip) == MOST_PICTURES
        rival = min(self._by_clip, key=lambda name: self._by_clip[name].badness) if is_full else clip
        if rival in self._by_clip and self._by_clip[rival].badness >= badness:
            return
        part = close_up_rect(box, frame.image.size)
        image, scale = to_pil(frame.image, part, (SIDE_PX, SIDE_PX)), SIDE_PX / part.width
        outline = [(value - origin) * scale for value, origin in zip(box, part[:2] * 2, strict=True)]
        ImageDraw.Draw(image).rectangle(outline, outline="red")
        image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
        self._by_clip.pop(rival, None)
        self._by_clip[clip] = Mistake(badness, f"{clip}, frame {frame.number}: {note}", jpeg.getvalue())
