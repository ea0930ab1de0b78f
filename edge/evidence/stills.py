"""Make the still that a centre asks for."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from drone_edge.alerts.events import EventBuilder
from drone_edge.contract import Tracks, View
from drone_edge.core.detections import Detection
from drone_edge.core.errors import InputError
from drone_edge.core.image import ImageBuffer
from drone_edge.images import thumbnail
from drone_edge.pipeline import FrameResult
from drone_edge.plugins.preprocess import Rect
from drone_edge.setup_contract import MAX_STILL_BYTES, MAX_STILL_TRACKS, Still, StillRequest
from drone_edge.verification.classifier import Withheld

_QUALITIES = (85, 60, 35)
_MIN_SIDE_PX = 16
_BYTES_PER_TRACK = 800  # a track takes about a quarter of this, so most of a small message is left for the picture
_SHARPNESS_LINES = 256


class Observation(NamedTuple):
    """One frame's result, and the camera's state at that frame."""

    result: FrameResult
    builder: EventBuilder
    view: View
    masked_fraction: float


def make_still(observation: Observation, request: StillRequest, max_bytes: int) -> Still:
    """Return the still, with as good a picture as fits into a message of `max_bytes`."""
    max_bytes = min(max_bytes, request.max_bytes, MAX_STILL_BYTES)
    frame = observation.result.frame
    region = _clip(Rect(*request.region or (0, 0, *frame.image.size)), frame.image.size)
    picture = thumbnail(frame.image, request.max_side_px, region)
    message = _tracks(request.camera, observation)
    tracks = message.tracks[: min(MAX_STILL_TRACKS, max_bytes // _BYTES_PER_TRACK)]
    still = Still(
        camera=request.camera,
        time_s=frame.captured.unix_s,
        clock_synced=message.clock_synced,
        frame_size=frame.image.size,
        region=region,
        picture_size=picture.size,
        jpeg=b"",
        tracks=tracks,
        tracks_left_out=len(message.tracks) - len(tracks),
        view=observation.view,
        sharpness=round(sharpness(frame.image, region), 3),
        masked_fraction=observation.masked_fraction,
    )
    room_bytes = (max_bytes - len(still.model_dump_json().encode())) // 4 * 3  # base64 makes four bytes of three
    still.jpeg, still.picture_size = _encode(picture, room_bytes)
    return still


def sharpness(image: ImageBuffer, region: Rect) -> float:
    """Return Brenner's measure of focus: the RMS difference in brightness between pixels that are two apart."""
    pixels = image.brightness()[region.y : region.y + region.height, region.x : region.x + region.width]
    if min(pixels.shape) < 3:
        return 0.0
    lines = [each[:: -(-len(each) // _SHARPNESS_LINES)].astype(np.float32) for each in (pixels, pixels.T)]
    return float(np.sqrt(np.mean([np.square(each[:, 2:] - each[:, :-2]).mean() for each in lines])))


def _clip(region: Rect, size: tuple[int, int]) -> Rect:
    if region.x >= size[0] or region.y >= size[1]:
        raise InputError(f"the region lies outside the frame, which is {size[0]}x{size[1]}")
    return region._replace(width=min(region.width, size[0] - region.x), height=min(region.height, size[1] - region.y))


def _tracks(camera: str, observation: Observation) -> Tracks:
    """List a frame's tracks: those that alert, then the withheld ones, and last the clutter."""
    result = observation.result
    classified = result.classifications
    clutter = {
        found.track_id: Detection(each.label, each.confidence, found.box, found.track_id)
        for found in result.raw_detections
        if (each := classified.get(found.track_id or "")) and each.withheld == Withheld.CLUTTER
    }
    tracks = sorted(result.tracks, key=lambda track: bool(classified[track.track_id or ""].withheld))
    return observation.builder.tracks_message(camera, result.frame, [*tracks, *clutter.values()], classified)


def _encode(picture: Image.Image, max_bytes: int) -> tuple[bytes, tuple[int, int]]:
    """Return a JPEG and its size. The quality is lowered until it fits, and then the size."""
    for quality in _QUALITIES:
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=quality)
        if jpeg.tell() <= max_bytes:
            return jpeg.getvalue(), picture.size
    if max(picture.size) <= _MIN_SIDE_PX:
        return jpeg.getvalue(), picture.size
    return _encode(picture.reduce(2), max_bytes)
