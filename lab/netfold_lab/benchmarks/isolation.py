"""How a tenant's heartbeats and lease fare while another tenant does its worst."""

import json
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from netfold.controller_client import ControllerClient
from netfold_controller.processes import python_module
from netfold_controller.service import ServiceOptions
from netfold_controller.supervisor.cluster import CONTROLLER, ControllerOptions, running_cluster
from netfold_controller.supervisor.fabric import Loopback, SwitchOptions
from netfold_lab.benchmarks import hostile_tenant
from netfold_lab.benchmarks.fake_group import FakeGroup
from netfold_lab.benchmarks.peak_memory import peak_resident_bytes

_BETWEEN_HEARTBEATS_S = 0.02
_HONEST_SLOTS = 400  # These are within its share, so no policy may take any.


@dataclass(frozen=True)
class IsolationResult:
    """What one tenant saw during one attack by another."""

    attack: str
    heartbeats: int
    median_s: float
    slowest_s: float
    without_lease: int  # heartbeats that were answered with none
    lease_changes: int
    controller_peak_bytes: int
    hostile_answers: dict[str, int]  # by status


def bench_isolation(attack: str, duration_s: float) -> IsolationResult:
    """Runs one of `hostile_tenant.ATTACKS` against a new controller on loopback."""
    options = ControllerOptions(service=ServiceOptions(trust_tenants=True, seats=8))
    with (
        tempfile.TemporaryDirectory(prefix="netfold-") as home,
        running_cluster(Loopback(SwitchOptions()), Path(home), options) as cluster,
        ThreadPoolExecutor(1) as pool,
    ):
        honest, hostile = (
            cluster.request("POST", "/v1/tenants", {"name": name})["token"]
            for name in ("honest", "hostile")
        )
        controller_pid, port = cluster.pids[CONTROLLER], urlsplit(cluster.url).port
        with closing(ControllerClient(cluster.url, honest)) as client:
            group = FakeGroup(client, "honest", ranks=4, max_slots=_HONEST_SLOTS)
            while not group.has_lease:
                group.send_heartbeat(wait_s=1)
            command = python_module(hostile_tenant.__name__, attack, port, duration_s)
            attacking = pool.submit(subprocess.check_output, command, input=hostile, text=True)
            times_s, leases = [], [group.lease_id]
            while not attacking.done():
                began_s = time.monotonic()
                group.send_heartbeat()
                times_s.append(time.monotonic() - began_s)
                leases.append(group.lease_id)
                time.sleep(_BETWEEN_HEARTBEATS_S)
        return IsolationResult(
            attack=attack,
            heartbeats=len(times_s),
            median_s=statistics.median(times_s),
            slowest_s=max(times_s),
            without_lease=leases.count(0),
            lease_changes=len(set(leases) - {0}) - 1,
            controller_peak_bytes=peak_resident_bytes(controller_pid),
            hostile_answers=json.loads(attacking.result()),
        )
