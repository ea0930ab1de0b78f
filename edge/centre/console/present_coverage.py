"""A site's coverage, from what its nodes last said of their cameras."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import shapely

from drone_edge.centre import coverage
from drone_edge.centre.areas import NEAR_FENCE_M, Area
from drone_edge.centre.node_registry import NodeRecord
from drone_edge.core.errors import InputError

MAX_CAMERAS = 100  # that can see, since the work grows with the number of pairs


class Reach(NamedTuple):
    """How far a camera can find a drone now. None means that it is not known."""

    range_m: float | None
    cause: str | None = None


def present_coverage(
    nodes: Mapping[str, NodeRecord], areas: Sequence[Area], height_m: float, now_s: float
) -> dict[str, Any]:
    """Return the coverage of one site's nodes, with the reach of each camera. `areas` are that site's."""
    reaches = []
    cameras = {}
    for node_name, node in sorted(nodes.items()):
        poses = node.info.pose if node.info else {}
        masked = node.info.masked if node.info else {}
        healths = node.health.cameras if node.health else {}
        for name in sorted({*poses, *healths}):
            reach = reach_of(node, name, now_s)
            reaches.append({"node": node_name, "camera": name, **reach._asdict()})
            if name in poses:  # also one that cannot see, so that the height's datum stays where it is
                size = healths[name].frame_size if name in healths else None
                camera = coverage.Camera(
                    poses[name], size or (0, 0), reach.range_m or 0, not reach.cause, masked.get(name)
                )
                cameras[f"{node_name}/{name}"] = camera
    if sum(camera.range_m > 0 for camera in cameras.values()) > MAX_CAMERAS:
        raise InputError(f"the site has more than the limit of {MAX_CAMERAS} cameras")
    fences = tuple(
        area
        for area in areas
        if area.is_fence and (area.site or any(area.distance_m(each.pose) <= NEAR_FENCE_M for each in cameras.values()))
    )
    return _compute(tuple(cameras.items()), height_m, fences) | {"reaches": reaches, "height_m": height_m}


def reach_of(node: NodeRecord, camera: str, now_s: float) -> Reach:
    """Return the reach of one of a node's cameras, and the cause if it is not the usual one."""
    if (state := node.state(now_s)[0]) in ("offline", "stopped"):
        return Reach(0, state)
    if not node.health or not (health := node.health.cameras.get(camera)):
        return Reach(None, "no report")
    is_fogged = health.view == "fogged"
    if health.sight != "ok" and not (is_fogged and health.smallest_drone_px):
        return Reach(0, health.view or health.sight)
    if not node.info or not (pose := node.info.pose.get(camera)):
        return Reach(None, "no pose")
    if not health.frame_size:
        return Reach(None, "frame size not reported")
    if not health.smallest_drone_px:
        return Reach(None, "sight not measured")
    if is_fogged and health.smallest_drone_px <= coverage.MIN_DRONE_PX:  # the measure has missed the fog
        return Reach(None, "fogged")
    range_m = coverage.range_m(pose, health.frame_size[0], health.smallest_drone_px)
    return Reach(range_m, "fogged" if is_fogged else None)


@lru_cache(maxsize=8)
def _compute(
    cameras: tuple[tuple[str, coverage.Camera], ...], height_m: float, fences: tuple[Area, ...]
) -> dict[str, Any]:
    fence = shapely.union_all([area.outline for area in fences]) if fences else None
    return coverage.site_coverage(dict(cameras), height_m, fence).model_dump()
