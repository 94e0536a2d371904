"""Clusters that take jobs, and jobs that need no torch."""

import http.client
import itertools
import json
import os
import secrets
from contextlib import closing, contextmanager
from unittest.mock import patch
from urllib.parse import urlsplit

import pytest

from netfold.jobs import Client
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.service import ServiceOptions
from netfold_controller.supervisor.cluster import ControllerOptions, running_cluster
from netfold_controller.supervisor.fabric import Loopback, SwitchOptions
from netfold_lab.load import SyntheticJob
from tests.harness.waiting import eventually

BEAT = {
    "job": "by hand",
    "members": [{"host": "127.0.0.1", "port": port} for port in (9, 10, 11)],
    "block_bytes": 1280,
}

_TENANT_NUMBERS = itertools.count(0xA000)  # The tests share one service, so names must not recur.


class JobService:
    """Wraps a running cluster, and makes clients for its operator and for new tenants."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.token = (cluster.home / "token").read_text().strip()
        self._clients = []
        self.operator = self.client(self.token)

    def client(self, token):
        client = Client(self.cluster.url, token, patience_s=60)
        self._clients.append(client)
        client.token = token
        return client

    def tenant(self, prefix="t", **settings):
        name = f"{prefix}-{next(_TENANT_NUMBERS):04x}"
        added = self.operator.request("POST", "/v1/tenants", {"name": name} | settings)
        client = self.client(added["token"])
        client.name = name
        return client

    def for_commands(self, client=None):
        """Within it, commands go to this cluster, by default as its operator."""
        token = (client or self.operator).token
        return patch.dict(os.environ, NETFOLD_CONTROLLER=self.cluster.url, NETFOLD_TOKEN=token)

    def raw(self, method, path, token=None, body=None, headers=None):
        """Sends one request, and returns the answer's status, text and headers."""
        address = urlsplit(self.cluster.url)
        connection = http.client.HTTPConnection(address.hostname, address.port, timeout=60)
        sent = {"Content-Type": "application/json"} | (headers or {})
        sent |= {"Authorization": f"Bearer {token}"} if token else {}
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        try:
            connection.request(method, path, content, sent)
            answer = connection.getresponse()
            return answer.status, answer.read().decode(), answer.headers
        finally:
            connection.close()

    def close(self):
        for client in self._clients:
            client.close()

    def clear(self):
        """Cancels every unfinished job, and waits for it."""
        jobs = [*self.operator.jobs("waiting"), *self.operator.jobs("running")]
        for job in jobs:
            self.operator.cancel(job["id"])
        for job in jobs:
            self.operator.wait(job["id"])


@contextmanager
def running_service(home, fabric=None, slots=1200, policy="fair,threshold=0", **options):
    service = ServiceOptions(**{"trust_tenants": True} | options)
    # On links this fast, every group could use more slots than there are.
    fabric = fabric or Loopback(SwitchOptions(slots=slots, link_bps=1e13))
    settings = ControllerOptions(PolicyChoice.parse(policy), service=service)
    with (
        running_cluster(fabric, home, settings) as cluster,
        closing(JobService(cluster)) as running,
    ):
        yield running


@pytest.fixture(scope="session")
def _shared_service(tmp_path_factory):
    with running_service(tmp_path_factory.mktemp("service"), seats=12, log_bytes=2**16) as running:
        yield running


@pytest.fixture
def service(_shared_service):
    """It has 12 seats and 1,200 slots, and no job that waits or runs."""
    yield _shared_service
    _shared_service.clear()


def submit(client, command, **keys):
    """Submits a job, by default of one worker and without torchrun, and returns its id."""
    keys = {"name": "job", "workers": 1, "launcher": "plain", "folder": "/"} | keys
    return client.submit(command=command, **keys)["id"]


def summing(folder, steps=10**6, compute_s=0.05):
    """Returns the command of a job that all-reduces, and checks every sum."""
    (meeting := folder / secrets.token_hex(4)).mkdir()
    return SyntheticJob(2**16, steps, compute_s).command(meeting)


def lines(client, job_id, **options):
    return [line.text for line in client.logs(job_id, **options)]


def first_line(client, job_id, rank=0):
    return eventually(lambda: lines(client, job_id, rank=rank), "the job's first line")[0]
