"""Time the CUDA kernels beside torch on the same GPU: python -m benchmarks.kernels"""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torchvision.ops import batched_nms

from drone_edge.core.image import ImageBuffer
from drone_edge.plugins.detection_nms import DetectionNmsKernel, workspace_bytes
from drone_edge.plugins.feature_diff import FeatureDiffKernel
from drone_edge.plugins.head import MAX_LOG_GROWTH, Head, Level, Limits, SizedHead
from drone_edge.plugins.motion import grid_shape, launch_cell_changes
from drone_edge.plugins.preprocess import Normalisation, PreprocessKernel
from drone_edge.plugins.track_crops import ROW_VALUES, launch_track_crops, track_crops

MIN_SCORE = 0.25


def stream() -> int:
    """Return the handle of torch's current stream."""
    return torch.cuda.current_stream().cuda_stream


def latency_us(work: Callable[[], object]) -> float:
    """Return the median time from the Python call until the GPU has finished."""
    times = []
    for _ in range(60):
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times[10:]) * 1e6


def throughput_gb_s(work: Callable[[], object], moved_bytes: int) -> float:
    """Return the memory throughput of many launches in a row."""
    repeats = 30
    return moved_bytes * repeats / latency_us(lambda: [work() for _ in range(repeats)]) / 1e3


def print_bandwidth(name: str, work: Callable[[], object], moved_bytes: int) -> None:
    """Print a table row: a kernel's throughput beside that of a plain copy of as many bytes."""
    source, target = torch.randint(0, 255, (2, moved_bytes // 32 * 16), dtype=torch.uint8, device="cuda")
    ours = throughput_gb_s(work, moved_bytes)
    copy = throughput_gb_s(lambda: target.copy_(source), moved_bytes)
    print(f"| {name} | {ours:.0f} | {copy:.0f} | {ours / copy:.0%} |")


def time_feature_diff(dtype: str, mean: bool) -> None:
    """Print the throughput of the FeatureDiff kernel."""
    shape = (1, 256, 272, 480)
    now, earlier = torch.randn((2, *shape), dtype=getattr(torch, dtype), device="cuda")
    out = now.clone() if mean else torch.cat([now, now], dim=1)
    kernel = FeatureDiffKernel(dtype, mean=mean)
    arguments = now.data_ptr(), earlier.data_ptr(), out.data_ptr(), shape, stream()
    name = f"FeatureDiff, {'mean' if mean else 'concat'}, {dtype}"
    print_bandwidth(name, lambda: kernel.launch(*arguments), 2 * now.nbytes + out.nbytes)


def time_preprocess(name: str, normalisation: Normalisation, width: int, height: int, dtype: str = "float32") -> None:
    """Print the throughput of the preprocessing kernel, from the pixel format `name`."""
    pixels = width * height
    size = pixels * 4 if name == "RGBA" else pixels * 3 // 2
    stride = width * 4 if name == "RGBA" else width
    data = torch.randint(0, 255, (size,), dtype=torch.uint8, device="cuda")
    out = torch.empty((normalisation.channels, height, width), dtype=getattr(torch, dtype), device="cuda")
    regions = torch.tensor([0, 0, width, height] * 2, dtype=torch.int32, device="cuda")
    image = ImageBuffer(np.empty(0), name, width, height, (0, pixels), (stride, stride), device=data.data_ptr())
    kernel = PreprocessKernel(image, normalisation, dtype)
    arguments = regions.data_ptr(), 1, out.data_ptr(), (width, height), stream()
    read = pixels if normalisation.channels == 1 else size
    title = f"Preprocessing, {name} to {normalisation.colours}, {dtype}, {width}x{height}"
    print_bandwidth(title, lambda: kernel.launch(*arguments), read + out.nbytes)


def time_motion(width: int, height: int) -> None:
    """Print the throughput of the motion kernel."""
    planes = torch.randint(0, 255, (2, height, width), dtype=torch.uint8, device="cuda")
    now, earlier = (
        ImageBuffer(np.empty(0), "GRAY8", width, height, (0,), (width,), device=p.data_ptr()) for p in planes
    )
    out = torch.empty(grid_shape((width, height)), dtype=torch.uint8, device="cuda")
    title = f"Motion, {width}x{height}"
    moved = planes.nbytes + out.nbytes
    print_bandwidth(title, lambda: launch_cell_changes(now, earlier, out.data_ptr(), stream()), moved)


def time_track_crops(count: int, side_px: int) -> None:
    """Print a table row: the latency of the track crops kernel beside its reference's, and how many values agree."""
    rng = np.random.default_rng(0)
    image = ImageBuffer.from_array(rng.integers(0, 256, (1080, 1920), np.uint8))
    squares = np.column_stack([rng.uniform(0, image.size, (count, 2)), np.full(count, side_px)]).astype(np.float32)
    data, device_squares = (torch.tensor(array, device="cuda") for array in (image.data, squares))
    out = torch.empty((count, ROW_VALUES), device="cuda")
    arguments = replace(image, device=data.data_ptr()), device_squares.data_ptr(), count, out.data_ptr(), stream()
    kernel_us = latency_us(lambda: launch_track_crops(*arguments))
    numpy_us = latency_us(lambda: track_crops(image, squares))
    same = np.isclose(out.cpu().numpy(), track_crops(image, squares), atol=0.1).mean()
    print(f"| {count} | {side_px:,} | {kernel_us:.0f} | {numpy_us:.0f} | {numpy_us / kernel_us:.1f}x | {same:.0%} |")


def pyramid_head(size: tuple[int, int], strides: tuple[int, ...], shapes: int, classes: int) -> SizedHead:
    """Return a RetinaNet-like head with `shapes` square anchors in each cell."""
    half_sides = np.geomspace(2, 4, shapes).tolist()
    levels = tuple(Level(s, tuple((-r * s, -r * s, r * s, r * s) for r in half_sides)) for s in strides)
    anchors = sum(shapes * int(np.prod(level.grid(size))) for level in levels)
    return SizedHead(Head("deltas", levels, top_k=1000), size, anchors, classes)


def anchor_table(sized: SizedHead) -> torch.Tensor:
    """Return the centre and size of every anchor, which torch may prepare once."""
    parts = []
    for level in sized.head.levels:
        x, y = torch.meshgrid(*(torch.arange(n) * float(level.stride) for n in level.grid(sized.size)), indexing="xy")
        shapes = [torch.stack([x, y, 0 * x + 2 * a[2], 0 * y + 2 * a[3]]) for a in level.anchors]
        parts.append(torch.stack(shapes, dim=-1).flatten(1))
    return torch.cat(parts, dim=1).cuda()


def torch_nms(boxes: torch.Tensor, scores: torch.Tensor, anchors: torch.Tensor, head: Head) -> torch.Tensor:
    """Do the work of DetectionNMS with torch and torchvision, and return the kept boxes."""
    best, classes = scores.max(dim=0)
    passed = (best > MIN_SCORE).nonzero()[:, 0]
    best, order = best[passed].topk(min(head.top_k, len(passed)))
    chosen = passed[order]
    deltas = boxes[:, chosen]
    anchors = anchors[:, chosen]
    centre = anchors[:2] + deltas[:2] * anchors[2:]
    half = deltas[2:].clamp(max=MAX_LOG_GROWTH).exp() * anchors[2:] / 2
    corners = torch.cat([centre - half, centre + half]).T
    return corners[batched_nms(corners, best, classes[chosen], head.iou)[: head.max_detections]]


def time_nms(sized: SizedHead, candidates: int) -> None:
    """Print a table row: the latency of DetectionNMS beside torch's, and how many boxes agree."""
    boxes = torch.randn((4, sized.anchors), device="cuda") * 0.2
    anchors = anchor_table(sized)
    scores = torch.rand((sized.classes, sized.anchors), device="cuda") * MIN_SCORE
    scores.view(-1)[torch.randperm(scores.numel())[:candidates]] = torch.rand(candidates, device="cuda") * 0.7 + 0.3
    inputs = boxes, scores, torch.tensor(Limits(MIN_SCORE), device="cuda")
    outputs = torch.empty((sized.head.max_detections, 6), device="cuda"), torch.empty(2, dtype=torch.int32).cuda()
    workspace = torch.empty(workspace_bytes(sized), dtype=torch.uint8, device="cuda")
    arguments = [t.data_ptr() for t in inputs], [t.data_ptr() for t in outputs], workspace.data_ptr(), stream()
    kernel = DetectionNmsKernel(sized, np.float32)
    kernel_us = latency_us(lambda: kernel.launch(*arguments))
    torch_us = latency_us(lambda: torch_nms(boxes, scores, anchors, sized.head))
    expected = torch_nms(boxes, scores, anchors, sized.head)
    # Sorted, because torch orders equal scores in its own way.
    same = torch.isclose(outputs[0][: len(expected), 0].sort()[0], expected[:, 0].sort()[0], atol=0.01).float().mean()
    ratio = torch_us / kernel_us
    print(f"| {sized.anchors:,} | {candidates:,} | {kernel_us:.0f} | {torch_us:.0f} | {ratio:.1f}x | {same:.0%} |")


def main() -> None:
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| Kernel | GB/s | Copy, GB/s | Share |\n|---|---|---|---|")
    for dtype in ("float32", "float16"):
        for mean in (False, True):
            time_feature_diff(dtype, mean)
    grey = Normalisation("grey", (128,), (32,), (128,))
    for size in ((3840, 2160), (7680, 4320)):
        for name, normalisation in (("NV12", Normalisation()), ("RGBA", Normalisation()), ("NV12", grey)):
            time_preprocess(name, normalisation, *size)
        time_preprocess("NV12", Normalisation(), *size, "float16")
        time_motion(*size)
    print("\n| Squares | Side, px | Track crops, µs | NumPy, µs | Ratio | Same values |\n|---|---|---|---|---|---|")
    for count in (3, 8):
        for side_px in (24, 96, 1000):
            time_track_crops(count, side_px)
    print("\n| Anchors | Candidates | DetectionNMS, µs | torch, µs | Ratio | Same boxes |\n|---|---|---|---|---|---|")
    for sized in (
        pyramid_head((640, 640), (8, 16, 32), 1, 80),
        pyramid_head((1016, 784), (8, 16, 32), 6, 2),
        pyramid_head((1920, 1088), (4, 8, 16, 32), 18, 1),
    ):
        for candidates in (50, sized.anchors // 2):
            time_nms(sized, candidates)


if __name__ == "__main__":
    main()
