"""The console's HTTP interface."""

from pathlib import Path

from aiohttp import web

from drone_edge.centre.console.routes import actions, cameras, history, live, plan
from drone_edge.centre.console.routes.context import Context, errors_to_responses

STATIC = Path(__file__).parent.with_name("static")


def make_app(context: Context) -> web.Application:
    """Return the console's aiohttp application."""
    app = web.Application(middlewares=[errors_to_responses], client_max_size=1 << 16)
    for make_routes in _page_routes, live.routes, history.routes, actions.routes, plan.routes, cameras.routes:
        app.add_routes(make_routes(context))
    context.auth.install(app)
    return app


def _page_routes(context: Context) -> web.RouteTableDef:
    routes = web.RouteTableDef()
    # File by file, since an editable install's files are links that aiohttp's static route would refuse.
    files = {path.name: path for path in STATIC.iterdir()}

    @routes.get("/")
    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(files["login.html" if context.auth.operator(request) is None else "index.html"])

    @routes.get("/static/{name}")
    async def static(request: web.Request) -> web.FileResponse:
        if path := files.get(request.match_info["name"]):
            return web.FileResponse(path)
        raise web.HTTPNotFound

    @routes.get("/api/operator")
    async def operator(request: web.Request) -> web.Response:
        return web.json_response(context.auth.operator(request))

    return routes
