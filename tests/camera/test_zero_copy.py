import ctypes
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver

from drone_edge.camera.capture import CapturePipeline
from drone_edge.camera.gst import Gst
from drone_edge.camera.importer import BufferImporter
from drone_edge.camera.source import Source
from drone_edge.core.errors import DroneEdgeError
from drone_edge.inference.tensorrt import nvmm
from drone_edge.inference.tensorrt.uploads import Uploader
from drone_edge.service import zero_copy
from tests.support.host_cuda import HostGpu

# A stand-in for the Jetson's library, with fields at the byte offsets that its header gives them.
SURFACES = """
#include <stdint.h>
#define AT(base, offset, type) (*(type*)((char*)(base) + (offset)))
static uint64_t entry[48];
static unsigned char pixels[3][32];
extern "C" {
int mapped, fails;
void describe(void* surface) {
    AT(surface, 16, int) = 4, AT(surface, 24, void*) = entry;
    AT(entry, 0, int) = 5, AT(entry, 4, int) = 3, AT(entry, 8, int) = 32;
    for (int n = 0; n < 96; ++n) pixels[n / 32][n % 32] = n;
}
int NvBufSurfaceMap(void*) { return AT(entry, 280, void*) = pixels, ++mapped, 0; }
int NvBufSurfaceSyncForCpu(void*) { return 0; }
int NvBufSurfaceMapEglImage(void*) { return fails ? -1 : (AT(entry, 312, uint64_t) = 77, ++mapped, 0); }
int NvBufSurfaceUnMap(void*) { return --mapped, 0; }
int NvBufSurfaceUnMapEglImage(void*) { return --mapped, 0; }
}
"""


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "surfaces.so"]
    subprocess.run(command, input=SURFACES, text=True, check=True)
    library, registered, frame = ctypes.CDLL(tmp_path / "surfaces.so"), [], driver.CUeglFrame()
    frame.frame.pPitch = [0x5000, 0, 0]
    monkeypatch.setattr(nvmm, "_library", lambda: library)
    monkeypatch.setattr(driver, "cuGraphicsEGLRegisterImage", lambda image, _: (registered.append(image), image))
    monkeypatch.setattr(driver, "cuGraphicsResourceGetMappedEglFrame", lambda *_: (0, frame))
    monkeypatch.setattr(driver, "cuGraphicsUnregisterResource", registered.remove)
    library.describe(surface := ctypes.create_string_buffer(64))
    caps = Gst.Caps.from_string("video/x-raw(memory:NVMM),format=RGBA,width=5,height=3")
    importer = BufferImporter(map_nvmm=partial(nvmm.map_nvmm, HostGpu()))
    return SimpleNamespace(
        image=lambda: importer.image(Gst.Sample.new(Gst.Buffer.new_wrapped(surface.raw), caps, None, None)),
        mapped=ctypes.c_int.in_dll(library, "mapped"),
        fails=ctypes.c_int.in_dll(library, "fails"),
        registered=registered,
    )


def test_a_surface_is_held_for_as_long_as_any_view_of_its_image(jetson):
    image = jetson.image()
    green = image.components()[1][1]
    assert (image.size, image.device, green[2].tolist()) == ((5, 3), 0x5000, [65, 69, 73, 77, 81])
    del image
    assert (jetson.mapped.value, jetson.registered) == (2, [77])
    del green
    assert (jetson.mapped.value, jetson.registered) == (0, [])


def test_frames_are_copied_before_they_would_empty_the_converters_pool(jetson):
    held = [jetson.image() for _ in range(20)]
    assert [bool(image.device) for image in held] == [True] * 12 + [False] * 8
    assert len(jetson.registered) == 12
    np.testing.assert_array_equal(held[0].data, held[-1].data)
    held.clear()
    assert jetson.image().device


def test_a_failure_undoes_the_steps_before_it(jetson):
    jetson.fails.value = 1
    with pytest.raises(DroneEdgeError, match="NvBufSurfaceMapEglImage failed"):
        jetson.image()
    assert jetson.mapped.value == 0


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
