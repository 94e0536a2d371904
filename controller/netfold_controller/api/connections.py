"""Accepts the API's connections, and closes those that are idle or too many.

asyncio's own server accepts without limit, and prints a traceback for each connection once it is
out of files. It also hides a connection until its TLS handshake is done.
"""

import asyncio
import resource
import socket
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import uvicorn

from netfold_controller.jobs.tenants import OPERATOR

STRANGERS = ""  # the owner of the connections that have not yet shown a token
MAX_CONNECTIONS = {STRANGERS: 512, OPERATOR: 2**16}
MAX_TENANT_CONNECTIONS = 640  # Each of its groups keeps one.
IDLE_S = 10.0
_GRACE_S = 0.5  # A new connection has this long to show a token, however many others come.
_ACCEPTS_A_TURN = 16
# The server reads ahead of a request that waits in its lane, as far as this buffer lets it.
_RECEIVE_BUFFER_BYTES = 2**15


@dataclass(eq=False)
class ApiConnection:
    """One client's socket. A request finds it in its scope, as `state["connection"]`."""

    socket: socket.socket
    owner: str = STRANGERS
    opened_s: float = field(default_factory=time.monotonic)
    idle_since_s: float | None = field(default_factory=time.monotonic)  # None within a request

    is_dropped: bool = False

    @property
    def is_closed(self) -> bool:
        return self.is_dropped or self.socket.fileno() < 0


class ConnectionTable:
    """Holds every connection by its owner, with the one that was used longest ago first.

    When an owner has too many, or the process is short of files, the owner with the most loses
    one: the first that is idle, or else its newest. So nobody can crowd out another.
    """

    def __init__(self) -> None:
        self._by_owner: defaultdict[str, dict[ApiConnection, None]] = defaultdict(dict)
        # The rest are for the store, the switches and the jobs.
        self._max_total = resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 2 // 3
        self._max_strangers = min(MAX_CONNECTIONS[STRANGERS], self._max_total // 2)

    @contextmanager
    def serving(self, connection: ApiConnection, owner: str) -> Iterator[None]:
        """Marks a connection as busy with one of the owner's requests."""
        self._by_owner[connection.owner].pop(connection, None)
        connection.owner, connection.idle_since_s = owner, None
        self._add(connection)
        try:
            yield
        finally:
            connection.idle_since_s = time.monotonic()

    async def accept(self, listener: socket.socket, server: uvicorn.Server) -> None:
        """Hands each new connection to the server, until it is cancelled."""
        loop, handshakes = asyncio.get_running_loop(), set()
        listener.setblocking(False)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
        while True:
            for _ in range(_ACCEPTS_A_TURN):
                if len(self._by_owner[STRANGERS]) >= self._max_strangers:
                    await self._drop_oldest_stranger()
                try:
                    client, _ = await loop.sock_accept(listener)
                except OSError:  # The files or the memory have run out, or the client has gone.
                    await self._drop_oldest_stranger()
                    await asyncio.sleep(0.001)
                    continue
                self._add(connection := ApiConnection(client))
                handshakes.add(task := asyncio.create_task(_hand_over(connection, server)))
                task.add_done_callback(handshakes.discard)
            await asyncio.sleep(0)

    async def _drop_oldest_stranger(self) -> None:
        strangers = self._by_owner[STRANGERS]
        if (oldest := next(iter(strangers), None)) and not oldest.is_closed:
            await asyncio.sleep(oldest.opened_s + _GRACE_S - time.monotonic())
        if oldest in strangers:
            self._close(oldest)

    async def close_idle(self) -> None:
        """Closes connections that have no request under way, until it is cancelled."""
        while True:
            await asyncio.sleep(1)
            long_ago_s = time.monotonic() - IDLE_S
            for connection in [each for own in self._by_owner.values() for each in own]:
                is_idle = (connection.idle_since_s or long_ago_s) < long_ago_s
                if is_idle or connection.is_closed:
                    self._close(connection)

    def _add(self, connection: ApiConnection) -> None:
        own = self._by_owner[connection.owner]
        own[connection] = None
        self._trim(own, MAX_CONNECTIONS.get(connection.owner, MAX_TENANT_CONNECTIONS))
        if sum(map(len, self._by_owner.values())) > self._max_total:
            most = max(self._by_owner.values(), key=len)
            self._trim(most, len(most) - 1)

    def _trim(self, connections: dict[ApiConnection, None], count: int) -> None:
        if len(connections) <= count:
            return
        idle = (connection for connection in connections if connection.idle_since_s)
        closed = [connection for connection in connections if connection.is_closed]
        for connection in closed or [next(idle, None) or next(reversed(connections))]:
            self._close(connection)

    def _close(self, connection: ApiConnection) -> None:
        """The transport then reads the end of the stream, and closes the socket itself."""
        del self._by_owner[connection.owner][connection]
        connection.is_dropped = True
        with suppress(OSError):
            connection.socket.shutdown(socket.SHUT_RDWR)


async def _hand_over(connection: ApiConnection, server: uvicorn.Server) -> None:
    protocol: Any = server.config.http_protocol_class
    with suppress(OSError):  # A failed handshake closes the socket.
        await asyncio.get_running_loop().connect_accepted_socket(
            lambda: protocol(server.config, server.server_state, {"connection": connection}),
            connection.socket,
            ssl=server.config.ssl,
        )
