"""Compare the alerts on thermal clips in 8 bits and remapped to 16: python -m benchmarks.thermal LABELS.json"""

import argparse
import json
from pathlib import Path

import numpy as np

from drone_edge.camera.recording import read_frames
from drone_edge.images import to_pil
from drone_edge.pipeline import Pipeline

# Each is an offset, and the counts for one level of 8 bits.
MAPPINGS = ((7000, 2), (29000, 1), (300, 14))


def does_alert(pipeline: Pipeline, images: list[np.ndarray], fps: float) -> bool:
    pipeline.reset()
    return any(pipeline.process(image, number / fps).alerts for number, image in enumerate(images))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    labels = parser.parse_args().labels
    videos = [video for video in json.loads(labels.read_bytes())["videos"] if video["sensor"] == "ir"]
    plain = set()
    deep: dict[tuple[int, int], set[str]] = {mapping: set() for mapping in MAPPINGS}
    with Pipeline() as pipeline:
        for video in videos:
            name = Path(video["file_name"]).stem
            images = [np.asarray(to_pil(f.image).convert("L")) for f in read_frames(labels.parent / video["file_name"])]
            if does_alert(pipeline, images, video["fps"]):
                plain.add(name)
            for (offset, gain), alerted in deep.items():
                if does_alert(pipeline, [offset + gain * image.astype(np.uint16) for image in images], video["fps"]):
                    alerted.add(name)
    print(f"8 bits: {len(plain)} of {len(videos)} clips alert")
    for (offset, gain), alerted in deep.items():
        changes = f"lost {sorted(plain - alerted)}, gained {sorted(alerted - plain)}"
        print(f"{offset} + {gain} x level: {len(alerted)} alert; {changes}")


if __name__ == "__main__":
    main()
