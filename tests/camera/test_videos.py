"""Video as people have it raises the alerts that a clean clip does."""

import struct

import numpy as np
import pytest

from drone_edge.camera.gst import has_element
from drone_edge.camera.recording import read_frames
from drone_edge.camera.writer import writing_video
from drone_edge.core.errors import InputError
from drone_edge.images import to_pil
from drone_edge.pipeline import Pipeline
from tests.support.media import record
from tests.support.models import bright_box_model

H264 = "openh264enc bitrate=2000000 ! h264parse"
TURNS = {90: (0, 1, 0, -1, 0), 180: (-1, 0, 0, 0, -1), 270: (0, -1, 0, 1, 0)}


def film(folder, encode, size=(320, 96), turn=0):
    """Two seconds of a square that drifts across the dark, stored turned back by `turn` degrees."""
    if missing := [name for name in (part.split()[0] for part in encode.split("!")) if not has_element(name)]:
        pytest.skip(f"needs GStreamer's {missing[0]}")
    frames = np.zeros((60, size[1], size[0], 4), np.uint8)
    for number, pixels in enumerate(frames):
        pixels[24:40, 16 + 2 * number : 32 + 2 * number] = 255
    frames = np.rot90(frames, turn // 90, (1, 2))
    (folder / "raw").write_bytes(frames.tobytes())
    parse = f"rawvideoparse format=rgbx width={frames.shape[2]} height={frames.shape[1]} framerate=30/1"
    path = record(f"filesrc location={folder}/raw ! {parse} ! videoconvert ! {encode}", folder / "video")
    if turn:
        upright, turned = (struct.pack(">5i", *(v << 16 for v in matrix)) for matrix in ((1, 0, 0, 0, 1), TURNS[turn]))
        header, track = path.read_bytes().split(b"tkhd")
        path.write_bytes(header + b"tkhd" + track.replace(upright, turned, 1))
    return path


def alerts_in(path):
    """Each alert's kind, and its seconds from the first frame beside the centre of its box."""
    with Pipeline(bright_box_model()) as pipeline:
        results = list(pipeline.process_file(path))
    alerts = [alert for result in results for alert in result.alerts]
    start_s = results[0].frame.captured.monotonic_s
    places = [(alert.time_s - start_s, *np.reshape(alert.box, (2, 2)).mean(0)) for alert in alerts]
    return [alert.kind for alert in alerts], np.array(places)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return alerts_in(film(tmp_path_factory.mktemp("clean"), "pngenc ! qtmux"))


@pytest.mark.parametrize(
    ("encode", "options"),
    [
        (f"{H264} ! mp4mux", {}),
        (f"{H264} ! mp4mux fragment-duration=300", {}),
        (f"{H264} ! mpegtsmux", {}),
        (f"{H264} ! flvmux", {}),
        ("openh264enc bitrate=2000000", {}),
        ("x265enc speed-preset=ultrafast option-string=log-level=none ! h265parse ! matroskamux", {}),
        ("vp9enc deadline=1 cpu-used=8 ! webmmux streamable=true", {}),
        ("avenc_mpeg4 bitrate=2000000 ! avimux", {}),
        ("jpegenc ! avimux", {"size": (321, 97)}),
        ("vp8enc deadline=1 target-bitrate=2000000 ! webmmux", {"size": (323, 95)}),
        *[(f"{H264} ! mp4mux", {"turn": turn}) for turn in TURNS],
    ],
)
def test_containers_codecs_sizes_and_rotations(clean, tmp_path, encode, options):
    kinds, places = alerts_in(film(tmp_path, encode, **options))
    assert kinds == clean[0] == ["new", "end"]
    assert (np.abs(places - clean[1]) <= (0.04, 3, 2)).all()


def test_a_variable_frame_rate(clean, tmp_path):
    steady = film(tmp_path, "jpegenc ! matroskamux")
    with writing_video(tmp_path / "uneven.webm") as write:
        for frame in read_frames(steady):
            if frame.number % 7 in (0, 1, 3):
                write(to_pil(frame.image), frame.number / 30)
    kinds, places = alerts_in(tmp_path / "uneven.webm")
    assert kinds == clean[0]
    assert (np.abs(places - clean[1]) <= (0.25, 15, 2)).all()
    np.testing.assert_allclose(places[:, 1], 24 + 60 * places[:, 0], atol=3)


@pytest.mark.parametrize("mux", ["qtmux", "qtmux faststart=true", "matroskamux", "avimux"])
@pytest.mark.parametrize("kept", [0.5, 0.9])
def test_a_truncated_file_is_named(tmp_path, mux, kept):
    path = record(f"videotestsrc num-buffers=30 ! jpegenc ! {mux}", tmp_path / "cut")
    path.write_bytes(path.read_bytes()[: round(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"cannot read .*cut: it is cut short"):
        list(read_frames(path))


def test_neither_a_long_sound_track_nor_a_phones_trailer_is_taken_for_truncation(tmp_path):
    launch = "videotestsrc num-buffers=45 ! jpegenc ! qtmux name=mux audiotestsrc num-buffers=250 ! mux. mux."
    path = record(launch, tmp_path / "phone.mov")
    path.write_bytes(path.read_bytes() + b"a maker's own notes, which are no box")
    assert len(list(read_frames(path))) == 45


def test_an_avi_file_that_is_cut_short_after_its_first_gigabyte_is_named(tmp_path):
    path = record("videotestsrc num-buffers=3 ! jpegenc ! avimux", tmp_path / "long.avi")
    chunk = b"AVIXJUNK" + (100).to_bytes(4, "little") + bytes(100)
    whole = path.read_bytes() + b"RIFF" + len(chunk).to_bytes(4, "little") + chunk
    path.write_bytes(whole)
    assert len(list(read_frames(path))) == 3
    path.write_bytes(whole[:-50])
    with pytest.raises(InputError, match="it is cut short"):
        list(read_frames(path))
