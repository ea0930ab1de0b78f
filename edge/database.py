"""Open a SQLite file whose format has a version."""

import sqlite3
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from typing import Literal

from drone_edge.core.errors import DroneEdgeError, InputError

_SCHEMA_FORMAT = slice(44, 48)  # of a SQLite file's header
_NEWEST_SCHEMA_FORMAT = 4


def connect(
    path: Path | None,
    migrations: Sequence[str],
    *,
    synchronous: Literal["NORMAL", "FULL"] = "FULL",
    exclusive: bool = False,
) -> sqlite3.Connection:
    """Open a database, and bring it to the newest format. Without a path it lives in memory.

    The first of `migrations` creates format 1, and each of the others leads to the next format.
    Raises `InputError` for a newer version, `sqlite3.OperationalError` if the disk fails or the file is locked, and
    another `sqlite3.DatabaseError` if the file is corrupt or of another kind.
    """
    with ExitStack() as on_failure:
        db = sqlite3.connect(path or ":memory:", timeout=0 if exclusive else 5, check_same_thread=False)
        on_failure.callback(db.close)
        db.execute(f"PRAGMA locking_mode = {'EXCLUSIVE' if exclusive else 'NORMAL'}")
        (found,) = db.execute("PRAGMA user_version").fetchone()
        version = len(migrations)
        if found > version:
            raise InputError(f"{path} has format {found} and this release reads {version}; upgrade")
        columns = _stored_columns(db, path)
        if not (_schema_columns("".join(migrations[:found])) <= columns if found else not columns):
            raise sqlite3.DatabaseError("it is damaged, or is a database of another kind")
        db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = {synchronous};")
        if found < version:
            db.executescript(f"BEGIN; {''.join(migrations[found:])} PRAGMA user_version = {version}; COMMIT;")
        on_failure.pop_all()
    return db


def open_database(path: Path | None, migrations: Sequence[str], *, exclusive: bool = False) -> sqlite3.Connection:
    """Open a database that a command cannot run without. Its commits survive a power cut, and its rows have names."""
    if path:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        db = connect(path, migrations, exclusive=exclusive)
    except sqlite3.DatabaseError as error:
        if isinstance(error, sqlite3.OperationalError) and path and path.is_file():
            raise DroneEdgeError(f"another program is using {path}, or it cannot be written: {error}") from None
        raise InputError(f"cannot open {path}: {error}") from None
    db.row_factory = sqlite3.Row
    return db


def _stored_columns(db: sqlite3.Connection, path: Path | None) -> set[tuple[str, str]]:
    try:
        return _columns(db)
    except sqlite3.OperationalError:
        # SQLite reports this one kind of corruption with the same class as a failing disk.
        if path and _schema_format(path) > _NEWEST_SCHEMA_FORMAT:
            raise sqlite3.DatabaseError("its header is damaged") from None
        raise


def _schema_format(path: Path) -> int:
    with path.open("rb") as file:
        return int.from_bytes(file.read(_SCHEMA_FORMAT.stop)[_SCHEMA_FORMAT], "big")


@cache  # the console opens its history for each request
def _schema_columns(schema: str) -> set[tuple[str, str]]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(schema)
        return _columns(db)


def _columns(db: sqlite3.Connection) -> set[tuple[str, str]]:
    """Return the table and the name of every column."""
    query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    return set(db.execute(query))
