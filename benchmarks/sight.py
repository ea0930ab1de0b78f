"""Measure the sight checks on tampered and untouched clips: python -m benchmarks.sight DATA FOLDER [--split val]

FOLDER keeps the generated videos, so a second run only reads them.
"""

import argparse
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np

from benchmarks import host, tampering
from benchmarks.tampering import FPS, Change
from drone_edge.camera.recording import read_frames
from drone_edge.camera.sight.check import SightCheck
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.image import ImageBuffer
from drone_edge.tracking.ego_motion import EgoMotion

START_S = 12
LIMIT_S = 20  # to report a fault, and to clear it
HALMSTAD_CLIPS = 16
MAX_SIDE_PX = 960


def scenes(data: Path, split: str) -> list[Path]:
    """Return the clips of fixed cameras. Of Halmstad's, those in which the background is seen to stay still."""
    use = "train" if split == "train" else "measure"
    clips = json.loads((data / "field/clips.json").read_bytes())
    fixed = [clip for clip in clips if clip["fixed_camera"] and clip["use"] == use and clip["subject"] != "multirotor"]
    field = [data / "field" / clip["file_name"] for clip in fixed]
    videos = json.loads((data / f"halmstad/{split}.json").read_bytes())["videos"]
    paths = [data / "halmstad" / video["file_name"] for video in videos]
    still = (paths[index] for index in np.random.default_rng(0).permutation(len(paths)) if is_still(paths[index]))
    return field + [path for path, _ in zip(still, range(HALMSTAD_CLIPS), strict=False)]


def is_still(path: Path) -> bool:
    motion = EgoMotion()
    shifts = [motion.shift(frame.image) for frame in read_frames(path) if frame.number % 5 == 0][1:]
    known = [shift for shift in shifts if shift is not None]
    return len(known) == len(shifts) and np.abs(np.cumsum(known)).max() < 3


@cache
def looped(path: Path) -> list[np.ndarray]:
    """Return a clip's images, forwards and then backwards."""
    video = cv2.VideoCapture(str(path))
    step = round(video.get(cv2.CAP_PROP_FPS) / FPS)
    images = []
    while (image := video.read()[1]) is not None:
        scale = min(MAX_SIDE_PX / max(image.shape), 1)
        size = [int(side * scale) // 8 * 8 for side in image.shape[1::-1]]
        images.append(cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), size, interpolation=cv2.INTER_AREA))
        for _ in range(step - 1):
            video.grab()
    return images + images[-2:0:-1]


def played(path: Path, seconds: float, change: Change | None, end_s: float) -> Iterator[np.ndarray]:
    """Yield a clip's images in a loop, with a change from `START_S` until `end_s`."""
    images = looped(path)
    for number in range(round(seconds * FPS)):
        image = images[number % len(images)].astype(np.float32)
        yield change(image, number / FPS - START_S) if change and START_S <= number / FPS < end_s else image


def views(video: Path) -> list[str]:
    check = SightCheck()
    found: list[str] = []
    for frame in read_frames(video):
        check.update(frame, is_encoded=True)
        found.append(check.view)
    return found


def trial(folder: Path, scene: Path, name: str, seed: int, seconds: float, end_s: float) -> list[str]:
    """Return the view at each frame of a scene, under the change of this name."""
    video = folder / f"{scene.stem}-{name}-{seed}.mkv"
    if not video.exists():
        rng = np.random.default_rng(seed)
        change = None if name == "untouched" else getattr(tampering, name)(rng)
        tampering.encode(played(scene, seconds, change, end_s), video, rng)
    return views(video)


def measure_tamperings(folder: Path, paths: list[Path], count: int, first_seed: int = 0) -> None:
    rng = np.random.default_rng(1 + first_seed)
    passed: Counter[str] = Counter()
    names: dict[str, list[str]] = defaultdict(list)
    start, end = START_S * FPS, (START_S + LIMIT_S) * FPS
    for seed in range(first_seed, first_seed + count):
        kind = tampering.TAMPERINGS[seed % len(tampering.TAMPERINGS)].__name__
        scene = paths[rng.integers(len(paths))]
        found = trial(folder, scene, kind, seed, START_S + 2 * LIMIT_S, START_S + LIMIT_S)
        is_passed = set(found[:start]) == {"ok"} and found[end - 1] != "ok" and found[-1] == "ok"
        passed[kind] += is_passed
        names[kind].append(found[end - 1])
        if not is_passed:
            print(f"{scene.stem}-{kind}-{seed}: {found[start - 1]}, then {found[end - 1]}, then {found[-1]}")
    print("| Tampering | Reported and cleared | Named as |\n|---|---|---|")
    for kind, found in names.items():
        print(f"| {kind} | {passed[kind]} of {len(found)} | {dict(Counter(found))} |")
    print(f"| All | {passed.total()} of {count} | |")


def measure_false_faults(folder: Path, paths: list[Path], first_seed: int) -> None:
    for name, seconds in {"untouched": 40, "dusk": 130, "swaying": 40, "infrared": 30}.items():
        seeded = enumerate(paths, first_seed)
        found = {path.stem: set(trial(folder, path, name, seed, seconds, seconds)) for seed, path in seeded}
        flagged = {scene: faults - {"ok"} for scene, faults in found.items() if faults != {"ok"}}
        print(f"{name}: {len(flagged)} of {len(paths)} flagged {flagged or ''}")


def checks_ms(scene: Path, repeats: int) -> float:
    """Return the CPU time of the checks for each frame of a 1080p camera at 30 fps, whose frames come in repeats."""
    rng = np.random.default_rng(0)
    image = cv2.cvtColor(cv2.resize(cv2.VideoCapture(str(scene)).read()[1], (1920, 1080)), cv2.COLOR_BGR2YUV_I420)
    noise = rng.integers(0, 4, image.size + 3600, np.uint8)
    check = SightCheck()
    times_s = []
    for number in range(3600):
        data = cv2.add(image, noise[number // repeats :][: image.size].reshape(image.shape)).ravel()
        buffer = ImageBuffer(data, "I420", 1920, 1080, (0, 1920 * 1080, 1920 * 1350), (1920, 960, 960))
        frame = Frame(buffer, number, Timestamp(number / 30, 0))
        started_s = time.thread_time()
        check.update(frame, is_encoded=True)
        times_s.append(time.thread_time() - started_s)
    return 1000 * fmean(times_s[300:])


def measure_cost(scene: Path) -> None:
    """Print the time of the checks, and its share of a frame's host time."""
    frames = list(host.drone_frames(3))
    results, _ = host.record(frames)
    host_ms = min(host.host_ms(frames, results) for _ in range(3))
    for repeats in (1, 60, 120, 300):
        name = f"new every {repeats / 30:g} s" if repeats > 1 else "new in every frame"
        cost_ms = min(checks_ms(scene, repeats) for _ in range(3))
        print(f"{name}: {cost_ms:.3f} ms a frame, which is {cost_ms / host_ms:.1%} of the host's {host_ms:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds field/ and halmstad/")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", choices=("train", "val"), default="val")
    parser.add_argument("--tamperings", type=int, default=100)
    parser.add_argument("--seed", type=int, default=62000)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    paths = scenes(args.data, args.split)
    measure_tamperings(args.folder, paths, args.tamperings, args.seed)
    measure_false_faults(args.folder, paths, args.seed)
    measure_cost(paths[0])


if __name__ == "__main__":
    main()
