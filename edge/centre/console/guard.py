"""Who may use the console: its own pages only, and beyond loopback only after a login."""

import hmac
import secrets
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict

from drone_edge.broker import is_loopback
from drone_edge.core.errors import InputError
from drone_edge.files import read_text, replacing

MIN_PASSWORD = 8
LOGIN_S = 30 * 24 * 3600
MAX_FAILURES, FAILURES_S = 10, 60.0  # wrong passwords from one address, and for how long they count
COOKIE = "drone-edge-login"

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def read_users(path: Path) -> dict[str, str]:
    users = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            name, _, password = map(str.strip, line.partition(":"))
            if not name or name in users or len(password) < MIN_PASSWORD:
                raise InputError(
                    f"{path}, line {number}: write name:password, with a new name and {MIN_PASSWORD} characters or more"
                )
            users[name] = password
    if not users:
        raise InputError(f"{path} names no user; write a line of name:password for each")
    return users


class Guard:
    """A login is a signed cookie, so that it outlives a restart, and ends when the password changes."""

    def __init__(self, users: dict[str, str], key_file: Path) -> None:
        self._users = users
        if not key_file.exists():
            with replacing(key_file) as partial:
                partial.touch(0o600)
                partial.write_bytes(secrets.token_bytes(32))
        self._key = key_file.read_bytes()
        self._failures: Counter[str | None] = Counter()
        self._failures_s = time.monotonic()

    def install(self, app: web.Application) -> None:
        app.middlewares.append(self._check)
        app.on_response_prepare.append(_add_headers)
        app.router.add_post("/login", self._log_in)
        app.router.add_post("/logout", self._log_out)

    def operator(self, request: web.Request) -> str | None:
        """Who is asking: empty where there are no logins, and None for a stranger."""
        if not self._users:
            return ""
        cookie = request.cookies.get(COOKIE, "")
        with suppress(KeyError, ValueError):
            name, until_s, _ = cookie.split(":")
            if _same(cookie, self._cookie(unquote(name), int(until_s))) and time.time() < int(until_s):
                return unquote(name)
        return None

    @web.middleware
    async def _check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # Another site can point its own name at this address. With logins it gains nothing, as it gets no cookie.
        if not self._users and not is_loopback(request.url.host or ""):
            raise web.HTTPForbidden(text="without a login, the console answers only as localhost")
        origin = request.headers.get("Origin", f"//{request.host}").partition("//")[2]
        is_foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if origin != request.host or (is_foreign and request.path != "/"):
            raise web.HTTPForbidden(text="another site's page may not use the console")
        if request.method == "POST" and request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="send JSON")
        is_public = request.path in ("/", "/login") or request.path.startswith("/static/")
        if not is_public and self.operator(request) is None:
            raise web.HTTPUnauthorized(text="log in first")
        return await handler(request)

    async def _log_in(self, request: web.Request) -> web.Response:
        login = _Login.model_validate_json(await request.read())
        if time.monotonic() - self._failures_s > FAILURES_S:
            self._failures, self._failures_s = Counter(), time.monotonic()
        if self._failures[request.remote] >= MAX_FAILURES:
            raise web.HTTPTooManyRequests(text="Too many tries. Wait a minute.")
        if not _same(login.password, self._users.get(login.name, secrets.token_hex())):
            self._failures[request.remote] += 1
            raise web.HTTPUnauthorized(text="Wrong name or password.")
        response, cookie = web.Response(status=204), self._cookie(login.name, int(time.time()) + LOGIN_S)
        is_secure = request.secure or request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(COOKIE, cookie, max_age=LOGIN_S, httponly=True, samesite="Strict", secure=is_secure)
        return response

    async def _log_out(self, _request: web.Request) -> web.Response:
        response = web.Response(status=204)
        response.del_cookie(COOKIE)
        return response

    def _cookie(self, name: str, until_s: int) -> str:
        claim = f"{quote(name, safe='')}:{until_s}"
        return f"{claim}:{hmac.digest(self._key, f'{claim}:{self._users[name]}'.encode(), 'sha256').hex()}"


class _Login(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    name: str
    password: str


def _same(first: str, second: str) -> bool:
    return hmac.compare_digest(first.encode(), second.encode())


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
