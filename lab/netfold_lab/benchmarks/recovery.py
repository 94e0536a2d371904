"""Times how quickly slots change hands, and how quickly a job recovers from a switch's failure."""

import math
import signal
import statistics
import time
from contextlib import closing
from dataclasses import dataclass

from netfold_controller.supervisor.cluster import Cluster
from netfold_controller.supervisor.fabric import SwitchOptions
from netfold_lab.benchmarks.fake_group import FakeGroup
from netfold_lab.benchmarks.testbed import Testbed
from netfold_lab.benchmarks.traced_job import (
    start_traced_job,
    time_until,
    time_until_counter_rises,
)
from netfold_lab.load import SyntheticJob
from netfold_lab.ranks import RankProcesses

_SWITCH = "s1"
# The default policy would take the jobs' slots away to measure each new group, and move none.
_POLICY = {"name": "fair", "parameters": {"lend": False}}


@dataclass(frozen=True)
class RecoveryResult:
    reallocations: int
    new_groups: int
    median_first_lease_s: float
    max_first_lease_s: float
    slots_freed_after_kill_s: float
    fallback_after_freeze_s: float
    fallback_after_crash_s: float
    return_after_restart_s: float


def bench_recovery(reallocations: int) -> RecoveryResult:
    """Moves memory under two running jobs, kills one of them, and then fails the switch.

    The jobs check every sum, so a wrong one raises NetfoldError.
    """
    endless = SyntheticJob(2**18, 10**9, compute_s=0.005)
    with (
        Testbed(3, switch=SwitchOptions(slots=128)).running() as (cluster, hosts, folder),
        start_traced_job(cluster, hosts, folder / "survivor", endless) as survivor,
        start_traced_job(cluster, hosts, folder / "victim", endless) as victim,
    ):
        cluster.request("PUT", "/v1/policy", _POLICY)
        for job in (survivor, victim):
            time_until_counter_rises(job, "switch_bytes")
        waits_s = [_time_first_lease(cluster, "new0")]
        while (done := cluster.status()["reallocations"]) < reallocations:
            time.sleep(0.02)
            waits_s.append(_time_first_lease(cluster, f"new{len(waits_s)}"))
        victim.check()

        victim.send_signal(signal.SIGKILL)
        freed_s = time_until(
            lambda: all(lease["job"] != "victim" for lease in cluster.status()["leases"]),
            "a killed job's slots to be freed",
        )
        freeze_s = _time_fallback(cluster, survivor, signal.SIGSTOP)
        cluster.send_signal(_SWITCH, signal.SIGCONT)
        crash_s = _time_fallback(cluster, survivor, signal.SIGKILL)

        cluster.kill(_SWITCH, down_s=math.inf)
        time.sleep(1)
        cluster.restart_now(_SWITCH)
        return_s = time_until_counter_rises(survivor, "switch_bytes")
        survivor.check()
    first_lease_s = statistics.median(waits_s), max(waits_s)
    return RecoveryResult(done, len(waits_s), *first_lease_s, freed_s, freeze_s, crash_s, return_s)


def _time_first_lease(cluster: Cluster, name: str) -> float:
    """Returns the time from a new group's first heartbeat to the reply that holds its lease."""
    with closing(cluster.client()) as client:
        group, start_s = FakeGroup(client, name, ranks=3), time.monotonic()
        while not group.has_lease:
            group.send_heartbeat(wait_s=1)
        waited_s = time.monotonic() - start_s
        group.leave()
    return waited_s


def _time_fallback(cluster: Cluster, job: RankProcesses, failure: signal.Signals) -> float:
    """Returns the time from signalling the switch until the job is on the ring."""
    time_until_counter_rises(job, "switch_bytes")
    cluster.send_signal(_SWITCH, failure)
    # The count of fallbacks rises only once, and may do so before it is first read.
    return time_until_counter_rises(job, "ring_bytes")
