"""Turn a decoded GStreamer sample into an `ImageBuffer` that stays valid after the sample is dropped."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from drone_edge.camera.colours import Colours, colours_after_nvvidconv, colours_of
from drone_edge.camera.converter import Converter
from drone_edge.camera.gst import NVMM, GstVideo, mapped
from drone_edge.camera.surfaces import POOL_SIZE, MapNvmm, SurfaceCache
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.core.gain import AutoGain
from drone_edge.core.image import FORMATS, ImageBuffer, check_size

log = logging.getLogger(__name__)

IMAGE_CAPS = f"video/x-raw,format={{{','.join(FORMATS)}}}"
_TO_IMAGE = f'capsfilter caps="{IMAGE_CAPS}"'
_DEEP_GREY = "GRAY16_LE"
_TO_DEEP_GREY = f'capsfilter caps="video/x-raw,format={_DEEP_GREY}"'
_STAY_IN_NVMM = (
    f'nvvidconv bl-output=false output-buffers={POOL_SIZE} ! capsfilter caps="video/x-raw({NVMM}),format=NV12"'
)


@dataclass
class BufferImporter:
    """Says how one camera's samples become images.

    `upload` makes the one copy of the pixels if it puts them where a GPU can read them. Otherwise they go to ordinary
    memory. With `map_nvmm`, NVMM frames are not copied at all.
    """

    upload: Callable[[ImageBuffer], ImageBuffer] = lambda image: image
    map_nvmm: MapNvmm | None = None
    on_fallback: Callable[[str], None] = log.warning

    def copy(self, image: ImageBuffer) -> ImageBuffer:
        """Return a copy of an image, for the GPU if one is in use."""
        uploaded = self.upload(image)
        return uploaded if uploaded.device else replace(image, data=image.data.copy())


class StreamImporter:
    """Makes images from the samples of one stream, whose format and size may change. It is not thread-safe."""

    def __init__(self, importer: BufferImporter) -> None:
        self._importer = importer
        self._route: _Route | None = None

    def image(self, sample: Any, orientation: str | None) -> ImageBuffer:
        """Return the image in a sample. `orientation` is the stream's tag, if the image must be turned."""
        if not (self._route and self._route.fits(sample, orientation)):
            self.close()
            self._route = _Route(self._importer, sample, orientation)
        try:
            return self._route.image(sample)
        except DroneEdgeError as error:
            if not self._route.is_zero_copy:
                raise
            reason = str(error)
        self.close()  # only now, when no traceback refers to a surface
        self._importer.map_nvmm = None
        self._importer.on_fallback(f"frames are copied: {reason}")
        return self.image(sample, orientation)

    def close(self) -> None:
        if self._route:
            self._route.close()
        self._route = None


class _Route:
    """The way from samples of one format, size and orientation to images."""

    def __init__(self, importer: BufferImporter, sample: Any, orientation: str | None) -> None:
        self._importer = importer
        self._caps = sample.get_caps()
        self._orientation = orientation
        self._colours: Colours | None = None  # if the converter's caps do not give them
        self._surfaces: SurfaceCache | None = None
        info = GstVideo.VideoInfo.new_from_caps(self._caps)
        if info is None:
            raise InputError("its frames have no known format")
        check_size(info.width, info.height)
        is_deep = bool(info.finfo.flags & GstVideo.VideoFormatFlags.GRAY) and info.finfo.bits > 8
        self._gain = AutoGain() if is_deep and not self._caps.get_features(0).contains(NVMM) else None
        to_wanted = _TO_DEEP_GREY if self._gain else _TO_IMAGE
        elements = []
        if self._caps.get_features(0).contains(NVMM):
            elements.append(self._plan_nvmm(sample, info))
        elif orientation or info.finfo.name not in (*FORMATS, _DEEP_GREY):
            elements.append("videoconvert" if orientation else f"videoconvert ! {to_wanted}")
        if orientation:
            elements += [f"taginject tags=image-orientation={orientation}", "videoflip video-direction=auto", to_wanted]
        self._converter = Converter(" ! ".join(elements)) if elements else None

    @property
    def is_zero_copy(self) -> bool:
        return self._surfaces is not None

    def fits(self, sample: Any, orientation: str | None) -> bool:
        return orientation == self._orientation and sample.get_caps().is_equal(self._caps)

    def image(self, sample: Any) -> ImageBuffer:
        if self._converter:
            sample = self._converter.convert(sample)
        if self._surfaces and self._colours:
            image = replace(self._surfaces.image(sample), **self._colours._asdict())
            return image if image.device else self._importer.copy(image)
        buffer = sample.get_buffer()
        info = GstVideo.VideoInfo.new_from_caps(sample.get_caps())
        layout = GstVideo.buffer_get_video_meta(buffer) or info
        planes = tuple(layout.offset), tuple(layout.stride)
        colours = self._colours or colours_of(info)
        with mapped(buffer) as data:
            if self._gain:
                pixels = np.ndarray((info.height, info.width), "<u2", data, layout.offset[0], (layout.stride[0], 2))
                return self._importer.upload(ImageBuffer.from_array(self._gain.apply(pixels)))
            return self._importer.copy(ImageBuffer(data, info.finfo.name, info.width, info.height, *planes, *colours))

    def close(self) -> None:
        if self._surfaces:
            self._surfaces.clear()
        if self._converter:
            self._converter.close()

    def _plan_nvmm(self, sample: Any, info: Any) -> str:
        """Choose what nvvidconv makes of the samples, and return its elements."""
        importer = self._importer
        map_nvmm = None if self._orientation else importer.map_nvmm
        if info.finfo.flags & GstVideo.VideoFormatFlags.YUV:
            self._colours = colours_after_nvvidconv(sample, stays_in_nvmm=bool(map_nvmm))
            if not self._colours:
                importer.on_fallback("frames are converted to RGBA, because their NVMM buffers' colours are unknown")
        if map_nvmm and self._colours:
            self._surfaces = SurfaceCache(map_nvmm)
            return _STAY_IN_NVMM
        if importer.map_nvmm:
            importer.on_fallback("frames are copied: only upright NV12 frames can stay in NVMM")
        name = "NV12" if self._colours else "GRAY8" if info.finfo.name == "GRAY8" else "RGBA"
        return f'nvvidconv ! capsfilter caps="video/x-raw,format={name}"'
