"""Authentication for the console: logins, and checks that a request comes from the console's own page."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict

from drone_edge.broker import is_loopback
from drone_edge.centre.console.logins import LOGIN_LIFETIME_S, Logins

Result = TypeVar("Result")

MAX_FAILURES = 10  # wrong passwords from one address in one window
FAILURE_WINDOW_S = 60.0
MAX_WAITING = 50  # passwords that wait to be checked, from all addresses
RELOAD_EVERY_S = 1.0
COOKIE = "drone-edge-login"

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Auth:
    """Logs operators in and out, and refuses requests from other sites or without a login.

    Without a `users_file`, the console has no logins. They are stored in `folder`.
    """

    def __init__(self, users_file: Path | None, folder: Path) -> None:
        self._logins = Logins(users_file, folder / "logins.json") if users_file else None
        self._worker = ThreadPoolExecutor(1, "logins")  # one, as each hash takes 64 MB
        self._waiting = 0
        self._failures: Counter[str | None] = Counter()
        self._failures_reset_s = time.monotonic()

    def install(self, app: web.Application) -> None:
        """Add the request checks, the security headers and the login routes to an app."""
        app.middlewares.append(self._check_request)
        app.on_response_prepare.append(_add_headers)
        app.router.add_post("/login", self._log_in)
        app.router.add_post("/logout", self._log_out)
        app.cleanup_ctx.append(self._run_worker)

    def operator(self, request: web.Request) -> str | None:
        """Return the name of the logged-in operator, or None. It is empty if the console has no logins."""
        return self._logins.operator(request.cookies.get(COOKIE, "")) if self._logins else ""

    @web.middleware
    async def _check_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # DNS rebinding: another site can point its own name at this address. With logins, it gets no cookie.
        if not self._logins and not is_loopback(request.url.host or ""):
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
        if not self._logins:
            raise web.HTTPNotFound(text="This console has no logins.")
        form = _LoginForm.model_validate_json(await request.read())
        if time.monotonic() - self._failures_reset_s > FAILURE_WINDOW_S:
            self._failures = Counter()
            self._failures_reset_s = time.monotonic()
        failures = self._failures
        if failures[request.remote] >= MAX_FAILURES or self._waiting >= MAX_WAITING:
            raise web.HTTPTooManyRequests(text="Too many tries. Wait a minute.")
        failures[request.remote] += 1  # before the check, or tries sent together would all be checked
        self._waiting += 1
        try:
            token = await self._on_worker(self._logins.log_in, form.name, form.password)
        finally:
            self._waiting -= 1
        if not token:
            raise web.HTTPUnauthorized(text="Wrong name or password.")
        failures[request.remote] -= 1
        response = web.Response(status=204)
        is_secure = request.secure or request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(COOKIE, token, max_age=LOGIN_LIFETIME_S, httponly=True, samesite="Strict", secure=is_secure)
        return response

    async def _log_out(self, request: web.Request) -> web.Response:
        if self._logins:
            await self._on_worker(self._logins.log_out, request.cookies.get(COOKIE, ""))
        response = web.Response(status=204)
        response.del_cookie(COOKIE)
        return response

    async def _run_worker(self, _app: web.Application) -> AsyncIterator[None]:
        following = asyncio.create_task(self._follow_users())
        yield
        following.cancel()
        self._worker.shutdown(cancel_futures=True)

    async def _follow_users(self) -> None:
        while self._logins:
            await asyncio.sleep(RELOAD_EVERY_S)
            await self._on_worker(self._logins.reload_users)

    async def _on_worker(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(self._worker.submit(function, *arguments))


class _LoginForm(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    name: str
    password: str


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SECURITY_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
