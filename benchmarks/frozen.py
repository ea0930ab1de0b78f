"""Measure how soon a frozen picture is noticed behind H.264 encoders: python -m benchmarks.frozen VIDEO...

The first frame of each video is the scene. It is filmed live, and also frozen before it reaches the encoder.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from benchmarks.tampering import write_h264
from drone_edge.camera.gst import has_element
from drone_edge.camera.recording import read_frames
from drone_edge.camera.sight.frozen import FreezeCheck

WIDTH = 480
HEIGHT = 272
FPS = 15
KEY_FRAMES_EVERY = 2 * FPS
START_S = 4
END_S = 64
BLOCK_PX = 16
BETWEEN_CLOCKS = slice(64, 208)

_OPENH264 = f"openh264enc gop-size={KEY_FRAMES_EVERY} complexity=low rate-control=bitrate"
_X264 = f"x264enc key-int-max={KEY_FRAMES_EVERY} tune=zerolatency speed-preset=superfast threads=1"
ENCODERS = {
    "OpenH264, 500 kbit/s": f"{_OPENH264} bitrate=500000",
    "OpenH264, 120 kbit/s": f"{_OPENH264} bitrate=120000",
    "x264, constant quality": f"{_X264} pass=qual quantizer=26",
    "x264, 500 kbit/s": f"{_X264} bitrate=500",
    "x264, 120 kbit/s": f"{_X264} bitrate=120",
}
# The sensor's noise, whether the picture freezes, and the row of the clock.
CASES = {
    "frozen": (1.0, True, None),
    "frozen, clock at the bottom": (1.0, True, HEIGHT - 10),
    "frozen, clock at the top": (1.0, True, 20),
    "live": (1.0, False, 20),
    "live, with little noise": (0.3, False, 20),
}


def filmed(scene: np.ndarray, noise_level: float, freezes: bool, clock_row: int | None) -> Iterator[np.ndarray]:
    """Yield an I420 scene with a sensor's noise and a clock."""
    rng = np.random.default_rng(0)
    noise = rng.normal(0, noise_level, (8 * HEIGHT * WIDTH)).astype(np.float32)
    start = 0
    for number in range(END_S * FPS):
        if not freezes or number < START_S * FPS:
            start = int(rng.integers(len(noise) - HEIGHT * WIDTH))
        image = scene.copy()
        luma = scene[:HEIGHT] + noise[start : start + HEIGHT * WIDTH].reshape(HEIGHT, WIDTH)
        image[:HEIGHT] = luma.round().clip(0, 255)
        if clock_row:
            clock = f"2027-01-07 12:00:{number // FPS % 60:02}"
            cv2.putText(image, clock, (8, clock_row), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (235,))
        yield image


def measure(video: Path) -> str:
    """Return when a video first counts as frozen, and how alike its last ten key frames are, as cells of a table."""
    check = FreezeCheck()
    frozen_s = []
    key_frames = []
    for frame in read_frames(video):
        check.update(frame.image, frame.number / FPS, (), is_encoded=True)
        if check.is_frozen:
            frozen_s.append(frame.number / FPS - START_S)
        if frame.number % KEY_FRAMES_EVERY == 0:
            key_frames.append(frame.image.brightness()[BETWEEN_CLOCKS].astype(np.float32))
    last = np.array(key_frames[-10:])
    change = np.median(np.sqrt((np.diff(last, axis=0) ** 2).mean(axis=(1, 2))))
    blocks = last.reshape(len(last), -1, BLOCK_PX, WIDTH // BLOCK_PX, BLOCK_PX)
    repeated = (blocks[:-1] == blocks[-1]).all(axis=(2, 4)).any(axis=0).mean()
    noticed = f"{frozen_s[0]:.1f} s" if frozen_s else "never"
    return f"{noticed} | {change:.2f} | {repeated:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    videos = parser.parse_args().videos
    encoders = [name for name, launch in ENCODERS.items() if has_element(launch.split()[0])]
    print("| Encoder | Picture | Scene | Frozen after | RMS change of key frames | Blocks that repeat |")
    print("|---|---|---|---|---|---|")
    with TemporaryDirectory() as folder:
        encoded = Path(folder) / "encoded.mkv"
        for encoder, case, video in product(encoders, CASES, videos):
            image = cv2.resize(cv2.VideoCapture(str(video)).read()[1], (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
            scene = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
            write_h264(filmed(scene, *CASES[case]), encoded, ENCODERS[encoder], FPS)
            print(f"| {encoder} | {case} | {video.stem} | {measure(encoded)} |")


if __name__ == "__main__":
    main()
