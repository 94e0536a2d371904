"""Assembles the API. Only the health check and the dashboard's files need no token."""

from importlib.metadata import version
from mimetypes import guess_type
from typing import Any

from fastapi import FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from netfold.errors import InputError
from netfold_controller.api import forecasts, jobs, memory, metrics, overview, tenants
from netfold_controller.api.auth import (
    PAGE_FILES,
    AuthMiddleware,
    IdentityMiddleware,
    OperatorOrTenant,
    Role,
)
from netfold_controller.api.connections import ConnectionTable
from netfold_controller.api.limits import LimitsMiddleware
from netfold_controller.controller import Controller
from netfold_controller.jobs.tenants import NotFoundError
from netfold_controller.store import StoreError

# JSON can hold half of a surrogate pair, and encoding that raises UnicodeError.
_STATUSES = {InputError: 400, UnicodeError: 400, NotFoundError: 404, StoreError: 507}


def create_app(
    controller: Controller, connections: ConnectionTable, url: str, tokens: dict[Role, str]
) -> FastAPI:
    """Returns the application. `tokens` has the operator's, and the monitor's for /metrics.

    An error is answered as `{"detail": ...}`, with the status that its class has in `_STATUSES`.
    """
    app = FastAPI(
        title="netfold",
        version=version("netfold"),
        docs_url=None,  # Those pages load scripts from other sites.
        redoc_url=None,
        openapi_url=None,
        redirect_slashes=False,
    )
    app.state.controller, app.state.url = controller, url
    # A request meets these from the last to the first, so that even a refusal waits for its turn.
    app.add_middleware(AuthMiddleware)
    app.add_middleware(LimitsMiddleware, connections=connections)
    app.add_middleware(IdentityMiddleware, controller=controller, tokens=tokens)
    bearer = [Security(HTTPBearer())]  # This only documents the middleware's check in OpenAPI.
    for module in (memory, jobs, forecasts, tenants, overview, metrics):
        app.include_router(module.router, dependencies=bearer)

    @app.get("/health")
    async def health() -> dict[str, bool]:
        """`ready` is true once every switch has been set up, and `healthy` while nothing fails."""
        ready = controller.ready.is_set()
        return {"ready": ready, "healthy": ready and not controller.problems}

    @app.get("/openapi.json", dependencies=bearer)
    async def openapi(_: OperatorOrTenant) -> dict[str, Any]:
        return app.openapi()

    for path in PAGE_FILES:
        app.get(path, include_in_schema=False)(_page_file)
    for error, status in _STATUSES.items():
        app.add_exception_handler(error, _ErrorHandler(status))
    app.exception_handler(RequestValidationError)(_report_invalid_body)
    app.openapi()  # It takes a while, and is kept.
    return app


async def _page_file(request: Request) -> Response:
    file = PAGE_FILES[request.scope["path"]]
    return Response(file.read_bytes(), media_type=guess_type(file.name)[0])


class _ErrorHandler:
    def __init__(self, status: int) -> None:
        self._status = status

    async def __call__(self, request: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, self._status)


async def _report_invalid_body(request: Request, error: RequestValidationError) -> JSONResponse:
    errors = error.errors()[:20]
    # Of the members of a union, the one that got furthest is the one that was meant.
    related = (other for other in errors if other["loc"][:2] == errors[0]["loc"][:2])
    first = max(related, key=lambda other: len(other["loc"]))
    place = [step for step in first["loc"] if "[" not in str(step)]
    if first["type"] == "unknown_key":
        place.append(first["ctx"]["key"])
    detail = f"{'.'.join(map(str, place))[:200]}: {first['msg'].removeprefix('Value error, ')}"
    return JSONResponse({"detail": detail[:1000].encode(errors="replace").decode()}, 422)
