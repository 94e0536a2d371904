"""Limits the size of each request, and the rate of each tenant's."""

import asyncio
import math

from fastapi.responses import JSONResponse, Response
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from netfold_controller.api.connections import STRANGERS, ConnectionTable
from netfold_controller.jobs.tenants import OPERATOR
from netfold_controller.turns import Lane, LaneLimits

MAX_REQUEST_BYTES = 2**20
# A group sends a heartbeat a second. They have a lane of their own, so that a tenant's scripts do
# not cost its jobs their leases.
HEARTBEATS = LaneLimits(requests_a_second=1000, time_share=0.5, bytes_a_second=32 * 2**20)
OTHER_REQUESTS = LaneLimits(requests_a_second=250, time_share=0.25, bytes_a_second=32 * 2**20)
WITHOUT_A_TOKEN = LaneLimits(requests_a_second=200, time_share=0.1, bytes_a_second=8 * 2**20)
MAX_WAIT_S = 4.0  # A worker gives up on a heartbeat after five.
_BODY_TIMEOUT_S = 10.0
# A client sends its whole body before it reads a refusal, and would miss one if we hung up.
_MAX_DISCARDED_BYTES = 8 * MAX_REQUEST_BYTES


class LimitsMiddleware:
    """Makes each request wait for its turn in its tenant's lane. The operator's do not wait.

    A request that is over the rate is delayed, and is refused only after `MAX_WAIT_S`. Refusing it
    at once would let the client send the next, and a refusal costs nearly as much as an answer.
    """

    def __init__(self, app: ASGIApp, connections: ConnectionTable) -> None:
        self._app, self._connections = app, connections
        self._lanes: dict[tuple[str, LaneLimits], Lane] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        owner = caller.tenant if (caller := scope["caller"]) else STRANGERS
        with self._connections.serving(connection := scope["state"]["connection"], owner):
            if owner == OPERATOR:
                await (_refusal_of_size(scope) or self._app)(scope, receive, send)
            elif connection.is_closed:
                await Response(status_code=429)(scope, receive, send)
            else:
                await self._serve_in_turn(self._lane(owner, scope["path"]), scope, receive, send)

    def _lane(self, owner: str, path: str) -> Lane:
        limits = HEARTBEATS if path.startswith("/v1/groups/") else OTHER_REQUESTS
        limits = WITHOUT_A_TOKEN if owner == STRANGERS else limits
        if (owner, limits) not in self._lanes:
            self._lanes[owner, limits] = Lane(limits)
        return self._lanes[owner, limits]

    async def _serve_in_turn(self, lane: Lane, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_body() -> Message:
            return {"type": "http.request", "body": body}

        async def send_charged(message: Message) -> None:
            lane.charge(size_bytes=len(message.get("body", b"")))
            await send(message)

        app, body = _refusal_of_size(scope), b""
        try:
            async with asyncio.timeout(MAX_WAIT_S) as timeout, lane.queue:
                if scope["state"]["connection"].is_closed:
                    raise ClientDisconnect
                await lane.pay_off()
                lane.charge(requests=1, size_bytes=min(_length(scope), _MAX_DISCARDED_BYTES))
                # The body is read within the turn, so that the work follows with no wait between.
                if scope["caller"] and not app:
                    timeout.reschedule(asyncio.get_running_loop().time() + _BODY_TIMEOUT_S)
                    body = await Request(scope, receive).body()
        except (TimeoutError, ClientDisconnect):
            app = _refusal_of_rate(lane.limits)
        await lane.run(_call(app or self._app, scope, receive_body, send_charged))


async def _call(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    await app(scope, receive, send)


def _length(scope: Scope) -> int:
    return int(Headers(scope=scope).get("content-length", 0))


def _refusal_of_size(scope: Scope) -> ASGIApp | None:
    length = math.inf if "transfer-encoding" in Headers(scope=scope) else _length(scope)
    if length <= MAX_REQUEST_BYTES:
        return None
    detail = f"a request states its length, which is at most {MAX_REQUEST_BYTES} bytes"
    hang_up = {"Connection": "close"} if length > _MAX_DISCARDED_BYTES else {}
    return JSONResponse({"detail": detail}, 413, hang_up)


def _refusal_of_rate(limits: LaneLimits) -> ASGIApp:
    detail = (
        f"too many requests, or too slow a one: the limit is {limits.requests_a_second:,.0f} a"
        f" second, and {limits.time_share:.0%} of the controller's time; try again"
    )
    return JSONResponse({"detail": detail}, 429, {"Retry-After": "1", "Connection": "close"})
