"""Shares the controller's one event loop, so that nobody's work holds up others' heartbeats.

Each tenant's requests wait in a `Lane`, which lets one through at a time and charges it for the
time that it takes. Work that grows with what a tenant has stored is cut up by `in_turns`.
"""

import asyncio
import time
import types
from collections.abc import AsyncIterator, Coroutine, Generator, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

_Item = TypeVar("_Item")

_TURN_S = 0.005
_CREDIT_S = 0.05  # A lane that has been quiet may run this far ahead of its limits.
_current_lane: ContextVar["Lane | None"] = ContextVar("lane", default=None)


class LaneLimits(NamedTuple):
    """The most that a lane passes. A request counts against each of the three."""

    requests_a_second: float
    time_share: float  # of the event loop
    bytes_a_second: float


class Lane:
    """A leaky bucket with a first-come, first-served queue."""

    def __init__(self, limits: LaneLimits) -> None:
        self.limits = limits
        self.queue = asyncio.Lock()
        self._paid_until_s = [0.0] * len(limits)

    def charge(self, requests: int = 0, busy_s: float = 0, size_bytes: int = 0) -> None:
        began_s = time.monotonic() - busy_s
        uses = zip(self._paid_until_s, (requests, busy_s, size_bytes), self.limits, strict=True)
        self._paid_until_s = [max(paid_s, began_s) + used / limit for paid_s, used, limit in uses]

    async def pay_off(self) -> None:
        """Waits until the lane is within its limits. The caller holds `queue`."""
        while (debt_s := max(self._paid_until_s) - time.monotonic() - _CREDIT_S) > 0:
            await asyncio.sleep(debt_s)

    @types.coroutine
    def run(self, work: Coroutine[Any, Any, None]) -> Generator[Any, None, None]:
        """Awaits `work`, and charges the time that it runs, but not the time that it waits."""
        _current_lane.set(self)
        interruption: BaseException | None = None
        while True:
            began_s = time.monotonic()
            try:
                awaited = work.throw(interruption) if interruption else work.send(None)
            except StopIteration:
                return
            finally:
                self.charge(busy_s=time.monotonic() - began_s)
            try:
                yield awaited
                interruption = None
            except BaseException as error:
                interruption = error


async def next_turn() -> None:
    """Lets the loop's other work go first. Within a request, it queues in its lane again."""
    await asyncio.sleep(0)
    if lane := _current_lane.get():
        async with lane.queue:
            await lane.pay_off()


async def in_turns(items: Iterable[_Item]) -> AsyncIterator[_Item]:
    """Yields the items, and waits for the next turn every few milliseconds."""
    ends_s = time.monotonic() + _TURN_S
    for item in items:
        yield item
        if time.monotonic() > ends_s:
            await next_turn()
            ends_s = time.monotonic() + _TURN_S
