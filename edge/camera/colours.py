"""Find the colour matrix and range of a frame, also after nvvidconv, which drops them from its caps.

An NVMM surface has a colour tag of its own, and nvvidconv reads only that. It always tags its NV12 output as
limited-range BT.601, and transforms the pixels from the one tag to the other. So the pixels keep their values only if
the input has that tag too, or if nvvidconv copies the surface and does not transform it.
"""

import struct
from typing import Any, NamedTuple

from drone_edge.camera.gst import GstVideo
from drone_edge.core.image import BT601, BT709

# Values of nvbufsurface.h's NvBufSurfaceColorFormat.
_DEFAULT_TAGS = {2, 6, 10, 14, 16, 18, 29, 30, 46}  # limited-range BT.601, or whatever nobody has tagged
_OTHER_TAGS = {4, 7, 11, 15, 17, *range(31, 41)}
_BT2020 = (0.2627, 0.0593)
_PITCH_LAYOUT = 0
_SURFACE_LIST = struct.Struct("24xP")  # in NvBufSurface
_PARAMS = struct.Struct("5I")  # the start of NvBufSurfaceParams


class Colours(NamedTuple):
    """What the Y, U and V values of an image mean."""

    luma_weights: tuple[float, float] = BT601
    full_range: bool = False


_NV12_TAGS = {7: Colours(BT601, True), 33: Colours(BT709), 34: Colours(BT709, True), 36: Colours(_BT2020)}


def colours_of(info: Any) -> Colours:
    """Return the colours in a `GstVideo.VideoInfo`."""
    is_known, red, blue = GstVideo.video_color_matrix_get_Kr_Kb(info.colorimetry.matrix)
    return Colours((red, blue) if is_known else BT601, info.colorimetry.range.value_nick == "0-255")


def colours_after_nvvidconv(sample: Any, *, stays_in_nvmm: bool) -> Colours | None:
    """Return the colours of the NV12 that nvvidconv makes from a YUV sample in NVMM. Return None if that is unknown."""
    caps = sample.get_caps()
    info = GstVideo.VideoInfo.new_from_caps(caps)
    try:
        width, height, _, tag, layout = _surface_params(sample.get_buffer())
    except (OSError, ValueError, OverflowError, struct.error):
        return None
    if not (0 <= width - info.width < 64 and 0 <= height - info.height < 64):  # a decoder may round the size up
        return None
    if tag in _DEFAULT_TAGS:
        # Argus states no colours. GStreamer would then guess BT.709 from the size, but the tag is right.
        return colours_of(info) if caps.get_structure(0).get_string("colorimetry") else Colours()
    if stays_in_nvmm and layout == _PITCH_LAYOUT and tag in _NV12_TAGS:  # only copied
        return _NV12_TAGS[tag]
    return Colours() if tag in _OTHER_TAGS else None


def _surface_params(buffer: Any) -> tuple[int, ...]:
    """Read the size, pitch, tag and layout of an NVMM buffer."""
    (address,) = _SURFACE_LIST.unpack(buffer.extract_dup(0, _SURFACE_LIST.size))
    # Through the kernel, so that a release with another layout gives an error and not a crash.
    with open("/proc/self/mem", "rb", buffering=0) as memory:  # noqa: PTH123
        memory.seek(address)
        return _PARAMS.unpack(memory.read(_PARAMS.size))
