"""Positions as people type and paste them."""

import random

import pytest

from drone_edge.centre.coordinates import parse_lat_lon, parse_metres
from drone_edge.core.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "52.51, -5.25",
        "52.51,-5.25",
        "\ufeff (52.51,\u00a0\u22125.25)\r\n",
        "52.51\t-5.25",
        "52,51; -5,25",
        "52,51 -5,25",
        "52,51, -5,25",
        "+52.51° / -5.25°",
        "52.51° N, 5.25° W",
        "n52.51 w5.25",
        "N 52.51 W 5.25",
        "5.25W 52.51N",
        "52°30'36.0\"N 5°15'00.0\"W",
        "52\u00ba 30\u2032 36\u2033 N, 5\u00ba 15\u2032 W",
        "N 52° 30.6' W 5° 15'",
    ],
)
def test_each_spelling_gives_the_same_position(text):
    assert parse_lat_lon(text) == pytest.approx((52.51, -5.25))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("52,51", "one number or two"),
        ("52,51,5", "more than one way"),
        (" ", "missing"),
        ("52.51", "not a position"),
        ("52.51, 5.25, 30", "not a position"),
        ("-52.51 S, 5.25 E", "not a position"),
        ("52.51 N, 5.25 S", "not a position"),
        ("52°61'N 5°E", "not a position"),
        ("nan, inf", "not a position"),
        ("151.2, -33.8", "not on the Earth"),
    ],
)
def test_a_doubtful_position_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_lat_lon(text)


def test_any_position_is_read_back():
    rng = random.Random(0)
    for _ in range(500):
        position = rng.uniform(-90, 90), rng.uniform(-180, 180)
        numbers = [f"{value:.7f}".replace(".", mark) for mark in [rng.choice(".,")] for value in position]
        assert parse_lat_lon(rng.choice([", ", " ", ";", ","]).join(numbers)) == pytest.approx(position, abs=1e-7)


def test_metres_may_have_a_decimal_comma_and_a_unit():
    assert [parse_metres(text, "altitude") for text in ("12.5", " 12,5 m", "\u22123", "0,125")] == [
        12.5,
        12.5,
        -3,
        0.125,
    ]
    for text, cause in ("1,200", "thousands"), ("40 ft", "number of metres"), ("", "number of metres"):
        with pytest.raises(InputError, match=cause):
            parse_metres(text, "altitude")
