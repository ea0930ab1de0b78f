import struct
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from drone_edge.camera.capture import CapturePipeline
from drone_edge.camera.gst import Gst, GstVideo
from drone_edge.camera.importer import BufferImporter, StreamImporter
from drone_edge.camera.recording import read_frames
from drone_edge.camera.source import Source
from drone_edge.core.errors import InputError
from drone_edge.images import to_pil
from tests.support.media import record

BARS = [(255, 255, 255), (255, 255, 0), (0, 255, 255), (0, 255, 0), (255, 0, 255), (255, 0, 0), (0, 0, 255)]


def first_image(launch):
    with closing(CapturePipeline(Source("gst", launch), launch, paced=False)) as pipeline:
        return pipeline.next(10)[0]


def bar_colours(image):
    pixels = np.asarray(to_pil(image)).astype(int)
    return pixels[: image.height // 2, [(2 * bar + 1) * image.width // 14 for bar in range(7)]]


@pytest.mark.parametrize(
    ("name", "width"),
    [
        ("RGB", 641),
        ("GRAY8", 642),
        ("I420", 404),
        ("NV12", 1278),
        ("YUY2", 322),
        ("UYVY", 322),
        ("BGRx", 321),
        ("Y42B", 402),
    ],
)
def test_bars_stay_straight_and_in_colour(name, width):
    image = first_image(f"videotestsrc pattern=smpte100 ! video/x-raw,format={name},width={width},height=91")
    pixels = np.asarray(to_pil(image))
    assert image.size == (width, 91)
    assert (pixels[:45] == pixels[0]).all()
    if name != "GRAY8":
        np.testing.assert_allclose(bar_colours(image)[0], BARS, atol=3)


@pytest.mark.parametrize(("matrix", "weights"), [(4, (0.299, 0.114)), (3, (0.2126, 0.0722))], ids=["601", "709"])
@pytest.mark.parametrize("full_range", [False, True])
def test_colour_matrix_range_and_padded_rows_come_from_the_buffer(matrix, weights, full_range):
    colour, (red, blue) = np.array([200, 60, 120]), weights
    luma = colour @ (red, 1 - red - blue, blue)
    chroma = (colour[[2, 0]] - luma) / (2 - 2 * np.array([blue, red]))
    y, uv = (luma, chroma) if full_range else (16 + luma * 219 / 255, chroma * 224 / 255)
    rows = np.zeros((1088 * 3 // 2, 2048), np.uint8)
    rows[:1080, :1920], rows[1088 : 1088 + 540, :1920] = round(y), np.tile((128 + uv).round(), 960)
    buffer = Gst.Buffer.new_wrapped(rows.tobytes())
    layout = [0, 1088 * 2048, 0, 0], [2048, 2048, 0, 0]
    GstVideo.buffer_add_video_meta_full(
        buffer, GstVideo.VideoFrameFlags.NONE, GstVideo.VideoFormat.NV12, 1920, 1080, 2, *layout
    )
    caps = f"video/x-raw,format=NV12,width=1920,height=1080,colorimetry=(string){2 - full_range}:{matrix}:5:1"
    sample = Gst.Sample.new(buffer, Gst.Caps.from_string(caps), None, None)
    pixels = np.asarray(to_pil(StreamImporter(BufferImporter()).image(sample, None)))
    assert np.abs(pixels - colour).max() <= 2


@pytest.mark.parametrize(
    "encode",
    [
        "vp8enc ! webmmux",
        "jpegenc ! avimux",
        "jpegenc ! qtmux",
        "avenc_mpeg4 ! matroskamux name=mux audiotestsrc num-buffers=20 ! vorbisenc ! mux. mux.",
    ],
)
def test_every_frame_of_a_video_is_read_whatever_its_name(tmp_path, encode):
    source = (
        "videotestsrc pattern=smpte100 num-buffers=12 ! video/x-raw,format=I420,width=322,height=242,framerate=25/1"
    )
    frames = list(read_frames(record(f"{source} ! {encode}", tmp_path / 'a ! b "c" %d.mp4')))
    assert [frame.number for frame in frames] == list(range(12))
    np.testing.assert_allclose(np.diff([frame.captured.monotonic_s for frame in frames]), 0.04, atol=0.002)
    np.testing.assert_allclose(bar_colours(frames[-1].image)[20], BARS, atol=25)


def test_a_rotation_tag_turns_the_video(tmp_path):
    path = record("videotestsrc num-buffers=2 ! jpegenc ! qtmux", tmp_path / "phone.mov")
    upright, turned = (struct.pack(">5i", *(v << 16 for v in matrix)) for matrix in ((1, 0, 0, 0, 1), (0, 1, 0, -1, 0)))
    header, track = path.read_bytes().split(b"tkhd")
    path.write_bytes(header + b"tkhd" + track.replace(upright, turned, 1))
    assert [frame.image.size for frame in read_frames(path)] == [(240, 320)] * 2


def test_a_video_that_is_cut_short_gives_its_frames_and_then_says_so(tmp_path):
    path = record("videotestsrc num-buffers=200 ! jpegenc ! matroskamux", tmp_path / "cut.mkv")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 4])
    frames = read_frames(path)
    assert len(list(islice(frames, 45))) == 45
    with pytest.raises(InputError, match=r"cut\.mkv: it is cut short, after 2 s of 7 s"):
        list(frames)


def test_images_as_people_save_them(tmp_path):
    grey = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)
    image, turned = Image.fromarray(grey), Image.Exif()
    turned[0x0112] = 6
    image.convert("RGBA").save(tmp_path / "alpha.PNG")
    image.convert("P").save(tmp_path / "palette.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=turned)
    for path in tmp_path.glob("*.*"):
        (frame,) = read_frames(path)
        np.testing.assert_array_equal(np.asarray(to_pil(frame.image))[..., 1], grey, path.name)


@pytest.mark.parametrize(
    "name", ["missing.mp4", "empty.mp4", "text.mp4", "text.jpg", "sound.ogg", "folder", "huge.png"]
)
def test_an_unreadable_file_is_named(tmp_path, name):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "folder").mkdir()
    for text in ("text.mp4", "text.jpg"):
        (tmp_path / text).write_text("not a picture\n" * 50)
    Image.new("1", (9000, 8)).save(tmp_path / "huge.png")
    record("audiotestsrc num-buffers=5 ! vorbisenc ! oggmux", tmp_path / "sound.ogg")
    with pytest.raises(InputError, match=f"cannot read .*{name}: (?!no frame for)"):
        list(read_frames(tmp_path / name))


def test_a_damaged_image_is_named(tmp_path):
    Image.effect_noise((400, 400), 64).save(path := tmp_path / "damaged.png")
    data = path.read_bytes()
    path.write_bytes(data[:65000].ljust(len(data), b"\0"))  # as after a power cut
    with pytest.raises(InputError, match=r"cannot read .*damaged\.png: "):
        list(read_frames(path))
