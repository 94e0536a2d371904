import asyncio
import json
import resource
import select
import socket
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from netfold_controller import turns
from netfold_controller.api.memory import MAX_TENANT_MEMBERS
from netfold_controller.turns import Lane, LaneLimits
from netfold_lab.benchmarks.peak_memory import peak_resident_bytes
from tests.harness.jobs import BEAT, running_service
from tests.harness.waiting import eventually


def test_huge_heartbeats_of_empty_members_are_refused_at_the_first_member(service):
    hostile, pid = service.tenant(), service.cluster.pids["controller"]
    before_bytes = peak_resident_bytes(pid)
    body = json.dumps(BEAT | {"members": [{}] * 250_000}, separators=(",", ":")).encode()
    for _ in range(3):
        status, text, _ = service.raw("PUT", "/v1/groups/g", hostile.token, body)
        assert (status, "members.0.host" in text) == (422, True)
    assert peak_resident_bytes(pid) - before_bytes < 100 * 2**20


def test_a_tenants_groups_have_a_limited_number_of_members_in_all(service):
    hostile, beat = service.tenant(), BEAT | {"members": BEAT["members"][:1] * 4096}
    count = MAX_TENANT_MEMBERS // 4096
    answers = [service.raw("PUT", f"/v1/groups/{n}", hostile.token, beat) for n in range(count + 1)]
    service.operator.request("POST", f"/v1/tenants/{hostile.name}/revoke")
    assert [status for status, *_ in answers] == [200] * count + [429]
    assert "65,536 members" in answers[-1][1]


def test_a_request_that_cannot_have_its_turn_is_refused_and_other_lanes_go_on(service):
    hostile, honest, address = service.tenant(), service.tenant(), urlsplit(service.cluster.url)
    with socket.create_connection((address.hostname, address.port)) as slow:
        head = f"POST /v1/jobs HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {hostile.token}\r\n"
        slow.sendall(f"{head}Content-Length: 9\r\nExpect: 100-continue\r\n\r\n".encode())
        assert b"100 Continue" in slow.recv(99), "it has its turn, and never sends its body"
        assert service.raw("GET", "/v1/jobs", honest.token)[0] == 200
        assert service.raw("DELETE", "/v1/groups/g", hostile.token)[0] == 200
        status, text, headers = service.raw("GET", "/v1/jobs", hostile.token)
        assert (status, "250 a second" in text, headers["Retry-After"]) == (429, True, "1")
    assert hostile.jobs() == []


@pytest.mark.parametrize(
    ("use", "waits_s"), [({"requests": 1}, 1), ({"busy_s": 0.1}, 40), ({"size_bytes": 1000}, 10)]
)
def test_a_lane_keeps_to_each_of_its_limits(use, waits_s, monkeypatch):
    now_s = [0.0]

    async def sleep(duration_s):
        now_s[0] += duration_s + 1e-9

    async def hundred_requests():
        lane = Lane(LaneLimits(requests_a_second=100, time_share=0.25, bytes_a_second=10_000))
        for _ in range(100):
            now_s[0] += use.get("busy_s", 0)
            lane.charge(**use)
            await lane.pay_off()

    monkeypatch.setattr(turns, "time", type("Clock", (), {"monotonic": lambda: now_s[0]}))
    monkeypatch.setattr(turns.asyncio, "sleep", sleep)
    asyncio.run(hundred_requests())
    assert now_s[0] == pytest.approx(waits_s, rel=0.13)


def test_idle_connections_with_no_token_are_closed_and_others_are_served(home):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with running_service(home) as service, ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        # With fewer files than it planned for, `accept` fails too.
        resource.prlimit(service.cluster.pids["controller"], resource.RLIMIT_NOFILE, (256, 256))
        address, poll = urlsplit(service.cluster.url), select.poll()
        for number in range(700):
            idle = stack.enter_context(socket.create_connection((address.hostname, address.port)))
            idle.sendall(b"GET /health HT" * (number % 2))
            poll.register(idle, select.POLLIN)
        assert service.raw("GET", "/v1/jobs", service.token)[0] == 200
        eventually(lambda: len(poll.poll(0)) == 700 or time.sleep(0.2), "all to be closed")
        assert "Traceback" not in (home / "cluster.log").read_text()
