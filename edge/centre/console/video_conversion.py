"""Turn a node's clip into an MP4 that browsers play.

This runs as a process of its own, because the clip is untrusted and a decoder may crash or hang on it:

    python -m drone_edge.centre.console.video_conversion CLIP MP4 MAX_BYTES
"""

import json
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import av
from av.container import InputContainer, OutputContainer

from drone_edge.core.options import MAX_SIDE_PX

MAX_FRAMES = 100_000
MAX_DURATION_S = 3600
MAX_PROCESSOR_S = 1800
_CODECS = ("h264", "hevc", "mjpeg")
_PLAYABLE_PIXELS = ("yuv420p", "yuvj420p")
_TICK = Fraction(1, 90_000)
_KEY_EVERY_FRAMES = 50


def convert(clip: str, mp4: str, max_bytes: int) -> tuple[float, int, int]:
    """Write the MP4, and return its duration in seconds, its width and its height. H.264 is copied as it is."""
    with _open_clip(clip) as source:
        ticks = _frame_ticks(source)
    frame_ticks = (max(ticks) - min(ticks)) // (len(ticks) - 1) if len(ticks) > 1 else round(1 / _TICK)
    duration_s = float((max(ticks) + frame_ticks) * _TICK)
    if min(ticks) < 0 or duration_s > MAX_DURATION_S:
        raise ValueError("its times are out of range")
    with _open_clip(clip) as source, av.open(mp4, "w", format="mp4", options={"movflags": "faststart"}) as output:
        decoder = source.streams.video[0].codec_context
        if decoder.name == "h264" and decoder.pix_fmt in _PLAYABLE_PIXELS:
            _copy(source, output, ticks, frame_ticks)
        else:
            _encode(source, output, frame_ticks, max_bytes, duration_s)
    with av.open(mp4, format="mp4") as result:
        if not (frame := next(result.decode(video=0), None)):
            raise ValueError("it has no picture")
    return duration_s, frame.width, frame.height


def _open_clip(path: str) -> InputContainer:
    """Open only Matroska, with only the cameras' codecs. Some other formats can name further files and addresses."""
    options = {"codec_whitelist": ",".join(_CODECS), "max_pixels": str(MAX_SIDE_PX**2), "max_streams": "1"}
    source = av.open(path, format="matroska", options=options)
    decoder = source.streams.video[0].codec_context if source.streams.video else None
    if not decoder or decoder.name not in _CODECS:
        raise ValueError("it is not H.264, H.265 or Motion JPEG")
    if max(decoder.width, decoder.height) > MAX_SIDE_PX:
        raise ValueError(f"it is over the limit of {MAX_SIDE_PX} pixels a side")
    return source


def _packets(source: InputContainer) -> Iterator[av.Packet]:
    return (packet for packet in source.demux(video=0) if packet.size and packet.pts is not None)


def _frame_ticks(source: InputContainer) -> list[int]:
    """Return when each packet is shown. MP4 needs these times to differ, and Matroska rounds them to milliseconds."""
    ticks: dict[int, None] = {}
    for packet in _packets(source):
        tick = round((packet.pts or 0) * packet.time_base / _TICK)
        while tick in ticks:
            tick += 1
        ticks[tick] = None
        if len(ticks) > MAX_FRAMES:
            raise ValueError(f"it is over the limit of {MAX_FRAMES} frames")
    if not ticks:
        raise ValueError("it has no picture")
    return list(ticks)


def _copy(source: InputContainer, output: OutputContainer, ticks: list[int], frame_ticks: int) -> None:
    stream = output.add_stream_from_template(source.streams.video[0])
    stream.time_base = _TICK
    # Matroska has no decoding times. With B-frames, they run ahead of the times of showing.
    in_order = sorted(ticks)
    lead = max(decoded - shown for decoded, shown in zip(in_order, ticks, strict=True))
    for packet, shown, decoded in zip(_packets(source), ticks, in_order, strict=True):
        packet.stream = stream
        packet.time_base = _TICK
        packet.pts = shown
        packet.dts = decoded - lead
        packet.duration = frame_ticks
        output.mux(packet)


def _encode(
    source: InputContainer, output: OutputContainer, frame_ticks: int, max_bytes: int, duration_s: float
) -> None:
    decoder = source.streams.video[0].codec_context
    rate = {"maxrate": min(0.7 * 8 * max_bytes / duration_s, 1e8), "bufsize": min(0.1 * 8 * max_bytes, 1e8)}
    options = {"preset": "veryfast", "crf": "20", "bf": "0", "g": str(_KEY_EVERY_FRAMES)}
    options |= {name: str(round(bits)) for name, bits in rate.items()}
    stream = output.add_stream("libx264", (1 / (frame_ticks * _TICK)).limit_denominator(1001), options)
    encoder = stream.codec_context
    encoder.width = max(decoder.width // 2 * 2, 2)
    encoder.height = max(decoder.height // 2 * 2, 2)
    encoder.pix_fmt = "yuv420p"
    stream.time_base = encoder.time_base = _TICK
    encoder.thread_count = 2
    tick = -1
    for frame in _frames(source):
        tick = max(round((frame.time or 0) / _TICK), tick + 1)
        frame = frame.reformat(encoder.width, encoder.height, "yuv420p", dst_color_range="MPEG")
        frame.time_base = _TICK
        frame.pts = tick
        frame.pict_type = av.video.frame.PictureType.NONE  # or each JPEG would become a key frame
        output.mux(stream.encode(frame))
    output.mux(stream.encode())


def _frames(source: InputContainer) -> Iterator[av.VideoFrame]:
    for packet in source.demux(video=0):
        with suppress(av.InvalidDataError):  # a camera's damaged frame should not cost the rest
            yield from packet.decode()


if __name__ == "__main__":
    clip_path, mp4_path, limit = sys.argv[1:]
    os.nice(15)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), int(limit)))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_PROCESSOR_S, MAX_PROCESSOR_S))
    try:
        print(json.dumps(convert(clip_path, mp4_path, int(limit))))
    except (av.FFmpegError, OSError, ValueError) as error:
        print(getattr(error, "strerror", None) or error)
        sys.exit(1)
