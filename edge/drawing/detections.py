"""Save frames with their detections drawn on them."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from PIL import Image, ImageDraw

from drone_edge.camera.recording import is_image
from drone_edge.core.detections import Detections
from drone_edge.files import replacing
from drone_edge.images import to_pil
from drone_edge.pipeline import FrameResult
from drone_edge.verification.policy import Policy


def annotated_path(source: Path, folder: Path, taken: set[Path]) -> Path:
    """Return a name in `folder` that is not in `taken`, and add it to `taken`."""
    suffix = ".annotated.png" if is_image(source) else ".annotated.webm"
    path = folder / f"{source.stem}{suffix}"
    copy = 1
    while path in taken:
        copy += 1
        path = folder / f"{source.stem}-{copy}{suffix}"
    taken.add(path)
    return path


def save_annotated(results: Iterable[FrameResult], path: Path, policy: Policy) -> Iterator[FrameResult]:
    """Write each result's frame to an image or video file, and pass the result on."""
    with ExitStack() as stack:
        write = None
        first_s = 0.0
        for result in results:
            drawing = to_pil(result.frame.image)
            draw_detections(drawing, result.detections, policy)
            if is_image(path):
                with replacing(path) as partial:
                    drawing.save(partial)
            else:
                if write is None:
                    from drone_edge.camera.writer import writing_video

                    write = stack.enter_context(writing_video(path))
                    first_s = result.frame.captured.monotonic_s
                write(drawing, result.frame.captured.monotonic_s - first_s)
            yield result


def draw_detections(drawing: Image.Image, detections: Detections, policy: Policy) -> None:
    """Draw each detection's box, label and score. Drones are red."""
    draw = ImageDraw.Draw(drawing)
    for detection, class_id in zip(detections, detections.classes.tolist(), strict=True):
        x1, y1, x2, y2 = detection.box
        colour = "red" if class_id in policy.drone_classes else "yellow"
        draw.rectangle((x1 - 2, y1 - 2, x2 + 2, y2 + 2), outline=colour, width=2)
        draw.text(
            (x1, y1 - 18 if y1 > 18 else y2 + 4), f"{detection.label} {detection.score:.0%}", colour, font_size=13
        )
