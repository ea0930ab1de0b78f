"""Authentication for the console: logins, and checks that a request comes from the console's own page."""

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

MIN_PASSWORD_LENGTH = 8
LOGIN_LIFETIME_S = 30 * 24 * 3600
MAX_FAILURES = 10  # wrong passwords from one address in one window
FAILURE_WINDOW_S = 60.0
COOKIE = "drone-edge-login"

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def read_users(path: Path) -> dict[str, str]:
    """Return each user's password, from a file of `name:password` lines."""
    users = {}
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            name, _, password = map(str.strip, line.partition(":"))
            if not name or name in users or len(password) < MIN_PASSWORD_LENGTH:
                raise InputError(
                    f"{path}, line {line_number}: write name:password, "
                    f"with a new name and {MIN_PASSWORD_LENGTH} characters or more"
                )
            users[name] = password
    if not users:
        raise InputError(f"{path} names no user; write a line of name:password for each")
    return users


class Auth:
    """Logs operators in and out, and refuses requests from other sites or without a login.

    A login is a signed cookie, so it lasts through a restart, and it ends when the password changes.
    """

    def __init__(self, users: dict[str, str], key_file: Path) -> None:
        self._users = users
        if not key_file.exists():
            with replacing(key_file) as partial:
                partial.touch(0o600)
                partial.write_bytes(secrets.token_bytes(32))
        self._key = key_file.read_bytes()
        self._failures: Counter[str | None] = Counter()
        self._failures_reset_s = time.monotonic()

    def install(self, app: web.Application) -> None:
        """Add the request checks, the security headers and the login routes to an app."""
        app.middlewares.append(self._check_request)
        app.on_response_prepare.append(_add_headers)
        app.router.add_post("/login", self._log_in)
        app.router.add_post("/logout", self._log_out)

    def operator(self, request: web.Request) -> str | None:
        """Return the name of the logged-in operator, or None. It is empty if the console has no logins."""
        if not self._users:
            return ""
        cookie = request.cookies.get(COOKIE, "")
        with suppress(KeyError, ValueError):
            quoted_name, expiry, _ = cookie.split(":")
            name = unquote(quoted_name)
            expires_s = int(expiry)
            if _constant_time_equal(cookie, self._signed_cookie(name, expires_s)) and time.time() < expires_s:
                return name
        return None

    @web.middleware
    async def _check_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # DNS rebinding: another site can point its own name at this address. With logins, it gets no cookie.
        if not self._users and not is_loopback(request.url.host or ""):
            raise web.HTTPForbidden(text="without a login, the console answers only as localhost")
        origin = request.headers.get("Origin", f"//{request.host}").partition("//")[2]
        is_cross_origin = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if origin != request.host or (is_cross_origin and request.path != "/"):
            raise web.HTTPForbidden(text="another site's page may not use the console")
        if request.method == "POST" and request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="send JSON")
        is_public = request.path in ("/", "/login") or request.path.startswith("/static/")
        if not is_public and self.operator(request) is None:
            raise web.HTTPUnauthorized(text="log in first")
        return await handler(request)

    async def _log_in(self, request: web.Request) -> web.Response:
        login = _Login.model_validate_json(await request.read())
        if time.monotonic() - self._failures_reset_s > FAILURE_WINDOW_S:
            self._failures = Counter()
            self._failures_reset_s = time.monotonic()
        if self._failures[request.remote] >= MAX_FAILURES:
            raise web.HTTPTooManyRequests(text="Too many tries. Wait a minute.")
        if not _constant_time_equal(login.password, self._users.get(login.name, secrets.token_hex())):
            self._failures[request.remote] += 1
            raise web.HTTPUnauthorized(text="Wrong name or password.")
        response = web.Response(status=204)
        cookie = self._signed_cookie(login.name, int(time.time()) + LOGIN_LIFETIME_S)
        is_secure = request.secure or request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(
            COOKIE, cookie, max_age=LOGIN_LIFETIME_S, httponly=True, samesite="Strict", secure=is_secure
        )
        return response

    async def _log_out(self, _request: web.Request) -> web.Response:
        response = web.Response(status=204)
        response.del_cookie(COOKIE)
        return response

    def _signed_cookie(self, name: str, expires_s: int) -> str:
        claim = f"{quote(name, safe='')}:{expires_s}"
        signature = hmac.digest(self._key, f"{claim}:{self._users[name]}".encode(), "sha256")
        return f"{claim}:{signature.hex()}"


class _Login(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    name: str
    password: str


def _constant_time_equal(first: str, second: str) -> bool:
    return hmac.compare_digest(first.encode(), second.encode())


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SECURITY_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
