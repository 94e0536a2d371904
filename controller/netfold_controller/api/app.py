"""The routes. Each but the health check needs the token."""

import hmac
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Path, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send

from netfold.errors import InputError
from netfold_controller.api.status import status
from netfold_controller.controller import Controller
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.memory.reports import Beat
from netfold_controller.store import StoreError

MOST_REQUEST_BYTES = 2**20
_GroupId = Annotated[str, Path(pattern="^[0-9a-zA-Z_-]{1,64}$")]
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class _SizeLimit:
    """Refuses a request by its headers, before any of its body is read."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope.get("headers", ()))
        too_long = int(headers.get(b"content-length", 0)) > MOST_REQUEST_BYTES
        if too_long or b"transfer-encoding" in headers:
            detail = f"a request states its length, which is at most {MOST_REQUEST_BYTES} bytes"
            await JSONResponse({"detail": detail}, 413)(scope, receive, send)
        else:
            await self._app(scope, receive, send)


def create_app(controller: Controller, url: str, token: str) -> FastAPI:
    async def require_token(given: _Bearer) -> None:
        if not given or not hmac.compare_digest(given.credentials.encode(), token.encode()):
            detail = "the token is missing or wrong; set NETFOLD_TOKEN"
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    app = FastAPI(title="netfold", docs_url=None, redoc_url=None, openapi_url=None)
    app.add_middleware(_SizeLimit)
    guarded = APIRouter(prefix="/v1", dependencies=[Depends(require_token)])

    @app.get("/health")
    async def health() -> dict[str, bool]:
        return {"ready": controller.ready.is_set()}

    @guarded.put("/groups/{group_id}")
    async def heartbeat(group_id: _GroupId, beat: Beat) -> JSONResponse:
        return JSONResponse(await controller.heartbeat(group_id, beat))

    @guarded.delete("/groups/{group_id}")
    async def leave(group_id: _GroupId) -> None:
        controller.leave(group_id)

    @guarded.get("/status")
    async def get_status(counters: bool = False) -> dict[str, Any]:
        return await status(controller, url, counters)

    @guarded.put("/policy")
    async def set_policy(choice: PolicyChoice) -> None:
        await controller.set_policy(choice)

    @app.exception_handler(InputError)
    @app.exception_handler(StoreError)
    async def refuse(request: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 507 if isinstance(error, StoreError) else 400)

    @app.exception_handler(RequestValidationError)
    async def refuse_body(request: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        return JSONResponse({"detail": f"{'.'.join(map(str, first['loc']))}: {first['msg']}"}, 422)

    app.include_router(guarded)
    return app
