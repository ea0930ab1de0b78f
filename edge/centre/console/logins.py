"""Keep who is logged in, across restarts."""

import hashlib
import logging
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from drone_edge.centre.console import users
from drone_edge.core.errors import InputError
from drone_edge.files import read_text, replacing

log = logging.getLogger(__name__)

LOGIN_LIFETIME_S = 30 * 24 * 3600
MAX_LOGINS_PER_USER = 100


class _Login(BaseModel):
    name: str
    password_digest: str  # of the password's hash, so that a new password ends the login
    expires_s: float


class _Stored(BaseModel):
    format_version: Literal[1] = 1
    logins: dict[str, _Login]  # by the digest of their token, the oldest first


class Logins:
    """Gives a token for the right password, and tells whose a token is.

    `operator` is quick, and safe on any thread. The other methods block, and must be called one at a time.
    """

    def __init__(self, users_file: Path, store: Path) -> None:
        self._users_file = users_file
        self._store = store
        self._users_text = read_text(users_file)
        self._hashes = users.load_users(users_file)
        self._unknown_hash = users.HASHER.hash(secrets.token_hex())
        self._problem = ""
        self._logins = _read_store(store)
        self._keep(self._logins)

    def operator(self, token: str) -> str | None:
        """Return the name of the user who holds this token, or None."""
        login = self._logins.get(_digest(token))
        return login.name if login and time.time() < login.expires_s else None

    def log_in(self, name: str, password: str) -> str | None:
        """Return a new token, or None. An unknown name takes as long as a wrong password."""
        self.reload_users()
        if not users.is_password(password, self._hashes.get(name, self._unknown_hash)):
            return None
        token = secrets.token_urlsafe()
        login = _Login(name=name, password_digest=_digest(self._hashes[name]), expires_s=time.time() + LOGIN_LIFETIME_S)
        logins = self._logins | {_digest(token): login}
        own = [key for key, other in logins.items() if other.name == name]
        for key in own[:-MAX_LOGINS_PER_USER]:
            del logins[key]
        self._keep(logins)
        return token

    def log_out(self, token: str) -> None:
        """End the login that has this token."""
        ended = _digest(token)
        self._keep({key: login for key, login in self._logins.items() if key != ended})

    def reload_users(self) -> None:
        """Follow a change in the file of users. If it cannot be read, the users stay as they were."""
        try:
            if (text := read_text(self._users_file)) != self._users_text:
                self._hashes = users.load_users(self._users_file, on_problem=log.warning)
                self._users_text = text
                self._keep(self._logins)
            self._problem = ""
        except InputError as error:
            if str(error) != self._problem:
                log.warning("%s; the users stay as they were", error)
            self._problem = str(error)

    def _keep(self, logins: dict[str, _Login]) -> None:
        """Keep and save those of the logins that are still valid."""
        digests = {name: _digest(hashed) for name, hashed in self._hashes.items()}
        self._logins = {
            key: login
            for key, login in logins.items()
            if digests.get(login.name) == login.password_digest and time.time() < login.expires_s
        }
        try:
            self._store.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._store) as partial:
                partial.touch(0o600)
                partial.write_text(_Stored(logins=self._logins).model_dump_json(), "utf-8")
        except OSError as error:
            log.warning("cannot save %s (%s), so a restart will end every login", self._store, error.strerror)
            with suppress(OSError):
                self._store.unlink()  # or a restart would bring back a login that has ended


def _read_store(path: Path) -> dict[str, _Login]:
    try:
        return _Stored.model_validate_json(path.read_bytes()).logins
    except FileNotFoundError:
        return {}
    except (OSError, ValueError):
        log.warning("cannot use %s, so everyone must log in again", path)
        return {}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
