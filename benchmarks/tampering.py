"""Alter a clip as a fault or the light would, and encode it as a camera would."""

from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np

from drone_edge.camera.gst import Gst

FPS = 4
Change = Callable[[np.ndarray, float], np.ndarray]  # of an RGB image in FP32, by the seconds since the change began


def _mixed(target: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator, longest_s: float) -> Change:
    """Return a change that fades in."""
    ramp_s = rng.uniform(0.01, longest_s)
    return lambda image, time_s: cv2.addWeighted(
        image, max(1 - time_s / ramp_s, 0), target(image), min(time_s / ramp_s, 1), 0
    )


def _veil(colour: Iterable[float], transmission: float) -> Callable[[np.ndarray], np.ndarray]:
    matrix = np.column_stack([transmission * np.eye(3), (1 - transmission) * np.array(list(colour))])
    return lambda image: cv2.transform(image, matrix)


def _blurred(image: np.ndarray, side_px: int) -> np.ndarray:
    return cv2.blur(cv2.blur(image, (side_px, side_px)), (3, 3))


def covered(rng: np.random.Generator) -> Change:
    """A bag, which lets a little blurred light through."""
    veil = _veil([rng.uniform(35, 70)] * 3, rng.uniform(0, 0.08))
    return _mixed(lambda image: veil(_blurred(image, 61)), rng, 1)


def painted(rng: np.random.Generator) -> Change:
    colour = [(170, 25, 25), (30, 140, 40), (220, 190, 30), (200, 60, 160)][rng.integers(4)]
    veil = _veil(colour, rng.uniform(0, 0.1))
    return _mixed(lambda image: veil(_blurred(image, 31)), rng, 3)


def smeared(rng: np.random.Generator) -> Change:
    side_px = int(rng.integers(15, 45))
    return _mixed(lambda image: _blurred(image, side_px), rng, 3)


def fogged(rng: np.random.Generator) -> Change:
    return _mixed(_veil([rng.uniform(150, 205)] * 3, rng.uniform(0.05, 0.25)), rng, 8)


def dazzled(rng: np.random.Generator) -> Change:
    return _mixed(_veil([rng.uniform(232, 250)] * 3, rng.uniform(0, 0.08)), rng, 1)


def darkened(rng: np.random.Generator) -> Change:
    """A black night. The camera's gain adds noise."""
    veil = _veil([rng.uniform(10, 25)] * 3, rng.uniform(0, 0.02))
    noise = rng.normal(0, rng.uniform(5, 12), 1 << 23).astype(np.float32)
    return _mixed(lambda image: veil(image) + _some(noise, image, rng), rng, 1)


def turned(rng: np.random.Generator) -> Change:
    """A knock of 4% to 40% of the view's width in any direction, with a little roll."""
    shift = np.exp(rng.uniform(np.log(0.04), np.log(0.4)) + 1j * rng.uniform(0, 2 * np.pi))
    roll_deg = rng.normal(0, 2)
    return lambda image, _: _moved(image, shift, roll_deg)


def swaying(rng: np.random.Generator) -> Change:
    """A pole in the wind, by up to 1% of the view's width."""
    amplitude = rng.uniform(0.002, 0.01)
    return lambda image, time_s: _moved(image, amplitude * complex(np.sin(4.1 * time_s), np.sin(2.7 * time_s) / 3), 0)


def dusk(rng: np.random.Generator) -> Change:
    """The light falls to a quarter or a third within two minutes, and turns blue."""
    gains = rng.uniform(0.25, 0.35) * np.array([0.85, 0.95, 1.2])
    return lambda image, time_s: cv2.transform(image, np.diag(gains ** min(time_s / 110, 1)))


def infrared(rng: np.random.Generator) -> Change:
    """The camera changes to monochrome, in which leaves are bright and the sky is dark."""
    matrix = np.tile(rng.uniform(0.8, 1.2) * np.array([0.3, 1.1, -0.4]), (3, 1))
    return lambda image, _: cv2.transform(image, matrix)


TAMPERINGS = (covered, painted, smeared, fogged, dazzled, darkened, turned)


def encode(images: Iterable[np.ndarray], path: Path, rng: np.random.Generator) -> None:
    """Add sensor noise to RGB images, and write them as H.264 with a key frame every 2 s."""
    noise = rng.normal(0, rng.uniform(1, 4), 1 << 23).astype(np.float32)
    noisy = (cv2.add(image, _some(noise, image, rng), dtype=cv2.CV_8U) for image in images)
    encoder = f"openh264enc gop-size={2 * FPS} complexity=low qp-min=22 qp-max=32 bitrate=400000"
    write_h264((cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420) for image in noisy), path, encoder, FPS)


def write_h264(images: Iterable[np.ndarray], path: Path, encoder: str, fps: int) -> None:
    """Write I420 images through a GStreamer encoder."""
    pipeline = Gst.parse_launch(
        f"appsrc name=in format=time block=true ! {encoder} ! h264parse ! matroskamux ! filesink name=out"
    )
    pipeline.get_by_name("out").set_property("location", str(path))
    source = pipeline.get_by_name("in")
    pipeline.set_state(Gst.State.PLAYING)
    for number, image in enumerate(images):
        size = f"width={image.shape[1]},height={len(image) * 2 // 3}"
        buffer = Gst.Buffer.new_wrapped(image.tobytes())
        buffer.pts = number * Gst.SECOND // fps
        source.set_caps(Gst.Caps.from_string(f"video/x-raw,format=I420,{size},framerate={fps}/1"))
        source.push_buffer(buffer)
    source.end_of_stream()
    pipeline.get_bus().timed_pop_filtered(Gst.CLOCK_TIME_NONE, Gst.MessageType.EOS | Gst.MessageType.ERROR)
    pipeline.set_state(Gst.State.NULL)


def _some(noise: np.ndarray, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return noise for each pixel, the same in its three channels."""
    size = image.shape[0] * image.shape[1]
    start = rng.integers(len(noise) - size)
    return cv2.cvtColor(noise[start : start + size].reshape(image.shape[:2]), cv2.COLOR_GRAY2RGB)


def _moved(image: np.ndarray, shift: complex, roll_deg: float) -> np.ndarray:
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), roll_deg, 1)
    matrix[:, 2] += width * shift.real, width * shift.imag
    return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
