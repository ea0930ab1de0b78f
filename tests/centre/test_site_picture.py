"""Reading, placing and keeping a site's picture."""

import io
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import ExifTags, Image

from drone_edge.centre import geodesy
from drone_edge.centre.console.site_pictures import SitePictures, read_upload
from drone_edge.centre.coordinates import read_position
from drone_edge.centre.placement import ControlPoint, place
from drone_edge.core.errors import InputError
from drone_edge.core.pose import Position
from tests.support.centre import FIELD


def saved(image, kind="PNG", **options):
    image.save(output := io.BytesIO(), kind, **options)
    return output.getvalue()


def points(first="51.47, -0.45", second="51.471, -0.45", y=0.1):
    return ControlPoint(x=0.5, y=0.9, position=first), ControlPoint(x=0.5, y=y, position=second)


@pytest.mark.parametrize(
    "text",
    [
        "51.47, -0.45",
        "\ufeff (51.47\t\u22120.45)\u00a0\r\n",
        "51,47; -0,45",
        "51,47, -0,45",
        "51.47° N, 0.45° W",
        "0.45w 51.47n",
        "51°28'12.0\"N 0°27'00.0\"W",
        "51° 28\u2032 12\u2033, -0° 27\u2032 0\u2033",
        "N 51 28.2 W 000 27",
    ],
)
def test_a_position_is_read_as_people_paste_it(text):
    position = read_position(text)
    assert (position.latitude_deg, position.longitude_deg) == pytest.approx((51.47, -0.45))


@pytest.mark.parametrize("text", ["", "51.47", "51,47", "1 2 3 4", "51N 2S", "91, 0", "51 61 N 0 W", "1.2.3 4", "1e2"])
def test_what_is_no_position_is_refused(text):
    with pytest.raises(InputError):
        read_position(text)


@pytest.mark.parametrize("seed", range(20))
def test_two_points_give_back_a_pictures_scale_rotation_and_corners(seed):
    random = np.random.default_rng(seed)
    origin = Position(latitude_deg=random.uniform(-70, 70), longitude_deg=random.choice([179.999, -3]), altitude_m=0)
    scale, azimuth_deg = random.uniform(0.1, 0.5), random.uniform(1, 359)
    right, down = (scale * geodesy.enu_direction(azimuth_deg + turn, 0) for turn in (90, 180))

    def point(x, y):
        position = geodesy.enu_to_geodetic(origin, 2000 * x * right + 1000 * y * down)
        return ControlPoint(x=x, y=y, position=f"{position.latitude_deg:.9f} {position.longitude_deg:.9f}")

    placement = place((2000, 1000), (point(0.2, random.random()), point(0.9, random.random())), [origin])
    assert placement.metres_per_px == pytest.approx(scale, rel=1e-3)
    assert placement.top_azimuth_deg == pytest.approx(azimuth_deg, abs=0.05)
    for (longitude, latitude), expected_m in zip(placement.corners, [0, 2000 * right, 1000 * down], strict=True):
        corner = Position(latitude_deg=latitude, longitude_deg=(longitude + 180) % 360 - 180, altitude_m=0)
        assert np.linalg.norm(geodesy.geodetic_to_enu(origin, corner) - expected_m) < 0.5


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (points(y=0.89), "too close in the picture"),
        (points(second="51.47, -0.45"), "0.0 m apart"),
        (points(second="51.47, 0.45"), "km across"),
        (points("-0.45, 51.47", "-0.45, 51.471"), "latitude is first"),
    ],
)
def test_points_that_cannot_place_it_are_refused_with_the_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        place((800, 600), given, [FIELD])


def test_an_upload_is_turned_upright_and_shrunk_and_loses_its_metadata():
    image = Image.new("L", (5000, 100))
    image.paste(255, (0, 0, 2500, 100))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture = read_upload(saved(image, "JPEG", exif=exif, comment="private"))
    kept = Image.open(io.BytesIO(picture.jpeg))
    assert (picture.size, kept.getpixel((40, 100)), kept.getpixel((40, 4000))) == ((82, 4096), (255,) * 3, (0,) * 3)
    assert not kept.getexif() and b"private" not in picture.jpeg


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "level"),
    [("RGBA", 0, "PNG", 255), ("I;16", 25700, "PNG", 100), ("1", 1, "PNG", 255), ("CMYK", (0, 0, 0, 155), "JPEG", 100)],
)
def test_each_kind_of_pixel_keeps_its_look(mode, colour, kind, level):
    picture = read_upload(saved(Image.new(mode, (16, 16), colour), kind))
    assert Image.open(io.BytesIO(picture.jpeg)).getpixel((8, 8)) == pytest.approx((level,) * 3, abs=2)


def test_a_bad_upload_is_refused_with_the_cause():
    for content, cause in [
        (b'<svg xmlns="http://www.w3.org/2000/svg"/>', "not a JPEG or a PNG"),
        (b"", "not a JPEG or a PNG"),
        (saved(Image.effect_noise((200, 200), 50), "JPEG")[:2000], "damaged"),
        (saved(Image.new("1", (8200, 8200))), "65 million pixels"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_upload(content)


def test_each_site_keeps_its_own_picture_and_a_later_format_is_left_alone(tmp_path):
    store = SitePictures(path := tmp_path / "pictures.sqlite")
    red, blue = (read_upload(saved(Image.new("RGB", (80, 60), colour))) for colour in ("red", "blue"))
    for site, picture in ("a", red), ("b", red), ("c", red), ("a", blue):
        store.save(site, picture, place(picture.size, points(), []))
    store.remove("b")
    reopened = SitePictures(path)
    assert reopened.placed == store.placed
    assert {site: reopened.find(placed["id"]) for site, placed in reopened.placed.items()} == {"a": blue, "c": red}
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="has format 2"):
        SitePictures(path)
