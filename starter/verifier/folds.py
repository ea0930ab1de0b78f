"""Split the training labels in two by scene, to cross-validate: python -m starter.verifier.folds TRAIN.json FOLDER"""

import argparse
import json
from pathlib import Path

# Each is one sensor's view of one scene.
_SECOND_FOLD_SCENES = {
    ("visible", "meadow"),
    ("visible", "airfield_clear"),
    ("ir", "heliport"),
    ("ir", "treetops"),
    ("ir", "thermal_overlay"),
}


def fold_of(video: dict) -> int:
    """Return the fold of a video, 0 or 1."""
    scene = (video["sensor"], video["scene"])
    if scene == ("ir", "forest_edge"):  # it holds every thermal drone, so it is split by airframe
        return int("Hubsan" not in (video.get("drone_type") or ""))
    return int(scene in _SECOND_FOLD_SCENES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    labels = json.loads(args.labels.read_bytes())
    data_folder = args.labels.resolve().parent
    for fold in (0, 1):
        videos = {
            video["id"]: video | {"file_name": str(data_folder / video["file_name"])}
            for video in labels["videos"]
            if fold_of(video) == fold
        }
        images = {image["id"]: image for image in labels["images"] if image["video_id"] in videos}
        annotations = [item for item in labels["annotations"] if item["image_id"] in images]
        part = labels | {"videos": list(videos.values()), "images": list(images.values()), "annotations": annotations}
        (args.folder / f"fold-{fold}.json").write_text(json.dumps(part))


if __name__ == "__main__":
    main()
