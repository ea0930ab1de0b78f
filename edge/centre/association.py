"""Group one site's tracks by the drone that they show, across cameras and short losses.

A new track joins a group as soon as it could be the same drone, so that one drone raises one alarm. It leaves the
group again if the evidence turns against that.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import combinations

import numpy as np

from drone_edge.centre.matching import PATH_S, bearing_scores, fix_score, image_score, path_scores
from drone_edge.centre.open_track import OpenTrack
from drone_edge.centre.triangulation import MAX_SKEW_S, Fix

MAX_GAP_S = 20.0  # a drone that no camera sees for longer counts as a new one
MAX_VISIBLE = 200  # tracks that are compared at once; among more, nearly every match is by chance
_CONFIRMED = 6.0  # the score from which two tracks are one object beyond fair doubt
_LIKELY = 4.0
_STILL = 3.0  # the most that bearings can gain until both have moved, as a lamp agrees with any drone that hovers
_REFUTED = -10.0
_MAX_EVIDENCE = 15.0  # that a pair's past can add, so that a pair that parts is still refuted
_COMPARED_PREDECESSORS = 12  # the tracks that were lost last
_KEPT_PREDECESSORS = 4

Pair = frozenset[OpenTrack]
Group = list[OpenTrack]


class Associator:
    """Scores pairs of tracks, and joins the best pairs first, but never two tracks that are known to differ."""

    def __init__(self) -> None:
        self._group_of: dict[OpenTrack, Group] = {}  # in the order of arrival
        self._by_camera: dict[tuple[str, str], list[OpenTrack]] = defaultdict(list)
        self._links: dict[OpenTrack, dict[OpenTrack, float]] = defaultdict(dict)  # each score, under both its tracks
        self._past: dict[Pair, tuple[float, float]] = {}  # the evidence of a pair's earlier path, and up to what time
        self._differing: dict[OpenTrack, set[OpenTrack]] = defaultdict(set)
        self._outdated: set[OpenTrack] = set()  # tracks whose groups may have to change
        self._groups: list[Group] | None = None

    def add(self, track: OpenTrack) -> None:
        """Compare a new track with the others. In a swarm that is too large, it stays alone."""
        if len(_near_in_time(track, [other for other in self._group_of if not other.is_lost])) >= MAX_VISIBLE:
            return
        self._group_of[track] = [track]
        self._by_camera[track.key[:2]].append(track)
        self._groups = None
        if track.incident is not None:
            self._restore(track)
            return
        self.compare_in_camera(track)
        if track.bearings:
            self._compare_across_cameras(track)
        # Usually there is only one group that it can join, and nothing has to be grouped again.
        if self._outdated == {track} and (group := self._sole_choice(track)):
            self._group_of[track] = group
            self._outdated.clear()

    def compare_in_camera(self, track: OpenTrack) -> None:
        """Compare a track with the others of its camera. Call it whenever the track is lost or found."""
        for other in self._by_camera[track.key[:2]] if track in self._group_of else ():
            if other is not track:
                earlier, later = (other, track) if other.first_s <= track.first_s else (track, other)
                gap_s = later.first_s - earlier.last_seen_s
                if gap_s <= 0 or not earlier.is_lost:
                    self._link(track, other, -math.inf)
                elif gap_s <= MAX_GAP_S and other not in self._links[track]:
                    score = image_score(earlier, later)
                    later.has_moved |= earlier.has_moved and score >= _LIKELY  # it is found again as it hovers
                    self._link(track, other, score)

    def compare_paths(self) -> None:
        """Score each pair of tracks that are in view, and that may still be one object."""
        tracks = [track for track in self._group_of if track.bearings and not track.is_lost]
        pairs = [
            (i, j)
            for (i, first), (j, second) in combinations(enumerate(tracks), 2)
            if not (second in self._differing[first] or _share_camera(first, second))
            and _are_simultaneous(first, second)
        ]
        for (i, j), score in zip(pairs, path_scores(tracks, np.array(pairs)) if pairs else [], strict=True):
            pair = frozenset((tracks[i], tracks[j]))
            time_s = min(tracks[i].last_seen_s, tracks[j].last_seen_s)
            past, past_s = self._past.get(pair, (self._links[tracks[i]].get(tracks[j], 0.0), time_s))
            if score > -math.inf:
                past = min(past + score * min(time_s - past_s, PATH_S) / PATH_S, _MAX_EVIDENCE)
            total = past + score
            if not (tracks[i].has_moved and tracks[j].has_moved):
                past = min(past, _STILL)
                total = min(total, _STILL)
            self._past[pair] = past, time_s
            self._link(tracks[i], tracks[j], total if total >= _REFUTED else -math.inf)

    def compare_fix(self, track: OpenTrack, fix: Fix) -> None:
        """Follow a track's first course backwards, to the tracks that were lost before it began."""
        for other in list(self._links[track]):
            if other.bearings and other.last_seen_s < track.first_s:
                score = fix_score(fix, other.bearings[-1])
                if score == -math.inf or not (other.fix or _share_camera(track, other)):
                    self._link(track, other, score)

    def settle(self, track: OpenTrack) -> None:
        """Drop an old track's links to other groups, as what forbids them may soon be forgotten."""
        for other in list(self._links.get(track, ())):
            if self._group_of[other] is not self._group_of[track]:
                self._unlink(track, other)

    def forget(self, tracks: Collection[OpenTrack]) -> None:
        """Remove tracks, so that no other is joined to them."""
        gone = {track for track in tracks if self._group_of.pop(track, None)}
        for track in gone:
            self._by_camera[track.key[:2]].remove(track)
            for other in self._differing.pop(track, ()):
                self._differing[other].discard(track)
            for other in self._links.pop(track, ()):
                del self._links[other][track]
        if gone:
            self._groups = None
            self._past = {pair: past for pair, past in self._past.items() if gone.isdisjoint(pair)}

    def groups(self) -> list[Group]:
        """Return the groups. They and their tracks are in the order of arrival."""
        if self._outdated:
            self._regroup()
        if self._groups is None:
            groups: dict[int, Group] = defaultdict(list)
            for track, group in self._group_of.items():
                groups[id(group)].append(track)
            self._groups = list(groups.values())
        return self._groups

    def confirmed(self, group: Group) -> Group:
        """Return the tracks of a group that are in view, and that are certain to show the same object."""
        visible = [track for track in group if track.bearings and not track.is_lost]
        sure: Group = []
        for pair in combinations(visible, 2):
            adds_a_track = not sure or (pair[0] in sure) != (pair[1] in sure)
            if adds_a_track and self._is_confirmed(*pair):
                sure += [track for track in pair if track not in sure]
        return [track for track in visible if track in sure]

    def _regroup(self) -> None:
        """Group the outdated tracks again, with all that their groups and links connect them to."""
        tracks = self._connected(self._outdated)
        self._outdated.clear()
        self._groups = None
        rank = {track: index for index, track in enumerate(tracks)}
        pairs = [
            (first, second)
            for second in tracks
            for first, score in self._links[second].items()
            if rank[first] < rank[second] and _may_join(first, second, score)
        ]
        pairs.sort(key=lambda pair: self._links[pair[0]][pair[1]], reverse=True)
        # What no evidence parts stays together.
        firsts: dict[int, OpenTrack] = {}
        pairs += [(firsts.setdefault(id(self._group_of[track]), track), track) for track in tracks]

        self._group_of |= {track: [track] for track in tracks}
        forbidden = {track: self._differing[track] for track in tracks}  # by each group's first track
        for first, second in pairs:
            if self._group_of[first] is self._group_of[second]:
                continue
            group, other = sorted((self._group_of[first], self._group_of[second]), key=len, reverse=True)
            if forbidden[group[0]].isdisjoint(other):
                forbidden[group[0]] = forbidden[group[0]] | forbidden[other[0]]  # the first may be the track's own
                group += other
                self._group_of |= dict.fromkeys(other, group)

    def _connected(self, tracks: set[OpenTrack]) -> list[OpenTrack]:
        """Return these tracks and all that groups and links connect them to, in the order of arrival."""
        found: set[OpenTrack] = set()
        new = tracks & self._group_of.keys()
        while new:
            found |= new
            groups = {id(self._group_of[track]) for track in new}
            members = {track for track, group in self._group_of.items() if id(group) in groups}
            new = members.union(*(self._links[track] for track in new)) - found
        return [track for track in self._group_of if track in found]

    def _sole_choice(self, track: OpenTrack) -> Group | None:
        """Return the group that all of a new track's links lead to, if it may join that."""
        linked = self._links[track]
        group = self._group_of[next(iter(linked))]
        is_one_group = all(self._group_of[other] is group and not other.is_dismissed for other in linked)
        is_forbidden = any(self._group_of[other] is group for other in self._differing[track])
        return group if is_one_group and not is_forbidden else None

    def _is_confirmed(self, first: OpenTrack, second: OpenTrack) -> bool:
        """Return whether two tracks agree, and neither could as well match another track of the other's camera.

        Without `tracks` messages there is no path to compare, and the bearings of the alerts have to do.
        """
        score = self._links[first].get(second, -math.inf)
        needed = _CONFIRMED if first.is_streamed and second.is_streamed else _REFUTED
        if score < needed or not _are_simultaneous(first, second):
            return False
        return not any(
            self._links[track].get(rival, -math.inf) > score - _CONFIRMED
            for track, match in ((first, second), (second, first))
            for rival in self._differing[match]
            if not rival.is_lost and _share_camera(rival, match)
        )

    def _restore(self, track: OpenTrack) -> None:
        """Put a track back with its stored incident, and apart from the others, as the evidence for that is gone."""
        for other in self._group_of:
            if other.incident == track.incident:
                self._group_of[track] = self._group_of[other]
                break
        for other in _near_in_time(track, self._group_of):
            if other.incident not in (None, track.incident):
                self._link(track, other, -math.inf)

    def _compare_across_cameras(self, track: OpenTrack) -> None:
        """Compare a track with those of other cameras that are in view or were lost last."""
        others = _near_in_time(track, [o for o in self._group_of if o.bearings and not _share_camera(o, track)])
        lost = sorted((other for other in others if other.is_lost), key=lambda other: _gap_s(track, other))
        others = [other for other in others if not other.is_lost] + lost[:_COMPARED_PREDECESSORS]
        predecessors = []
        for other, score in zip(others, bearing_scores(track.bearings[0], others), strict=True):
            if score == -math.inf or _gap_s(track, other) <= MAX_SKEW_S:
                self._link(track, other, score)
            else:
                predecessors.append((score, other))
        for score, other in sorted(predecessors, key=lambda each: -each[0])[:_KEPT_PREDECESSORS]:
            self._link(track, other, score)

    def _link(self, track: OpenTrack, other: OpenTrack, score: float) -> None:
        """Set a pair's score. Minus infinity says that they differ."""
        do_differ = score == -math.inf
        if do_differ:
            self._unlink(track, other)
            self._differing[track].add(other)
            self._differing[other].add(track)
        else:
            self._links[track][other] = self._links[other][track] = score
            self._differing[track].discard(other)
            self._differing[other].discard(track)
        are_together = self._group_of[track] is self._group_of[other]
        if are_together == do_differ:
            self._outdated.add(track)

    def _unlink(self, track: OpenTrack, other: OpenTrack) -> None:
        self._links[track].pop(other, None)
        self._links[other].pop(track, None)


def _may_join(first: OpenTrack, second: OpenTrack, score: float) -> bool:
    """A weak link must not hide a new drone in a false alarm."""
    needed = _LIKELY if _share_camera(first, second) else _CONFIRMED
    return first.is_dismissed == second.is_dismissed or score >= needed


def _share_camera(first: OpenTrack, second: OpenTrack) -> bool:
    return first.key.node == second.key.node and first.key.camera == second.key.camera


def _gap_s(first: OpenTrack, second: OpenTrack) -> float:
    """Return the time between two tracks. It is negative if they overlap."""
    return max(first.first_s - second.last_seen_s, second.first_s - first.last_seen_s)


def _near_in_time(track: OpenTrack, others: Iterable[OpenTrack]) -> list[OpenTrack]:
    """Return the other tracks that overlap a track in time, or nearly do."""
    since_s = track.first_s - MAX_GAP_S
    until_s = track.last_seen_s + MAX_GAP_S
    return [other for other in others if other.first_s <= until_s and other.last_seen_s >= since_s]


def _are_simultaneous(first: OpenTrack, second: OpenTrack) -> bool:
    return abs(first.bearings[-1].time_s - second.bearings[-1].time_s) <= MAX_SKEW_S
