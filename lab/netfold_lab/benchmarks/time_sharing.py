"""Measures what jobs gain by sharing one region in time, and what that costs its owner."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from netfold import timing
from netfold.errors import NetfoldError
from netfold_controller.memory.groups import ASSUMED_ROUND_TRIP_S
from netfold_controller.memory.policies import Decision, Policy, Snapshot
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.supervisor.cluster import Cluster
from netfold_controller.supervisor.fabric import SwitchOptions
from netfold_lab.benchmarks.testbed import Testbed
from netfold_lab.load import SyntheticJob
from netfold_lab.ranks import RankProcesses

HOSTS, LINK_BPS, DELAY_S = 4, 80e6, 0.006  # of each job
ROUND_TRIP_S = 2 * DELAY_S + ASSUMED_ROUND_TRIP_S
_JOBS = 3
_COMMUNICATING = 1 / 5  # of a step on the ring
_JITTER = 0.25  # Jobs with a fixed rhythm would settle into turns, and never meet.
_OWNER = "owner"


class OwnerLendsToAll(Policy):
    """Gives the switch to one job and lends it to the others, whether or not they would gain."""

    def decide(self, snapshot: Snapshot) -> Decision:
        owner = next((group for group in snapshot.groups if group.job == _OWNER), None)
        if not owner:
            return Decision({})
        borrows = {group.id: owner.id for group in snapshot.groups if group is not owner}
        return Decision({owner.id: min(snapshot.capacity.values())}, borrows=borrows)


@dataclass(frozen=True)
class JobResult:
    """One job's mean all-reduce time in one case, with the share that the switch summed."""

    case: str
    job: str
    allreduce_s: float
    switch_share: float
    digest: str


def full_rate_slots() -> int:
    return timing.full_rate_slots(timing.Profile(HOSTS, 1, 0, LINK_BPS, ROUND_TRIP_S))


def bench_time_sharing(
    size_bytes: int, steps: int, policy: str, on_progress: Callable[[str], None]
) -> list[JobResult]:
    """Runs three jobs with memory for one, and then an owner beside a borrower that never pauses.

    It needs root. Raises NetfoldError without root, or if a job's sums differ between cases.
    """
    ring_s = timing.allreduce_time_s(timing.Profile(HOSTS, size_bytes, 0, LINK_BPS, 1), 0)
    load = SyntheticJob(size_bytes, steps, ring_s / _COMMUNICATING - ring_s, jitter=_JITTER)
    equals = {f"job{n}": replace(load, seed=n) for n in range(1, 1 + _JOBS)}
    brief = {name: replace(job, steps=max(1, steps // 5)) for name, job in equals.items()}
    owner = {_OWNER: replace(load, steps=max(1, steps // 3))}
    tireless = SyntheticJob(size_bytes, round(owner[_OWNER].steps / _COMMUNICATING * 1.5), seed=1)
    fixed = f"{__name__}:{OwnerLendsToAll.__name__}"
    cases = [
        ("ring", policy, brief),
        ("shared", policy, equals),
        ("owner alone", fixed, owner),
        ("owner and borrower", fixed, owner | {"borrower": tireless}),
    ]
    switch, results = SwitchOptions(slots=full_rate_slots()), []
    testbed = Testbed(HOSTS * _JOBS, LINK_BPS, switch=switch, delay_s=DELAY_S)
    with testbed.running() as (cluster, hosts, folder):
        for case, choice, jobs in cases:
            on_progress(f"timing: {case}")
            cluster.request("PUT", "/v1/policy", PolicyChoice.parse(choice).model_dump())
            results += _run(cluster, hosts, folder / case, jobs)
    if len({(result.job, result.digest) for result in results}) > len({r.job for r in results}):
        raise NetfoldError("a job's sums differ between the cases; there is no figure")
    return results


def _run(
    cluster: Cluster, hosts: list[str], folder: Path, jobs: Mapping[str, SyntheticJob]
) -> list[JobResult]:
    case, results = folder.name, []
    with ExitStack() as stack:
        running = {}
        for index, (name, load) in enumerate(jobs.items()):
            settings = {"NETFOLD_JOB": name, "NETFOLD_PATH": "ring" if case == "ring" else "auto"}
            command, own = load.command(folder / name / "rendezvous"), hosts[HOSTS * index :]
            ranks = RankProcesses(cluster, command, own[:HOSTS], folder / name, settings)
            running[name] = stack.enter_context(ranks)
        for name, ranks in running.items():
            ranks.wait()
            last = json.loads(ranks.log_path(0).read_text().splitlines()[-1])
            share = last["switch_bytes"] / (last["switch_bytes"] + last["ring_bytes"])
            results.append(JobResult(case, name, last["allreduce_s"], share, last["digest"]))
    return results
