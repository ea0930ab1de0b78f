"""Choose which pixels of a frame the model sees. A canvas is one input of the model, made of regions of a frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from drone_edge.core.detections import Row
from drone_edge.core.options import Scan
from drone_edge.model.spec import ModelSpec, Size
from drone_edge.plugins.head import Head, Limits
from drone_edge.plugins.preprocess import Rect, Region

TILE_OVERLAP = 0.15  # objects smaller than this fraction of a tile lie whole in some tile
FOCUS_CANVAS = (480, 384)  # for a model that takes any size. Five of the narrowest crops fill a row exactly
ROW_PX = 128  # a canvas is packed in rows of this height
CROP_STEP_PX = 32  # and each crop in a row starts at a multiple of this
MAX_WHOLE_CANVASES = 2.7  # up to this many canvases' pixels, focus saves too little to be worth the sweep's delay

Canvas = tuple[Region, ...]


@dataclass(frozen=True)
class Plan:
    """The canvases for one frame, each of `size`. On a packed canvas, unrelated crops lie side by side."""

    size: Size
    canvases: tuple[Canvas, ...]
    is_packed: bool = False
    shrunk_from_px: int = 0  # a smaller box from a shrunk view is dropped, since the unscaled view finds it
    predicted_rows: tuple[Row, ...] = ()  # of the steady tracks that have no crop on these canvases

    @classmethod
    def filling(cls, size: Size) -> "Plan":
        """Return the plan for an image that already has the input's size."""
        whole = Rect(0, 0, *size)
        canvas = (Region(whole, whole),)
        return cls(size, (canvas,))

    def limits(self, head: Head, min_score: float) -> Limits:
        """Return the limits for NMS: the raw score threshold, and where the image ends on the canvases."""
        targets = [region.target for canvas in self.canvases for region in canvas] or [Rect(0, 0, *self.size)]
        right = max(target.x + target.width for target in targets)
        bottom = max(target.y + target.height for target in targets)
        return Limits(head.threshold(min_score), right, bottom)


def flatten_regions(canvases: Sequence[Canvas]) -> list[int]:
    """Return each region's source and target as one flat list. NumPy reads that far faster than nested tuples."""
    return [number for canvas in canvases for region in canvas for rect in region for number in rect]


def choose_scan(scan: Scan, frame_size: Size, spec: ModelSpec) -> Scan:
    """Resolve `auto` to a real scan. `focus` becomes `tiles` if the model's input is too small to pack."""
    canvas = spec.padded(FOCUS_CANVAS)
    if scan == Scan.AUTO:
        scale = _whole_scale(frame_size, spec)
        is_small = math.prod(frame_size) <= MAX_WHOLE_CANVASES * math.prod(canvas)
        # A model that was trained on enlarged frames has learned its objects at that size.
        scan = Scan.WHOLE if scale > 1 or (scale == 1 and is_small) else Scan.FOCUS
    return Scan.TILES if scan == Scan.FOCUS and min(canvas) < 2 * ROW_PX else scan


def plan_scan(scan: Scan, frame_size: Size, spec: ModelSpec) -> Plan:
    """Return a plan that shows all of a frame. The focus scan uses it for still images and first frames."""
    chosen = choose_scan(scan, frame_size, spec)
    if chosen == Scan.WHOLE:
        return _plan_whole(frame_size, spec, is_auto=scan == Scan.AUTO)
    tile_size = spec.padded(FOCUS_CANVAS) if chosen == Scan.FOCUS else _input_size(frame_size, spec)
    return _plan_tiles(frame_size, tile_size, spec)


def input_shape(scan: Scan, frame_size: Size, spec: ModelSpec) -> tuple[Size, bool]:
    """Return the size of the model's input, and whether each canvas is paired with one of an earlier frame."""
    is_paired = bool(spec.states) and choose_scan(scan, frame_size, spec) == Scan.FOCUS
    return plan_scan(scan, frame_size, spec).size, is_paired


def spread_starts(length: int, piece: int, overlap: float) -> list[int]:
    """Return the starts of the fewest evenly spaced pieces that cover a length and overlap by at least `overlap`."""
    steps = math.ceil((length - piece) / (piece - overlap)) if length > piece else 0
    return np.linspace(0, length - piece, steps + 1).round().astype(int).tolist()


def _plan_whole(frame_size: Size, spec: ModelSpec, *, is_auto: bool) -> Plan:
    """Show the frame on one canvas. `auto` adds a shrunk view if an object could be too large for the model."""
    frame = Rect(0, 0, *frame_size)
    scale = _whole_scale(frame_size, spec)
    size = spec.padded(_scaled_size(frame, scale, spec))
    whole = (Region(frame, Rect(0, 0, *size)) if spec.stretched else _letterbox(frame, scale, size, spec),)
    if is_auto and spec.largest_px and min(frame_size) > 2 * spec.largest_px:
        shrunk = (_letterbox(frame, spec.largest_px / min(frame_size), size, spec),)
        return Plan(size, (whole, shrunk), shrunk_from_px=spec.largest_px)
    return Plan(size, (whole,))


def _plan_tiles(frame_size: Size, tile_size: Size, spec: ModelSpec) -> Plan:
    """Cover the frame with unscaled tiles. If it takes several, add the whole frame, shrunk, for large objects."""
    frame = Rect(0, 0, *frame_size)
    size = spec.padded(tile_size)
    width, height = map(min, tile_size, frame_size)
    tiles = tuple(
        (Region(Rect(x, y, width, height), Rect(0, 0, width, height)),)
        for y in spread_starts(frame.height, height, TILE_OVERLAP * height)
        for x in spread_starts(frame.width, width, TILE_OVERLAP * width)
    )
    if len(tiles) == 1:
        return Plan(size, tiles)
    shrunk = (_letterbox(frame, _scale_to_fit(frame_size, tile_size), size, spec),)
    return Plan(size, (*tiles, shrunk))


def _input_size(frame_size: Size, spec: ModelSpec) -> Size:
    """Return the model's input size. If the model takes any size, it is portrait or landscape as the frame is."""
    is_transposed = spec.size_step and (frame_size[0] - frame_size[1]) * (spec.size[0] - spec.size[1]) < 0
    return spec.size[::-1] if is_transposed else spec.size


def _scale_to_fit(frame_size: Size, size: Size) -> float:
    return min(size[0] / frame_size[0], size[1] / frame_size[1])


def _whole_scale(frame_size: Size, spec: ModelSpec) -> float:
    return 1 if spec.unscaled and spec.size_step else _scale_to_fit(frame_size, _input_size(frame_size, spec))


def _scaled_size(frame: Rect, scale: float, spec: ModelSpec) -> Size:
    """Scale a size as the model's own framework does: Ultralytics centres and rounds, and torchvision does neither."""
    width, height = (max(1, int(side * scale + 0.5 * spec.centred)) for side in (frame.width, frame.height))
    return width, height


def _letterbox(frame: Rect, scale: float, size: Size, spec: ModelSpec) -> Region:
    width, height = _scaled_size(frame, scale, spec)
    x, y = ((size[0] - width) // 2, (size[1] - height) // 2) if spec.centred else (0, 0)
    return Region(frame, Rect(x, y, width, height))
