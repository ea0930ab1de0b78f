import json

import pytest

from drone_edge.centre import geodesy
from drone_edge.centre.areas import areas_of, severity_of
from drone_edge.centre.geojson import read_areas
from drone_edge.centre.triangulation import Fix
from drone_edge.centre.wording import place_text
from drone_edge.core.errors import InputError
from tests.support.centre import FIELD, plan, square

FENCE = square("fence", (0, 0), 200)
ROAD_ZONE = {"type": "Feature", "properties": {"name": "Road", "severity": "note"}, "geometry": None}
CORNERS = FENCE["geometry"]["coordinates"][0]


def fix_at(east_m, north_m, error_m=5.0, speed_m_s=None, course_deg=None):
    position = geodesy.enu_to_geodetic(FIELD, (east_m, north_m, 30))
    return Fix((), 0, *position.model_dump().values(), 30, error_m, error_m, 0, 5, speed_m_s, course_deg)


def changed(feature, **geometry):
    return feature | {"geometry": feature["geometry"] | geometry}


@pytest.fixture
def areas(tmp_path):
    inner = square("yard", (0, 100), 30), square("Model Club", (100, -100), 50, severity="note")
    return plan(
        tmp_path / "plan.geojson", FENCE, *inner, ROAD_ZONE, square("pier", (0, 900), 50, severity="note", site="b")
    )


@pytest.mark.parametrize(
    ("fix", "zones", "severity"),
    [
        (fix_at(0, 100), [[]], "alarm"),
        (fix_at(100, -100), [[]], "note"),
        (fix_at(100, -100, error_m=80), [[]], "alarm"),
        (fix_at(0, 220), [[]], "warning"),
        (fix_at(0, 220, error_m=30), [[]], "alarm"),
        (fix_at(0, 900), [[]], "warning"),
        (fix_at(0, 9000), [[]], "alarm"),
        (fix_at(0, 0), [["road"]], "alarm"),
        (None, [[]], None),
        (None, [["road"]], "note"),
        (None, [["road"], ["sky"]], None),
        (None, [["road", "fence"]], "alarm"),
    ],
)
def test_the_severity_of_a_place(areas, fix, zones, severity):
    assert severity_of(areas_of("a", areas), fix, zones) == severity


def test_without_a_plan_no_place_has_a_severity():
    assert severity_of([], fix_at(0, 0), [["road"]]) is None


@pytest.mark.parametrize(
    ("fix", "text"),
    [
        (fix_at(200, 201, 5, 12, 243), "280 m north-east of west-pole, heading for the yard at 12 m/s"),
        (fix_at(-300, 0, 5, 8, 90), "300 m west of west-pole, heading for the fence at 8 m/s"),
        (fix_at(0, -50, 5, 8, 270), "50 m south of west-pole, inside the fence, heading west at 8 m/s"),
        (fix_at(100, -100, 5, 0.4, 10), "140 m south-east of west-pole, over Model Club, hovering"),
        (fix_at(1, 1), "above west-pole, inside the fence"),
    ],
)
def test_a_place_in_words(areas, fix, text):
    landmarks = {"west-pole": FIELD, "far": geodesy.enu_to_geodetic(FIELD, (5000, 0, 0))}
    assert place_text(fix, landmarks, areas) == text


@pytest.mark.parametrize(
    "content",
    [
        FENCE,
        FENCE | {"properties": {"Name": " Fence ", "severity": None, "site": "", "stroke": "#555"}},
        FENCE | {"properties": {"name": "Outer wall", "fence": True}},
        changed(FENCE, type="LineString", coordinates=CORNERS),
        changed(FENCE, type="MultiPolygon", coordinates=[[[[*corner, 12] for corner in CORNERS[::-1]]]]),
        {"features": [FENCE, {"properties": {"name": "gate"}, "geometry": {"type": "Point", "coordinates": [0, 51]}}]},
    ],
)
def test_a_fence_as_editors_save_it(tmp_path, content):
    (path := tmp_path / "plan.json").write_text(json.dumps(content, indent=1), "utf-8-sig", newline="\r\n")
    (fence,) = read_areas(path)
    assert (fence.is_fence, fence.severity, round(fence.size_m2, -2)) == (True, "alarm", 160_000)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([], "FeatureCollection"),
        ({"features": []}, "no fence and no area"),
        (FENCE | {"properties": None}, '"name"'),
        (FENCE | {"properties": {"name": "yard", "severity": "high"}}, "severity"),
        (changed(FENCE, type="LineString", coordinates=CORNERS[:-1]), "ends where it starts"),
        (changed(FENCE, coordinates=[[[500_000 + x, 5_700_000 + y] for x, y in CORNERS]]), "WGS 84"),
        (changed(FENCE, coordinates=[[CORNERS[index] for index in (0, 2, 1, 3, 0)]]), "Self-intersection"),
        (changed(FENCE, coordinates="north"), "geometry cannot be read"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(tmp_path, content, cause):
    (path := tmp_path / "plan.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=cause):
        read_areas(path)
