"""The average of a camera's pictures, and how a new picture compares with its landmarks."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from drone_edge.camera.sight.picture import (
    GRID,
    TILE_PX,
    TILES,
    Picture,
    centred_tiles,
    energy,
    joined_tiles,
    product,
    ranked,
)

FLAT_DETAIL = 0.012  # a tile with less is flat
_MIN_DETAIL = 0.015  # of a landmark. A cloud has less for a good while before it has dissolved
MIN_LANDMARKS = 10  # fewer tiles may be one aircraft
SWAY = 0.02  # the part of the width by which a view may shift and still be in place
_MIN_STEADINESS = 0.5  # the part of a tile's edges that must stay the same, for it to be a landmark
_STRONG_TILES = 24  # more than a caption fills
_MIN_RELATIVE_DETAIL = 0.25  # of the weakest of those
_MIN_SHARPNESS = 0.02
_MIN_TEXTURE = 0.015
_MIN_CORRELATION = 0.45
_WELL_MATCHED = 0.7  # of the landmarks; with fewer, a shift is searched for
_LOST_FRACTION = 0.6  # the rest may be a caption, which no bag or fog hides

_SHIFTS = np.meshgrid(*(np.fft.fftfreq(side, 1 / side).round().astype(int) for side in GRID), indexing="ij")


class Comparison(NamedTuple):
    """How a picture compares with a reference's landmarks. The first two are 1 if nothing has changed."""

    contrast: float
    sharpness: float
    matched: float  # the fraction of the landmarks that are in place
    shift_lead: float  # how much larger the fraction is that is found elsewhere
    has_other_detail: bool  # whether the picture shows about as much, even if of something else


def _zeros(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return np.zeros(shape, dtype)


@dataclass
class Reference:
    """Averages pictures over `memory_s`. A landmark is a tile whose edges stay, unlike those of cloud or traffic."""

    memory_s: float
    age_s: float = 0.0
    size: tuple[int, ...] = (0, 0)
    levels: np.ndarray = field(default_factory=lambda: _zeros(*TILES))
    colours: np.ndarray = field(default_factory=lambda: _zeros(2, *TILES))
    edges: np.ndarray = field(default_factory=lambda: _zeros(*TILES, TILE_PX**2, dtype=np.complex64))
    edge_energy: np.ndarray = field(default_factory=lambda: _zeros(*TILES))
    detail: np.ndarray = field(default_factory=lambda: _zeros(*TILES))
    sharpness: np.ndarray = field(default_factory=lambda: _zeros(*TILES))
    overall: np.ndarray = field(default_factory=lambda: _zeros(2))

    def learn(self, picture: Picture, seconds: float) -> None:
        """Add a picture that stands for this many seconds."""
        self.age_s += seconds
        weight = np.float32(min(seconds / min(self.age_s, self.memory_s), 1))
        if tuple(self.size) != picture.size:
            self.size = picture.size
            self.sharpness = picture.sharpness.astype(np.float32)
            self.overall[1] = picture.overall[1]
        for name in ("levels", "colours", "edges", "edge_energy", "detail", "sharpness", "overall"):
            mean = getattr(self, name)
            mean += weight * (getattr(picture, name) - mean)

    def compare_overall(self, picture: Picture) -> tuple[float, float]:
        """Return the contrast and the texture that a picture has kept, wherever its detail is, as in moving cloud."""
        detail, texture = picture.overall.tolist()
        usual_detail, usual_texture = self.overall.tolist()
        contrast = detail / usual_detail if usual_detail > _MIN_DETAIL else 1.0
        knows_texture = usual_texture > _MIN_TEXTURE and tuple(self.size) == picture.size
        return contrast, texture / usual_texture if knows_texture else 1.0

    def compare(self, picture: Picture) -> Comparison | None:
        """Return how a picture compares, or None if there are too few landmarks, as under an open sky."""
        steady_energy = energy(self.edges)
        is_landmark = self._landmarks(steady_energy)
        if (count := int(np.count_nonzero(is_landmark))) < MIN_LANDMARKS:
            return None

        def matched_fraction(edges: np.ndarray) -> float:
            is_matched = product(edges, self.edges) > _MIN_CORRELATION * np.sqrt(energy(edges) * steady_energy)
            return int(np.count_nonzero(is_matched & is_landmark)) / count

        matched = matched_fraction(picture.edges)
        shift_lead = 0.0
        detail = picture.detail
        if matched < _WELL_MATCHED:
            plane = joined_tiles(_evened(picture.edges))
            scores = self._shift_scores(plane, is_landmark)
            is_sway = _is_sway(*picture.size)
            in_place, elsewhere = (
                matched_fraction(_shifted(plane, np.where(is_allowed, scores, -np.inf)))
                for is_allowed in (is_sway, ~is_sway)
            )
            matched = max(matched, in_place)
            shift_lead = elsewhere - matched
        is_sharp = is_landmark & (self.sharpness > _MIN_SHARPNESS)
        can_compare_sharpness = np.count_nonzero(is_sharp) >= MIN_LANDMARKS and tuple(self.size) == picture.size
        usual = np.sort(self.detail[is_landmark])
        strongest = np.sort(detail, axis=None)[-len(usual) :]
        return Comparison(
            contrast=_kept(detail[is_landmark] / self.detail[is_landmark]),
            sharpness=_kept(picture.sharpness[is_sharp] / self.sharpness[is_sharp]) if can_compare_sharpness else 1.0,
            matched=matched,
            shift_lead=shift_lead,
            has_other_detail=_kept(strongest / usual) > 0.5,
        )

    def _landmarks(self, steady_energy: np.ndarray) -> np.ndarray:
        """Return whether each tile is a landmark. `steady_energy` is that of the mean edges."""
        is_landmark = (steady_energy > _MIN_STEADINESS * self.edge_energy) & (self.detail > _MIN_DETAIL)
        # A sensor's own pattern is steady too, but faint, and it does not move with the camera.
        return is_landmark & (self.detail > _MIN_RELATIVE_DETAIL * ranked(self.detail * is_landmark, -_STRONG_TILES))

    def _shift_scores(self, plane: np.ndarray, is_landmark: np.ndarray) -> np.ndarray:
        """Return the correlation with the landmarks at each shift."""
        landmarks = joined_tiles(_evened(self.edges) * is_landmark[..., None])
        return np.fft.ifft2(np.fft.fft2(plane) * np.fft.fft2(landmarks).conj()).real


def _is_sway(width: int, height: int) -> np.ndarray:
    """Return whether each shift of the thumbnail is within `SWAY`, for an image of this size."""
    return np.hypot(_SHIFTS[0] / GRID[0] * height / width, _SHIFTS[1] / GRID[1]) <= SWAY


def _evened(edges: np.ndarray) -> np.ndarray:
    """Give every tile that has detail about the same weight, so that a caption cannot outvote the scene."""
    return edges / (np.sqrt(energy(edges)) + np.float32(FLAT_DETAIL))[..., None]


def _shifted(plane: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the tiles of a plane, after undoing the shift that has the best score."""
    best = scores.argmax()
    return centred_tiles(np.roll(plane, [-int(shifts.flat[best]) for shifts in _SHIFTS], (0, 1)))


def _kept(ratios: np.ndarray) -> float:
    """Return the ratio that `_LOST_FRACTION` of the tiles do not exceed."""
    return ranked(ratios, math.floor(_LOST_FRACTION * (len(ratios) - 1)))
