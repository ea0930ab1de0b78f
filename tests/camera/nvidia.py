"""Stand-ins for a Jetson's elements and surface library. Fields lie at the offsets that nvbufsurface.h gives them."""

import ctypes
import mmap
import os
import struct
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver

from drone_edge.camera.gst import GLib, Gst, mapped
from drone_edge.core.image import BT601, BT709, ImageBuffer
from drone_edge.inference.tensorrt import nvmm

from gi.repository import GObject  # isort: skip

PITCH, BLOCK_LINEAR = 0, 1
TAGS = {6: (BT601, False), 7: (BT601, True), 33: (BT709, False), 34: (BT709, True)}
RAW = "video/x-raw(memory:NVMM); video/x-raw"
_surfaces = {}  # by the address of their NvBufSurfaceParams


@contextmanager
def installed(name, element):
    assert Gst.Element.register(None, name, Gst.Rank.PRIMARY + 11, element)
    try:
        yield
    finally:
        Gst.Registry.get().remove_feature(Gst.ElementFactory.find(name))
        _surfaces.clear()


def templates(sink, source):
    ends = ("sink", Gst.PadDirection.SINK, sink), ("src", Gst.PadDirection.SRC, source)
    return tuple(Gst.PadTemplate.new(n, way, Gst.PadPresence.ALWAYS, Gst.Caps.from_string(c)) for n, way, c in ends)


def to_yuv(rgb, weights, full_range):
    red, blue = weights
    luma = rgb @ (red, 1 - red - blue, blue)
    u, v = (rgb[..., 2] - luma) / (2 - 2 * blue), (rgb[..., 0] - luma) / (2 - 2 * red)
    black, luma_span, chroma_span = (0, 255, 255) if full_range else (16, 219, 224)
    return np.round([black + luma * luma_span / 255, 128 + u * chroma_span / 255, 128 + v * chroma_span / 255])


class Surface:
    """An NV12 surface with padded rows and a gap between its planes. It writes its header into a buffer."""

    def __init__(self, buffer, width, height, tag=6, layout=PITCH):
        self.size, self.tag, self.layout = (width, height), tag, layout
        self.pitch = -(-width // 256) * 256
        self.offset = self.pitch * (height + 8)
        size, descriptor = self.offset + self.pitch * height // 2, os.memfd_create("surface")
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, size)
        self.data = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
        self.params = ctypes.create_string_buffer(384)
        struct.pack_into("5IQI", self.params, 0, width, height, self.pitch, tag, layout, descriptor, size)
        struct.pack_into("2I8x2I", self.params, 84, self.pitch, self.pitch, 0, self.offset)
        _surfaces[ctypes.addressof(self.params)] = self
        with mapped(buffer) as header:
            ctypes.memmove(header.ctypes.data, struct.pack("16xIP", 4, ctypes.addressof(self.params)), 32)

    @staticmethod
    def of(buffer):
        return _surfaces.get(struct.unpack("24xP", buffer.extract_dup(0, 32))[0])

    def planes(self):
        width, height = self.size
        rows = self.data.reshape(-1, self.pitch)[:, :width]
        return rows[:height], rows[self.offset // self.pitch :]

    def rgb(self):
        """Return the colour that the tag gives the first pixel."""
        image = ImageBuffer(self.data, "NV12", *self.size, (0, self.offset), (self.pitch,) * 2, *TAGS[self.tag])
        return image.colour_matrix("rgb") @ [*(samples[0, 0] for _, samples in image.components()), 1]


class Converter(Gst.Element):
    """nvvidconv, as its source reads. It can change the colours only of frames that have one colour."""

    __gstmetadata__ = ("converter", "Filter/Converter/Video", "A stand-in", "drone-edge")
    __gsttemplates__ = templates(RAW, RAW)
    bl_output = GObject.Property(type=bool, default=True)
    output_buffers = GObject.Property(type=int, default=4)

    def __init__(self):
        super().__init__()
        self.sink, self.source = (Gst.Pad.new_from_template(self.get_pad_template(n), n) for n in ("sink", "src"))
        self.sink.set_chain_function_full(lambda _pad, parent, buffer: parent.convert(buffer))
        self.sink.set_event_function_full(lambda pad, parent, event: parent.pass_event(pad, event))
        self.add_pad(self.sink)
        self.add_pad(self.source)
        self.known = []

    def pass_event(self, pad, event):
        if event.type != Gst.EventType.CAPS:
            return pad.event_default(self, event)
        given, wanted = event.parse_caps().copy(), self.source.peer_query_caps(None)
        self.size = tuple(given.get_structure(0).get_value(side) for side in ("width", "height"))
        self.from_nvmm, self.to_nvmm = (caps.get_features(0).contains("memory:NVMM") for caps in (given, wanted))
        self.format = wanted.get_structure(0).get_string("format")
        self.pool = Gst.BufferPool.new()
        config = self.pool.get_config()
        Gst.BufferPool.config_set_params(config, None, 64, self.output_buffers, self.output_buffers)
        self.pool.set_config(config)
        self.pool.set_active(True)
        caps = f"video/x-raw{'(memory:NVMM)' * self.to_nvmm},format={self.format},framerate=30/1"
        caps += ",width={},height={}".format(*self.size)
        return self.source.push_event(Gst.Event.new_caps(Gst.Caps.from_string(caps)))

    def do_change_state(self, transition):
        if transition == Gst.StateChange.PAUSED_TO_READY and hasattr(self, "pool"):
            self.pool.set_active(False)
        return Gst.Element.do_change_state(self, transition)

    def convert(self, buffer):
        width, height = self.size
        if not self.from_nvmm:
            rows = np.frombuffer(buffer.extract_dup(0, buffer.get_size()), np.uint8).reshape(-1, width)
        elif self.format == "RGBA":
            pixel = np.uint8([*Surface.of(buffer).rgb().round(), 255])
            return self.source.push(Gst.Buffer.new_wrapped(pixel.tobytes() * width * height))
        else:
            surface = Surface.of(buffer)
            rows = np.vstack(surface.planes())
            if surface.tag != 6 and not (self.to_nvmm and surface.layout == PITCH):
                rows[:height], rows[height:, ::2], rows[height:, 1::2] = to_yuv(surface.rgb(), *TAGS[6])
        if not self.to_nvmm:
            return self.source.push(Gst.Buffer.new_wrapped(rows.tobytes()))
        flow, out = self.pool.acquire_buffer(None)
        if flow != Gst.FlowReturn.OK:
            return flow
        if hash(out) not in self.known:
            self.known.append(hash(out))
            Surface(out, width, height, layout=int(self.bl_output))
        luma, chroma = Surface.of(out).planes()
        luma[:], chroma[:] = rows[:height], rows[height:]
        return self.source.push(out)


class Library:
    """libnvbufsurface, and CUDA's EGL calls. `fault` names a way in which they go wrong."""

    def __init__(self, monkeypatch):
        self.fault, self.registered, self.first_frames = None, [], []
        self.mapped = self.syncs = self.registrations = 0
        monkeypatch.setattr(nvmm, "_library", lambda: self)
        monkeypatch.setattr(driver, "cuGraphicsEGLRegisterImage", self.register)
        monkeypatch.setattr(driver, "cuGraphicsResourceGetMappedEglFrame", self.egl_frame)
        monkeypatch.setattr(driver, "cuGraphicsUnregisterResource", self.registered.remove)
        self.NvBufSurfaceMap = lambda *_: self.count("mapped", 1)
        self.NvBufSurfaceUnMap = self.NvBufSurfaceUnMapEglImage = lambda *_: self.count("mapped", -1)
        self.NvBufSurfaceSyncForCpu = lambda _surface, _index, plane: self.count("syncs", plane == -1)
        self.NvBufSurfaceMapEglImage = self.map_egl

    def count(self, name, step):
        setattr(self, name, getattr(self, name) + step)
        return 0

    def map_egl(self, surface, _index):
        if self.fault == "egl":
            return -1
        params = ctypes.addressof(surface.contents.surface_list.contents)
        struct.pack_into("P", _surfaces[params].params, 312, params)
        return self.count("mapped", 1)

    def register(self, image, _flags):
        if self.fault == "cuda":
            return driver.CUresult.CUDA_ERROR_INVALID_VALUE, None
        self.registered.append(image)
        return self.count("registrations", 1), image

    def egl_frame(self, image, *_):
        surface = _surfaces[image]
        data = surface.data
        if self.fault == "stale":  # the GPU goes on seeing a buffer's first frame
            self.first_frames.append(data := data.copy())
        frame = driver.CUeglFrame()
        frame.frame.pPitch = [data.ctypes.data, data.ctypes.data + surface.offset + 256 * (self.fault == "offset"), 0]
        frame.pitch = surface.pitch + 256 * (self.fault == "pitch")
        return 0, frame


class Decoder(Gst.Bin):
    """nvv4l2decoder. It accepts any caps, decodes `plan.frames` frames, and then fails as `plan.fault` says."""

    __gstmetadata__ = ("decoder", "Codec/Decoder/Video", "A stand-in", "drone-edge")
    __gsttemplates__ = templates("video/x-h264,stream-format=byte-stream,alignment=au; image/jpeg", "video/x-raw")
    mjpeg = GObject.Property(type=int, default=0)
    plan = SimpleNamespace()

    def __init__(self):
        super().__init__()
        self.plan.uses += 1
        self.frames = 0
        inner = Gst.ElementFactory.make(self.plan.inner)
        self.add(inner)
        for name in ("sink", "src"):
            self.add_pad(Gst.GhostPad.new_from_template(name, inner.get_static_pad(name), self.get_pad_template(name)))
        inner.get_static_pad("sink").add_probe(
            Gst.PadProbeType.BUFFER, lambda pad, _: pad.get_parent().get_parent().gate()
        )

    def gate(self):
        self.frames += 1
        if self.frames <= self.plan.frames:
            return Gst.PadProbeReturn.OK
        if self.plan.fault == "error":
            error = GLib.Error.new_literal(Gst.ResourceError.quark(), "Failed to process frame.", 1)
            self.post_message(Gst.Message.new_error(self, error, ""))
        return Gst.PadProbeReturn.DROP
