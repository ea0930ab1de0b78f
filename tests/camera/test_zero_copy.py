"""NVMM frames, with stand-ins for NVIDIA's converter and library."""

import sys
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from drone_edge.camera.capture import CapturePipeline
from drone_edge.camera.colours import colours_after_nvvidconv
from drone_edge.camera.gst import Gst
from drone_edge.camera.importer import BufferImporter, StreamImporter
from drone_edge.camera.source import Source
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.image import BT601, BT709
from drone_edge.images import to_pil
from drone_edge.inference.tensorrt import nvmm
from drone_edge.inference.tensorrt.uploads import Uploader
from drone_edge.plugins import nvrtc
from drone_edge.service import zero_copy
from tests.camera import nvidia
from tests.support import host_cuda
from tests.support.host_cuda import HostGpu

COLOUR = (200, 60, 120)


@pytest.fixture
def jetson(monkeypatch):
    with nvidia.installed("nvvidconv", nvidia.Converter):
        yield nvidia.Library(monkeypatch)


def importing(fallbacks, is_zero_copy=True):
    map_nvmm = partial(nvmm.NvmmSurface, HostGpu()) if is_zero_copy else None
    return closing(StreamImporter(BufferImporter(map_nvmm=map_nvmm, on_fallback=fallbacks.append)))


def decoded(tag=6, colours=(BT601, False), colorimetry=None, layout=nvidia.BLOCK_LINEAR, size=(1288, 720)):
    """A sample of one colour, as NVIDIA's decoder gives it."""
    buffer = Gst.Buffer.new_wrapped(bytes(64))
    luma, chroma = nvidia.Surface(buffer, *size, tag, layout).planes()
    luma[:], chroma[:, ::2], chroma[:, 1::2] = nvidia.to_yuv(np.array(COLOUR), *colours)
    caps = f"video/x-raw(memory:NVMM),format=NV12,width={size[0]},height={size[1]}"
    caps += f",colorimetry=(string){colorimetry}" if colorimetry else ""
    return Gst.Sample.new(buffer, Gst.Caps.from_string(caps), None, None)


def assert_colour(image):
    np.testing.assert_allclose(to_pil(image).getpixel((9, 9)), COLOUR, atol=3)


@pytest.mark.parametrize("is_zero_copy", [False, True])
@pytest.mark.parametrize("layout", [nvidia.PITCH, nvidia.BLOCK_LINEAR])
@pytest.mark.parametrize(
    ("tag", "colours", "colorimetry"),
    [
        (6, (BT601, False), None),  # Argus
        (6, (BT709, False), "bt709"),
        (6, (BT601, True), "1:4:0:0"),
        (7, (BT601, True), "1:4:0:0"),
        (33, (BT709, False), "bt709"),
        (34, (BT709, True), "1:3:5:1"),
        (34, (BT709, True), None),
    ],
)
def test_frames_stay_nv12_and_keep_their_colours(jetson, tag, colours, colorimetry, layout, is_zero_copy):
    with importing(fallbacks := [], is_zero_copy) as importer:
        image = importer.image(decoded(tag, colours, colorimetry, layout), None)
    assert (image.format, bool(image.device), fallbacks) == ("NV12", is_zero_copy, [])
    assert_colour(image)


def test_a_surface_that_cannot_be_understood_becomes_rgba(jetson, monkeypatch):
    monkeypatch.setitem(nvidia.TAGS, 99, (BT709, True))
    with importing(fallbacks := [], is_zero_copy=False) as importer:
        image = importer.image(decoded(99, (BT709, True)), None)
    assert image.format == "RGBA"
    assert fallbacks == ["frames are converted to RGBA, because their NVMM buffers' colours are unknown"]
    assert_colour(image)


@pytest.mark.parametrize("header", [b"short", bytes(64), b"\xff" * 64])
def test_a_header_of_another_layout_is_no_crash(header):
    caps = Gst.Caps.from_string("video/x-raw(memory:NVMM),format=NV12,width=64,height=48")
    sample = Gst.Sample.new(Gst.Buffer.new_wrapped(header), caps, None, None)
    assert colours_after_nvvidconv(sample, stays_in_nvmm=False) is None


def test_a_turned_frame_is_copied_and_keeps_its_colours(jetson):
    with importing(fallbacks := []) as importer:
        image = importer.image(decoded(6, (BT709, True), "1:3:5:1"), "rotate-90")
    assert (image.format, image.size, len(fallbacks)) == ("NV12", (720, 1288), 1)
    assert_colour(image)


def test_a_buffer_is_registered_once_and_synced_for_each_frame(jetson):
    sample = decoded(size=(64, 48))
    with importing([]) as importer:
        assert all(importer.image(sample, None).device for _ in range(50))
        assert (jetson.registrations, len(jetson.registered), jetson.syncs) == (16, 16, 50)
        luma = importer.image(sample, None).brightness()
    assert (jetson.mapped, len(jetson.registered)) == (2, 1)
    assert luma[5, 5] == nvidia.to_yuv(np.array(COLOUR), BT601, False)[0]
    del luma
    assert (jetson.mapped, jetson.registered) == (0, [])


def test_a_new_size_releases_the_old_pool(jetson):
    with importing([]) as importer:
        for size in ((64, 48), (64, 48), (96, 64)):
            assert importer.image(decoded(size=size), None).size == size
        assert len(jetson.registered) == 1


def test_frames_are_copied_before_they_would_empty_the_converters_pool(jetson):
    sample = decoded(size=(64, 48))
    with importing([]) as importer:
        held = [importer.image(sample, None) for _ in range(20)]
        assert [bool(image.device) for image in held] == [True] * 12 + [False] * 8
        assert len({image.device for image in held[:12]}) == 12
        np.testing.assert_array_equal(held[0].data, held[-1].data)
        held.clear()
        assert importer.image(sample, None).device


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("egl", "NvBufSurfaceMapEglImage failed"),
        ("cuda", "CUDA cannot register the surface: CUDA_ERROR_INVALID_VALUE"),
        ("offset", "the surface's planes are laid out differently for the CPU and the GPU"),
        ("pitch", "the surface's planes are laid out differently for the CPU and the GPU"),
    ],
)
def test_a_refused_surface_is_released_and_frames_are_copied(jetson, fault, reason):
    jetson.fault = fault
    with importing(fallbacks := []) as importer:
        for _ in range(2):
            image = importer.image(decoded(), None)
        assert (jetson.mapped, jetson.registered, image.device) == (0, [], 0)
    assert fallbacks == [f"frames are copied: {reason}"]
    assert_colour(image)


@pytest.mark.parametrize(
    ("fault", "reason"), [(None, None), ("offset", "laid out differently"), ("stale", "differ from the reference")]
)
def test_the_check_covers_both_planes_of_a_reused_buffer(jetson, monkeypatch, fault, reason):
    monkeypatch.setattr(nvrtc, "load", host_cuda.load)
    jetson.fault = fault
    if fault:
        with pytest.raises(DroneEdgeError, match=reason):
            zero_copy._check(HostGpu)
    else:
        zero_copy._check(HostGpu)
        assert (jetson.registrations, jetson.syncs, jetson.mapped) == (16, 33, 0)


def test_the_check_names_what_is_missing_and_outlives_a_crash(monkeypatch):
    if not Gst.ElementFactory.find("nvvidconv"):
        with pytest.raises(DroneEdgeError, match=r"zero-copy frames failed: .*nvvidconv"):
            zero_copy.checked_nvmm_mapper()
    monkeypatch.setattr(zero_copy, "CHILD", [sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"])
    with pytest.raises(DroneEdgeError, match="it crashed"):
        zero_copy.checked_nvmm_mapper()


def test_a_frame_goes_from_the_decoder_straight_into_the_gpus_buffer():
    launch, images = "videotestsrc pattern=pinwheel ! video/x-raw,format=NV12,width=70,height=40", []
    for importer in (BufferImporter(), BufferImporter(Uploader(gpu := HostGpu()).upload)):
        with closing(CapturePipeline(Source("gst", launch), launch, paced=False, importer=importer)) as pipeline:
            images.append(pipeline.next(20)[0])
    copied, uploaded = images
    assert uploaded.device == uploaded.data.ctypes.data == gpu._allocations[0].ctypes.data
    assert vars(replace(uploaded, data=None, device=0)) == vars(replace(copied, data=None))
    np.testing.assert_array_equal(uploaded.components()[0][1], copied.components()[0][1])
