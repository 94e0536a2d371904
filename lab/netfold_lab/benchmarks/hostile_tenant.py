"""A tenant that sends the costliest requests that the limits allow, as fast as it is answered.

It runs as a process of its own, and prints how many answers it got with each status.
"""

import asyncio
import itertools
import json
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from netfold.collective.control.messages import MAX_MEMBERS
from netfold.jobs.spec import MAX_JOB_CHARACTERS
from netfold_controller.api.limits import MAX_REQUEST_BYTES
from netfold_controller.api.memory import MAX_GROUPS
from netfold_controller.processes import raise_file_limit

_HEARTBEAT = {"job": "hostile", "block_bytes": 1280}
_JOB = {"name": "hostile", "command": "true", "workers": 1, "launcher": "plain"}


class _Request(NamedTuple):
    method: str
    path: str
    body: bytes = b""
    has_token: bool = True


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


@cache
def _large_bodies() -> dict[str, bytes]:
    member = {"host": "10.0.0.1", "port": 9, "node": "n" * 200}
    variables = {f"V{n:x}": "" for n in range(MAX_JOB_CHARACTERS // 8 - 100)}
    return {
        "empty members": _json(_HEARTBEAT | {"members": [{}] * (MAX_REQUEST_BYTES // 3 - 100)}),
        "most members": _json(_HEARTBEAT | {"members": [member] * MAX_MEMBERS}),
        "wrong variables": _json(_JOB | {"environment": dict.fromkeys(variables, None)}),
        "largest job": _json(_JOB | {"environment": variables, "workers": 8, "time_limit": 60}),
    }


def _invalid_bodies(number: int) -> Iterator[_Request]:
    if number % 2:
        return itertools.repeat(_Request("POST", "/v1/jobs", _large_bodies()["wrong variables"]))
    return itertools.repeat(_Request("PUT", "/v1/groups/g", _large_bodies()["empty members"]))


def _largest_groups(number: int) -> Iterator[_Request]:
    path, body = f"/v1/groups/large{number}", _large_bodies()["most members"]
    return itertools.repeat(_Request("PUT", path, body))


def _changing_groups(number: int) -> Iterator[_Request]:
    """Each group's profile changes with every heartbeat, and then a new group takes its place."""
    rng, members = random.Random(number), [{"host": "127.0.0.1", "port": 9}] * 3
    for generation in itertools.count():
        path = f"/v1/groups/g{number}-{generation}"
        for _ in range(rng.randint(1, 10)):
            progress = {"step_bytes": 10 ** rng.uniform(3, 9), "compute_s": rng.random()}
            needs = {"deadline_at": 2e9, "total_steps": 10**9}
            beat = {"job": path, "members": members, "progress": progress, "needs": needs}
            yield _Request("PUT", path, _json(_HEARTBEAT | beat))
        yield _Request("DELETE", path)


def _reports(number: int) -> Iterator[_Request]:
    paths = ["/v1/status?counters=true", "/v1/overview", "/openapi.json", "/v1/tenants"]
    return itertools.repeat(_Request("GET", paths[number % len(paths)]))


def _largest_jobs(number: int) -> Iterator[_Request]:
    job = _large_bodies()["largest job"]
    others = [_Request("POST", "/v1/forecasts", job), _Request("GET", "/v1/jobs?limit=1000")]
    return itertools.repeat(
        others[number] if number < len(others) else _Request("POST", "/v1/jobs", job)
    )


def _short_jobs(_: int) -> Iterator[_Request]:
    return itertools.repeat(_Request("POST", "/v1/jobs", _json(_JOB)))


def _without_a_token(number: int) -> Iterator[_Request]:
    """Half of the connections say nothing at all."""
    return itertools.repeat(_Request("GET", "/v1/jobs", has_token=False), number % 2 * 10**9)


# Each attack is some kinds of client, with the number of connections of each kind.
_Clients = dict[Callable[[int], Iterator[_Request]], int]
ATTACKS: dict[str, _Clients] = {
    "nothing": {},
    "invalid bodies of 1 MiB": {_invalid_bodies: 600},
    "groups of 4,096 members": {_largest_groups: 64},
    "512 groups that keep changing": {_changing_groups: MAX_GROUPS},
    "reports on those groups": {_changing_groups: MAX_GROUPS, _reports: 128},
    "the largest jobs, lists and dry runs": {_largest_jobs: 32},
    "jobs that end at once": {_short_jobs: 32},
    "1,000 connections with no token": {_without_a_token: 1000},
}
ATTACKS["all of those at once"] = {
    kind: count // 2 for clients in ATTACKS.values() for kind, count in clients.items()
} | {_invalid_bodies: 128}  # Together they keep within the limit on a tenant's connections.
ATTACKS["twice the connections that it may have"] = {_invalid_bodies: 640, _reports: 640}


async def _client(
    port: int, token: str, requests: Iterator[_Request], statuses: Counter[str]
) -> None:
    while True:
        with suppress(OSError, EOFError):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            try:
                for method, path, body, has_token in requests:
                    head = f"{method} {path} HTTP/1.1\r\nHost: h\r\nContent-Length: {len(body)}\r\n"
                    head += f"Authorization: Bearer {token if has_token else ''}\r\n"
                    writer.write(f"{head}Content-Type: application/json\r\n\r\n".encode() + body)
                    words = (await reader.readuntil(b"\r\n\r\n")).split()
                    statuses[words[1].decode()] += 1
                    await reader.readexactly(int(words[words.index(b"content-length:") + 1]))
                await reader.read()
            finally:
                writer.transport.abort()
        statuses["closed"] += 1


async def _attack(name: str, port: int, token: str, duration_s: float) -> Counter[str]:
    statuses = Counter[str]()
    clients = [
        asyncio.create_task(_client(port, token, kind(number), statuses))
        for kind, count in ATTACKS[name].items()
        for number in range(count)
    ]
    await asyncio.sleep(duration_s)
    for client in clients:
        client.cancel()
    return statuses


if __name__ == "__main__":
    raise_file_limit()
    _name, _port, _duration_s = sys.argv[1:]
    print(json.dumps(asyncio.run(_attack(_name, int(_port), input(), float(_duration_s)))))
