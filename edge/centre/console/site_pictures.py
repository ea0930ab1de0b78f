"""The picture of each site: read an upload, and keep it with its placement."""

import hashlib
import io
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageOps, UnidentifiedImageError

from drone_edge.centre.placement import Placement
from drone_edge.core.errors import InputError
from drone_edge.database import open_database

MAX_BYTES = 30_000_000
MAX_PIXELS = 65_000_000
KEPT_SIDE_PX = 4096
MAX_SITES = 100

_SCHEMA = """
CREATE TABLE pictures (
    site TEXT PRIMARY KEY, id TEXT NOT NULL, placement TEXT NOT NULL, jpeg BLOB NOT NULL
);
"""


class Picture(NamedTuple):
    """An upright JPEG that the console has encoded."""

    jpeg: bytes

    @property
    def id(self) -> str:
        return hashlib.sha256(self.jpeg).hexdigest()[:32]

    @property
    def size(self) -> tuple[int, int]:
        return Image.open(io.BytesIO(self.jpeg)).size


def read_upload(content: bytes) -> Picture:
    """Return a JPEG or PNG upright, within `KEPT_SIDE_PX` and without its metadata, or raise `InputError`."""
    try:
        image = Image.open(io.BytesIO(content), formats=["JPEG", "PNG"])
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        upright = _to_rgb(ImageOps.exif_transpose(image))
    except UnidentifiedImageError:
        raise InputError("the file is not a JPEG or a PNG") from None
    except Image.DecompressionBombError:
        raise InputError(f"the picture is over the limit of {MAX_PIXELS // 1_000_000} million pixels") from None
    except (OSError, ValueError, SyntaxError, struct.error) as error:
        raise InputError(f"the file is damaged ({error})") from None
    upright.thumbnail((KEPT_SIDE_PX, KEPT_SIDE_PX))
    upright.save(output := io.BytesIO(), "JPEG", quality=88)
    return Picture(output.getvalue())


def _to_rgb(image: Image.Image) -> Image.Image:
    """Return the pixels alone. What is transparent becomes white, as paper is."""
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        image = image.point(lambda level: level / 257).convert("L")
    with_alpha = image.convert("RGBA")
    paper = Image.new("RGB", image.size, "white")
    paper.paste(with_alpha, mask=with_alpha)
    return paper


class SitePictures:
    """Keeps one placed picture for each site, in an SQLite file. Any thread may read, and one at a time may write."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.placed: dict[str, dict[str, Any]] = {}  # each site's picture's id and placement, as pages are sent them
        self._load()

    def find(self, picture_id: str) -> Picture | None:
        """Return the stored picture that has this id."""
        with self._transaction() as db:
            row = db.execute("SELECT jpeg FROM pictures WHERE id = ?", (picture_id,)).fetchone()
        return Picture(*row) if row else None

    def save(self, site: str, picture: Picture, placement: Placement) -> None:
        """Give a site a picture, in place of any other."""
        if site not in self.placed and len(self.placed) >= MAX_SITES:
            raise InputError(f"{MAX_SITES} sites have a picture, which is the limit")
        row = site, picture.id, placement.model_dump_json(), picture.jpeg
        with self._transaction() as db:
            db.execute("REPLACE INTO pictures VALUES (?, ?, ?, ?)", row)
        self._load()

    def remove(self, site: str) -> None:
        """Remove a site's picture, or raise `InputError`."""
        if site not in self.placed:
            raise InputError(f"{site} has no picture")
        with self._transaction() as db:
            db.execute("DELETE FROM pictures WHERE site = ?", (site,))
        self._load()

    def _load(self) -> None:
        with self._transaction() as db:
            self.placed = {
                site: Placement.model_validate_json(placement).model_dump() | {"id": picture_id}
                for site, picture_id, placement in db.execute("SELECT site, id, placement FROM pictures")
            }

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(open_database(self._path, [_SCHEMA])) as db, db:
            yield db
