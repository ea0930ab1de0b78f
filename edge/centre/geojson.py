"""Read a site's fence and areas from a GeoJSON file."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import shapely
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from shapely.errors import ShapelyError
from shapely.geometry import shape

from drone_edge.centre.areas import Area
from drone_edge.centre.incidents import Severity
from drone_edge.core.errors import InputError, describe
from drone_edge.files import read_text

MAX_BYTES = 10_000_000
MAX_AREAS = 1000
MAX_SPAN_DEG = 1.0


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


class _Properties(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)

    name: str = Field(default="", max_length=64, pattern=r"^\P{Cc}*$")
    severity: Annotated[Severity | None, BeforeValidator(_lower)] = None
    site: str | None = None
    fence: bool = False


def read_areas(path: Path) -> list[Area]:
    """Return the areas of a file, or raise `InputError`. Markers and open lines with no role are left out."""
    try:
        content = json.loads(read_text(path, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path} as GeoJSON: {error}") from None
    features = content.get("features", [content]) if isinstance(content, dict) else None
    if not isinstance(features, list) or not all(isinstance(each, dict) and "geometry" in each for each in features):
        raise InputError(f"{path} must be a GeoJSON FeatureCollection, with a geometry in each feature")
    if len(features) > MAX_AREAS:
        raise InputError(f"{path} has more than the limit of {MAX_AREAS} features")
    areas = []
    for number, feature in enumerate(features, 1):
        try:
            areas += _read_feature(feature)
        except ValueError as error:
            reason = describe(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{path}, feature {number}: {reason}") from None
    if not areas:
        raise InputError(f"{path} has no fence and no area")
    return areas


def _read_feature(feature: dict[str, Any]) -> list[Area]:
    written = feature.get("properties") or {}
    if not isinstance(written, dict):
        raise ValueError("its properties must be an object")
    # Editors give every feature every column, and leave the unused ones empty.
    given = {key.strip().lower(): value for key, value in written.items() if value not in (None, "")}
    properties = _Properties.model_validate(given)
    is_fence = properties.fence or properties.name.lower() == "fence"
    outline = _read_outline(feature["geometry"]) if feature["geometry"] else None
    if outline is None and (is_fence or (properties.severity and feature["geometry"])):
        raise ValueError("it must be a polygon, or a line that ends where it starts")
    if outline is None and not properties.severity:
        return []
    if not (properties.name or is_fence):
        raise ValueError('give it the property "name"; the fence is named "fence"')
    severity = properties.severity or ("alarm" if is_fence else None)
    return [Area(properties.name or "fence", outline, severity, properties.site, is_fence)]


def _read_outline(geometry: Any) -> shapely.Geometry | None:
    """Return what a geometry encloses, in degrees, or None if that is nothing."""
    try:
        drawn = shapely.force_2d(shape(geometry))
    except (ShapelyError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"its geometry cannot be read ({error})") from None
    corners = shapely.get_coordinates(drawn)
    if not (abs(corners) <= (180, 90)).all():
        raise ValueError("coordinates must be longitude and latitude in degrees (WGS 84, EPSG:4326)")
    parts = shapely.get_parts(drawn).tolist()
    parts += shapely.get_parts(shapely.polygonize([part for part in parts if part.geom_type == "LineString"])).tolist()
    if not (polygons := [part for part in parts if part.geom_type == "Polygon" and not part.is_empty]):
        return None
    if np.ptp(corners, axis=0).max() > MAX_SPAN_DEG:
        raise ValueError(f"it is over {MAX_SPAN_DEG:g}° across")
    if broken := [polygon for polygon in polygons if not polygon.is_valid]:
        raise ValueError(f"its outline is not valid ({shapely.is_valid_reason(broken[0])})")
    return shapely.union_all(polygons)
