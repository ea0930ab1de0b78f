"""Which pixels the model sees."""

import math
from dataclasses import dataclass

import numpy as np

from drone_edge.core.options import Scan
from drone_edge.model.spec import ModelSpec, Size
from drone_edge.plugins.head import Head, Limits
from drone_edge.plugins.preprocess import Rect, Region

TILE_OVERLAP = 0.15  # objects smaller than this share of a tile lie whole in some tile
FOCUS_CANVAS = (512, 384)  # for a model that takes any size: the sweep of a 1080p frame and seven crops
ROW_PX, CROP_STEP_PX = 128, 32  # the grid on which a canvas is packed
WHOLE_CANVASES = 2.5  # up to this many canvases' pixels, focus saves too little to be worth the sweep's delay

Canvas = tuple[Region, ...]


@dataclass(frozen=True)
class Plan:
    """The inputs that one frame makes, each of `size`. On packed canvases, unrelated crops meet at seams."""

    size: Size
    canvases: tuple[Canvas, ...]
    is_packed: bool = False
    shrunk_from_px: int = 0  # smaller boxes in a shrunk view are left to the unscaled one

    @classmethod
    def filling(cls, size: Size) -> "Plan":
        """For images that are already the input's size."""
        return cls(size, ((Region(Rect(0, 0, *size), Rect(0, 0, *size)),),))

    def limits(self, head: Head, min_score: float) -> Limits:
        targets = [region.target for canvas in self.canvases for region in canvas] or [Rect(0, 0, *self.size)]
        right, bottom = max(t.x + t.width for t in targets), max(t.y + t.height for t in targets)
        return Limits(head.threshold(min_score), right, bottom)


def choose_scan(scan: Scan, frame_size: Size, spec: ModelSpec) -> Scan:
    """Never `auto`. An input too small to pack is tiled."""
    canvas = spec.padded(FOCUS_CANVAS)
    if scan == Scan.AUTO:
        scale = _whole_scale(frame_size, spec)
        is_small = math.prod(frame_size) <= WHOLE_CANVASES * math.prod(canvas)
        # A model that enlarges frames upstream has learned its objects at that size.
        scan = Scan.WHOLE if scale > 1 or (scale == 1 and is_small) else Scan.FOCUS
    return Scan.TILES if scan == Scan.FOCUS and min(canvas) < 2 * ROW_PX else scan


def plan_scan(scan: Scan, frame_size: Size, spec: ModelSpec) -> Plan:
    """How all of a frame is shown. Under focus that is for stills and first frames."""
    frame, asked, scan = Rect(0, 0, *frame_size), scan, choose_scan(scan, frame_size, spec)
    if scan == Scan.WHOLE:
        scale = _whole_scale(frame_size, spec)
        size = spec.padded(_scaled(frame, scale, spec))
        whole = (_placed(frame, scale, size, spec),)
        if asked == Scan.AUTO and spec.largest_px and min(frame_size) > 2 * spec.largest_px:
            near = (_placed(frame, spec.largest_px / min(frame_size), size, spec),)
            return Plan(size, (whole, near), shrunk_from_px=spec.largest_px)
        return Plan(size, (whole,))
    box = spec.padded(FOCUS_CANVAS) if scan == Scan.FOCUS else _box(frame_size, spec)
    size, (width, height) = spec.padded(box), map(min, box, frame_size)
    tiles = tuple(
        (Region(Rect(x, y, width, height), Rect(0, 0, width, height)),)
        for y in spread_starts(frame.height, height, TILE_OVERLAP * height)
        for x in spread_starts(frame.width, width, TILE_OVERLAP * width)
    )
    return Plan(size, (*tiles, (_placed(frame, _fit(frame_size, box), size, spec),)) if len(tiles) > 1 else tiles)


def spread_starts(length: int, piece: int, overlap: float) -> list[int]:
    """The fewest evenly spaced pieces that cover a length and overlap by at least so much."""
    steps = math.ceil((length - piece) / (piece - overlap)) if length > piece else 0
    return np.linspace(0, length - piece, steps + 1).round().astype(int).tolist()


def _box(frame_size: Size, spec: ModelSpec) -> Size:
    """A model that takes any size also takes an upright frame upright."""
    is_turned = spec.size_step and (frame_size[0] - frame_size[1]) * (spec.size[0] - spec.size[1]) < 0
    return spec.size[::-1] if is_turned else spec.size


def _fit(frame_size: Size, box: Size) -> float:
    return min(box[0] / frame_size[0], box[1] / frame_size[1])


def _whole_scale(frame_size: Size, spec: ModelSpec) -> float:
    return 1 if spec.unscaled and spec.size_step else _fit(frame_size, _box(frame_size, spec))


def _scaled(frame: Rect, scale: float, spec: ModelSpec) -> Size:
    """Rounded as upstream does: Ultralytics centres and rounds, torchvision does neither."""
    width, height = (max(1, int(side * scale + 0.5 * spec.centred)) for side in (frame.width, frame.height))
    return width, height


def _placed(frame: Rect, scale: float, size: Size, spec: ModelSpec) -> Region:
    width, height = _scaled(frame, scale, spec)
    x, y = ((size[0] - width) // 2, (size[1] - height) // 2) if spec.centred else (0, 0)
    return Region(frame, Rect(x, y, width, height))
