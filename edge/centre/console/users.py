"""Read and write the file of users, which has a line of `name:hash` for each."""

import fcntl
import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from argon2 import PasswordHasher, extract_parameters
from argon2.exceptions import VerificationError

from drone_edge.core.errors import InputError
from drone_edge.files import read_text, replacing

log = logging.getLogger(__name__)

MIN_PASSWORD_LENGTH = 8
MAX_PASSWORD_LENGTH = 1024
HASHER = PasswordHasher()


class _Entry(NamedTuple):
    line_index: int
    secret: str  # a hash, or a password that was typed into the file

    @property
    def is_hashed(self) -> bool:
        return self.secret.startswith("$argon2")


def refuse(problem: str) -> None:
    """Raise `InputError` for a problem in the file."""
    raise InputError(problem)


def load_users(path: Path, on_problem: Callable[[str], None] = refuse) -> dict[str, str]:
    """Return each user's password hash, and replace any plain password in the file with its hash.

    A bad line is given to `on_problem`, and left out.
    """
    lines = read_text(path).splitlines()
    entries = _parse(path, lines, on_problem)
    if not entries:
        on_problem(f"{path} names no user; add one with `drone-edge add-user`")
    if not all(entry.is_hashed for entry in entries.values()):
        try:
            entries = _update(path, {}, on_problem=lambda _: None)
            log.info("the passwords in %s are now hashed", path)
        except OSError as error:
            log.warning("%s keeps its plain passwords, as it cannot be replaced: %s", path, error.strerror)
    return {name: entry.secret if entry.is_hashed else _stable_hash(name, entry) for name, entry in entries.items()}


def set_password(path: Path, name: str, password: str) -> None:
    """Add a user to the file, or change a user's password. The file is made if there is none."""
    if not name or not name.isprintable() or ":" in name or name.startswith("#"):
        raise InputError(f"{name!r} cannot be a name, which has no colon or line break and does not start with #")
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH or not password.isprintable():
        raise InputError(f"a password is one line of {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters")
    try:
        _update(path, {name: password}, refuse)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def is_password(password: str, hashed: str) -> bool:
    """Return whether a password has this hash. It takes a tenth of a second or so."""
    try:
        return HASHER.verify(hashed, password)
    except VerificationError:
        return False


def _parse(path: Path, lines: list[str], on_problem: Callable[[str], None]) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for index, line in enumerate(lines):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        name, _, secret = map(str.strip, line.partition(":"))
        entry = _Entry(index, secret)
        if not name or name in entries or len(secret) < MIN_PASSWORD_LENGTH:
            on_problem(
                f"{path}, line {index + 1}: write name:password, "
                f"with a new name and {MIN_PASSWORD_LENGTH} characters or more"
            )
        elif entry.is_hashed and not _is_valid_hash(secret):
            on_problem(f"{path}, line {index + 1}: the hash is damaged; delete the line, and add the user again")
        else:
            entries[name] = entry
    return entries


def _is_valid_hash(text: str) -> bool:
    try:
        return extract_parameters(text).hash_len >= 16 and text.isascii()
    except ValueError:
        return False


def _stable_hash(name: str, entry: _Entry) -> str:
    """Hash a password of a read-only file. The salt is the same at each start, so that logins outlast a restart."""
    return HASHER.hash(entry.secret, salt=hashlib.sha256(name.encode()).digest()[: HASHER.salt_len])


def _update(path: Path, passwords: dict[str, str], on_problem: Callable[[str], None]) -> dict[str, _Entry]:
    """Write the file again with these passwords, and with every password hashed. Return its entries."""
    path = path.resolve()  # a link stays a link
    with _locked(path.parent), replacing(path) as partial:
        partial.touch(0o600)
        lines = read_text(path).splitlines() if path.exists() else []
        entries = _parse(path, lines, on_problem)
        plain = {name: entry.secret for name, entry in entries.items() if not entry.is_hashed}
        for name, password in (plain | passwords).items():
            index = entries[name].line_index if name in entries else len(lines)
            entries[name] = _Entry(index, HASHER.hash(password))
            lines[index : index + 1] = [f"{name}:{entries[name].secret}"]
        partial.write_text("".join(f"{line}\n" for line in lines), "utf-8")
        if path.exists():
            old = path.stat()
            os.chown(partial, old.st_uid, old.st_gid)
            partial.chmod(old.st_mode & 0o640)  # the console may read it through its group
    return entries


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep other writers out. The lock is on the folder, because the file is replaced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
