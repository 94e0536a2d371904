"""Authenticates each request, and defines the dependencies by which a route requires a role."""

import hmac
from importlib.resources import files
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from netfold_controller.controller import Controller
from netfold_controller.jobs.tenants import OPERATOR, hash_token

PAGE_FILES = {f"/{file.name}": file for file in (files(__package__) / "dashboard").iterdir()}
PAGE_FILES["/"] = PAGE_FILES.pop("/index.html")
PUBLIC_PATHS = {"/health", *PAGE_FILES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none';"
    " form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

Role = Literal["operator", "tenant", "job", "monitor"]


class Caller(NamedTuple):
    """A caller is the owner of a request's token."""

    role: Role
    tenant: str = OPERATOR
    job_id: str = ""

    @property
    def tenant_filter(self) -> str | None:
        """This is the only tenant whose data the caller may see, or None for the operator."""
        return None if self.role == "operator" else self.tenant

    def may_see(self, tenant: str) -> bool:
        return self.tenant_filter in (None, tenant)


class IdentityMiddleware:
    """Puts the caller in the request's scope, or None. It also adds every answer's headers.

    A token is never taken from a cookie, so a browser cannot be tricked into sending one.
    """

    def __init__(self, app: ASGIApp, controller: Controller, tokens: dict[Role, str]) -> None:
        self._app, self._scheduler = app, controller.scheduler
        self._hashes = {role: hash_token(token) for role, token in tokens.items() if token}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        scope["caller"] = self._identify(Headers(scope=scope).get("authorization", ""))
        await self._app(scope, receive, send_with_headers)

    def _identify(self, authorization: str) -> Caller | None:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            return None
        digest, scheduler = hash_token(token.strip()), self._scheduler
        for role, known in self._hashes.items():
            if hmac.compare_digest(digest, known):
                return Caller(role)
        if tenant := scheduler.tenants.by_token_hash.get(digest):
            return Caller("tenant", tenant.name)
        if job_id := scheduler.by_token_hash.get(digest):
            return Caller("job", scheduler.launched[job_id].tenant, job_id)
        return None


class AuthMiddleware:
    """Refuses unauthenticated and cross-origin requests, before their bodies are parsed."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if _is_cross_origin(Headers(scope=scope)):
            app = JSONResponse({"detail": "requests from another origin's pages are refused"}, 403)
        elif not scope["caller"] and scope["path"] not in PUBLIC_PATHS:
            detail = "the token is missing or wrong; set NETFOLD_TOKEN"
            app = JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)


def _is_cross_origin(headers: Headers) -> bool:
    try:
        return "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host")
    except ValueError:
        return True


class _RequireRole:
    def __init__(self, *roles: Role) -> None:
        self._roles = roles

    async def __call__(self, request: Request) -> Caller:
        caller: Caller = request.scope["caller"]
        if caller.role not in self._roles:
            needed = " or ".join(f"the {role}'s" for role in self._roles)
            raise HTTPException(403, f"this needs {needed} token, not a {caller.role}'s")
        return caller


async def _controller(request: Request) -> Controller:
    controller: Controller = request.app.state.controller
    return controller


ControllerDep = Annotated[Controller, Depends(_controller)]
OperatorOnly = Annotated[Caller, Depends(_RequireRole("operator"))]
OperatorOrTenant = Annotated[Caller, Depends(_RequireRole("operator", "tenant"))]
OperatorTenantOrJob = Annotated[Caller, Depends(_RequireRole("operator", "tenant", "job"))]
OperatorOrMonitor = Annotated[Caller, Depends(_RequireRole("operator", "monitor"))]
