"""Fit a camera's orientation and lens to pixels whose directions are known, by weighted least squares.

The fit also has parameters that a `Pose` lacks: the lens's centre, a second term of distortion, and the error in the
camera's position. Each is held by a prior. So what the points leave unknown of them counts in the stated error.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from drone_edge.centre.geodesy import enu_direction
from drone_edge.core.pose import MAX_DISTORTION, MIN_DISTORTION, Pose, Position

CLICK_ERROR_PX = 1.5  # and more in a frame that is wider than a screen
_SCREEN_WIDTH_PX = 1920
_CENTRE_ERROR = 0.02  # of the lens's centre, in half widths of the image
_FIRST_FOCALS = 1 / np.tan(np.radians(np.geomspace(0.5, 160, 80)) / 2)  # in half widths
_NEGLIGIBLE = 1e-6
_MAX_STEPS = 30

# The layout of a vector of parameters.
_TURN = slice(0, 3)
_LOG_FOCAL = 3
_DISTORTION = 4
_SECOND_TERM = 5
_CENTRE = slice(6, 8)
_SHIFT_M = slice(8, 11)
_COUNT = 11


class Observations(NamedTuple):
    """Pixels and what they show, with one row for each. Errors are one standard deviation on each axis."""

    pixels: np.ndarray
    enu_m: np.ndarray  # from the camera
    errors_m: np.ndarray

    def without(self, index: int) -> "Observations":
        """Return all rows but one."""
        return Observations(*(np.delete(column, index, axis=0) for column in self))


@dataclass(frozen=True)
class Fit:
    """The camera that best explains some observations."""

    frame_size: tuple[int, int]
    first_axes: np.ndarray  # the rows are the camera's right, down and forward in ENU, before the fitted turn
    parameters: np.ndarray
    priors: np.ndarray  # standard deviations
    covariance: np.ndarray
    chi_squared: float
    degrees_of_freedom: int

    @property
    def is_consistent(self) -> bool:
        """Whether the observations agree within their errors. Good ones fail once in about 30,000 fits."""
        variance = 2 / (9 * self.degrees_of_freedom)  # Wilson and Hilferty's approximation
        return (self.chi_squared / self.degrees_of_freedom) ** (1 / 3) < 1 - variance + 4 * math.sqrt(variance)

    @property
    def is_distortion_solved(self) -> bool:
        """Whether the observations say much more about the distortion than its prior does."""
        return bool(math.sqrt(self.covariance[_DISTORTION, _DISTORTION]) < self.priors[_DISTORTION] / 3)

    def to_pose(self, camera: Position) -> Pose:
        """Return the pose that is nearest to the fit over the whole frame, with the error of its worst place."""
        grid = np.stack(np.meshgrid(np.linspace(-1, 1, 9), np.linspace(-1, 1, 7)), axis=2).reshape(-1, 2)
        grid[:, 1] *= self.frame_size[1] / self.frame_size[0]

        def directions(parameters: np.ndarray) -> np.ndarray:
            return _directions(grid, self.first_axes, parameters)

        def pad(pose_parameters: np.ndarray) -> np.ndarray:
            return np.concatenate([pose_parameters, np.zeros(_COUNT - _SECOND_TERM)])

        fitted = directions(self.parameters)
        nearest = pad(_minimise(lambda some: (directions(pad(some)) - fitted).ravel(), self.parameters[:_SECOND_TERM]))
        bias = directions(nearest) - fitted
        jacobians = _jacobian(directions, self.parameters)
        covariances = jacobians @ self.covariance @ jacobians.swapaxes(1, 2) + bias[:, :, None] * bias[:, None]
        error_deg = math.degrees(math.sqrt(np.linalg.eigvalsh(covariances).max()))

        right, _, (east, north, up) = _turn(self.first_axes, nearest[_TURN])
        heading_deg = math.degrees(math.atan2(east, north)) % 360
        tilt_deg = math.degrees(math.atan2(up, math.hypot(east, north)))
        level_right = enu_direction(heading_deg + 90, 0)
        level_down = enu_direction(heading_deg, tilt_deg - 90)
        edge_depth = math.exp(nearest[_LOG_FOCAL]) * (1 + nearest[_DISTORTION])
        return Pose(
            **camera.model_dump(include=set(Position.model_fields)),
            heading_deg=round(heading_deg, 4),
            tilt_deg=round(tilt_deg, 4),
            roll_deg=round(math.degrees(math.atan2(right @ level_down, right @ level_right)), 4),
            field_of_view_deg=round(2 * math.degrees(math.atan2(1, edge_depth)), 4),
            distortion=round(nearest[_DISTORTION], 5),
            error_deg=round(min(max(error_deg, 0.001), 45), 3),
        )


def fit_camera(observations: Observations, frame_size: tuple[int, int], camera_error_m: float) -> Fit:
    """Fit three or more observations. No first guess is needed."""
    width, height = frame_size
    points = (observations.pixels - (width / 2, height / 2)) / (width / 2)
    click_error = CLICK_ERROR_PX * max(1, width / _SCREEN_WIDTH_PX) / (width / 2)
    target_errors = observations.errors_m / np.linalg.norm(observations.enu_m, axis=1)
    focal, axes = _search_pinhole(points, _unit(observations.enu_m), np.hypot(target_errors, click_error / 2))
    errors = np.hypot(target_errors, click_error / focal)[:, None]

    start = np.zeros(_COUNT)
    start[_LOG_FOCAL] = math.log(focal)
    priors = np.empty(_COUNT)
    priors[: _LOG_FOCAL + 1] = 10  # these only keep the equations solvable
    # A fisheye's distortion is about a third of the square of half its field of view.
    priors[_DISTORTION] = 0.02 + 0.3 * math.atan(1 / focal) ** 2
    priors[_SECOND_TERM] = 0.3 * priors[_DISTORTION] / (1 + (height / width) ** 2)
    priors[_CENTRE] = _CENTRE_ERROR
    priors[_SHIFT_M] = max(camera_error_m, _NEGLIGIBLE)

    def residuals(parameters: np.ndarray) -> np.ndarray:
        misses = _directions(points, axes, parameters) - _unit(observations.enu_m - parameters[_SHIFT_M])
        return np.concatenate([(misses / errors).ravel(), (parameters - start) / priors])

    best = _minimise(residuals, start)
    chi_squared = float((residuals(best) ** 2).sum())
    degrees_of_freedom = 2 * len(points) - 4
    inverse = np.linalg.pinv(_jacobian(residuals, best))
    covariance = inverse @ inverse.T * max(1, chi_squared / degrees_of_freedom)
    return Fit(frame_size, axes, best, priors, covariance, chi_squared, degrees_of_freedom)


def _search_pinhole(points: np.ndarray, targets: np.ndarray, errors: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the best of many focal lengths, and its camera's axes, which Kabsch's method gives directly."""
    rays = _unit(np.stack(np.broadcast_arrays(*points.T, _FIRST_FOCALS[:, None]), axis=2))
    left, singular, right = np.linalg.svd(rays.swapaxes(1, 2) @ (targets / errors[:, None] ** 2))
    signs = np.ones_like(singular)
    signs[:, 2] = np.sign(np.linalg.det(left @ right))  # a rotation, never a reflection
    best = (singular * signs).sum(axis=1).argmax()
    return _FIRST_FOCALS[best], left[best] * signs[best] @ right[best]


def _directions(points: np.ndarray, first_axes: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Return the ENU unit vectors of points that are given in half widths from the image's centre."""
    points = points - parameters[_CENTRE]
    squares = (points**2).sum(axis=1, keepdims=True)
    divisors = 1 + parameters[_DISTORTION] * squares + parameters[_SECOND_TERM] * squares**2
    rays = np.concatenate([points, math.exp(parameters[_LOG_FOCAL]) * divisors], axis=1)
    return _unit(rays) @ _turn(first_axes, parameters[_TURN])


def _turn(axes: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Rotate axes by Cayley's formula. A short vector's length is the angle in radians."""
    x, y, z = (vector / 2).tolist()
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return axes + 2 / (1 + x * x + y * y + z * z) * (skew + skew @ skew) @ axes


def _minimise(residuals: Callable[[np.ndarray], np.ndarray], parameters: np.ndarray) -> np.ndarray:
    """Minimise a sum of squares by Gauss-Newton steps, each shortened until it helps."""
    parameters = _clip(parameters)
    for _ in range(_MAX_STEPS):
        current = residuals(parameters)
        step = np.linalg.lstsq(_jacobian(residuals, parameters), -current, rcond=None)[0]
        trials = (_clip(parameters + step / 2**halvings) for halvings in range(8))
        wanted = (1 - 1e-4) * (current**2).sum()
        better = next((trial for trial in trials if (residuals(trial) ** 2).sum() < wanted), None)
        if better is None:
            break
        parameters = better
    return parameters


def _clip(parameters: np.ndarray) -> np.ndarray:
    """Return the nearest parameters whose lens a pose can hold."""
    clipped = parameters.copy()
    clipped[_LOG_FOCAL] = min(max(parameters[_LOG_FOCAL], -3), 7)
    clipped[_DISTORTION] = min(max(parameters[_DISTORTION], MIN_DISTORTION), MAX_DISTORTION)
    return clipped


def _jacobian(function: Callable[[np.ndarray], np.ndarray], parameters: np.ndarray) -> np.ndarray:
    value = function(parameters)
    steps = _NEGLIGIBLE * np.eye(len(parameters))
    return np.stack([function(parameters + step) - value for step in steps], axis=-1) / _NEGLIGIBLE


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt((vectors**2).sum(axis=-1, keepdims=True))
