"""Read a latitude and a longitude as people paste them."""

import re

from drone_edge.core.errors import InputError
from drone_edge.core.pose import Position

_NUMBER = r"[-+]?\d+(?:\.\d+)?"
_MARKS = r"[\s,;/()\[\]°º˚'\"\u2018\u2019\u201c\u201d\u2032\u2033\u200b-\u200f\ufeff]"


def read_position(text: str) -> Position:
    """Return the position at altitude 0, or raise `InputError`. Latitude is first, unless letters say otherwise."""
    plain = re.sub("[\u2212\u2013]", "-", text).upper()
    if "." not in plain:
        plain = re.sub(r"(?<=\d),(?=\d)", ".", plain)
    token = rf"{_NUMBER}|[NSEW]"
    tokens = re.findall(token, plain)
    angles = None if re.sub(f"{token}|{_MARKS}", "", plain) else _split(tokens, len(re.findall("[°º˚]", plain)))
    if not angles:
        raise InputError(f"cannot read “{text}”: write a latitude and a longitude, such as 51.4700, -0.4543")
    latitude_deg, longitude_deg = (_degrees(*angle) for angle in angles)
    if abs(latitude_deg) > 90 or abs(longitude_deg) > 180:
        raise InputError(f"“{text}” is not on the Earth: the latitude is first and at most 90, and the longitude 180")
    return Position(latitude_deg=latitude_deg, longitude_deg=longitude_deg, altitude_m=0)


def _split(tokens: list[str], degree_signs: int) -> list[tuple[str, list[str]]] | None:
    """Return the hemisphere's letter and the numbers of the latitude, and then of the longitude."""
    letters = [token for token in tokens if token.isalpha()]
    numbers = [token for token in tokens if not token.isalpha()]
    layout = "".join("L" if token.isalpha() else "n" for token in tokens)
    if layout == "nn" or (layout in ("n" * 4, "n" * 6) and degree_signs == 2):
        half = len(numbers) // 2
        return [("N", numbers[:half]), ("E", numbers[half:])]
    if not re.fullmatch("(n{1,3}L){2}|(Ln{1,3}){2}", layout) or (letters[0] in "NS") == (letters[1] in "NS"):
        return None
    count = layout.strip("L").index("L")
    angles = [(letters[0], numbers[:count]), (letters[1], numbers[count:])]
    return angles if letters[0] in "NS" else angles[::-1]


def _degrees(hemisphere: str, numbers: list[str]) -> float:
    if not all(0 <= float(number) <= 60 for number in numbers[1:]):
        raise InputError("minutes and seconds run from 0 to 60")
    size = sum(abs(float(number)) / 60**index for index, number in enumerate(numbers))
    return -size if hemisphere in "SW" or numbers[0].startswith("-") else size
