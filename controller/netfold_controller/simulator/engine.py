"""Runs a simulation's event loop. Between events, a job steps at the rate that its slots allow."""

import heapq
import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from netfold import timing
from netfold_controller.memory.policies import Demand, Snapshot
from netfold_controller.simulator.allocators import Allocation, Allocator
from netfold_controller.simulator.cluster import GroupDemands, SimulatedCluster, queue_request
from netfold_controller.simulator.scenario import Scenario
from netfold_controller.simulator.workload import SimulatedJob

_HEARTBEAT_S = 1.0  # This is also the time between the live controller's decisions.
# The time before a job is measured is skipped where it is less than this share of the job.
_NEGLIGIBLE_SHARE = 0.005
_MAX_PERIODIC_DECISIONS = 50  # This limit is per job, and keeps a run's cost linear.
_NOTHING = Allocation()


class JobOutcome(NamedTuple):
    """An outcome records how one job fared in one run."""

    job: SimulatedJob
    start_s: float
    finish_s: float
    ring_s: float  # its running time with no slots
    reallocations: int
    slot_seconds: float  # counting only the slots that made it faster
    demand: Demand
    refusal: str
    mean_slots: float  # of its own, over its running time
    mean_borrowed_slots: float

    @property
    def jct_s(self) -> float:
        return self.finish_s - self.job.traced.submit_s

    @property
    def missed(self) -> bool:
        return self.finish_s > self.job.deadline_at + 1e-6  # Allow for rounding in a sum of times.


@dataclass(slots=True)
class _JobInProgress:
    job: SimulatedJob
    demands: GroupDemands
    start_s: float
    step_s: float = field(init=False)
    ring_s: float = field(init=False)
    measured_at: float = field(init=False)
    steps: float = 0  # done by `stepping_from_s`
    stepping_from_s: float = field(init=False)
    allocation: Allocation = _NOTHING
    useful_slots: float = 0
    slots_from_s: float = field(init=False)
    slot_seconds: float = 0
    own_slot_seconds: float = 0
    borrowed_slot_seconds: float = 0
    reallocations: int = 0

    def __post_init__(self) -> None:
        self.step_s = self._step_time_s(_NOTHING)
        self.ring_s = self.job.steps * self.step_s
        self.stepping_from_s = self.slots_from_s = self.measured_at = self.start_s
        if (unmeasured_s := self.step_s + _HEARTBEAT_S) > _NEGLIGIBLE_SHARE * self.ring_s:
            self.measured_at += unmeasured_s

    @property
    def finish_s(self) -> float:
        return self.stepping_from_s + max(0, self.job.steps - self.steps) * self.step_s

    @property
    def detour_s(self) -> float:
        return timing.detour_s(self.demands.measured.profile.ranks, self.demands.hop_s)

    @property
    def own_slots(self) -> float:
        return 0 if self.allocation.owner else self.allocation.slots

    @property
    def total_useful_slots(self) -> float:
        return self.useful_slots * len(self.demands.measured.switches)

    def steps_by(self, now_s: float) -> float:
        return self.steps + max(0, now_s - self.stepping_from_s) / self.step_s

    def allocate(
        self, allocation: Allocation, useful_slots: float, now_s: float, stall_s: float
    ) -> None:
        self.steps = self.steps_by(now_s)
        self.stepping_from_s = max(self.stepping_from_s, now_s + stall_s)
        self._count_slots(now_s)
        self.allocation, self.useful_slots = allocation, useful_slots
        self.step_s = self._step_time_s(allocation)

    def _step_time_s(self, allocation: Allocation) -> float:
        profile, hop_s = self.demands.measured.profile, self.demands.hop_s
        slots, availability = allocation.slots, allocation.availability
        allreduce_s = timing.delayed_allreduce_time_s(profile, slots, availability, hop_s)
        return timing.step_time_with_s(profile, allreduce_s)

    def _count_slots(self, now_s: float) -> None:
        held_s, self.slots_from_s = now_s - self.slots_from_s, now_s
        self.slot_seconds += self.useful_slots * held_s
        self.own_slot_seconds += self.own_slots * held_s
        self.borrowed_slot_seconds += (self.allocation.slots - self.own_slots) * held_s

    def demand(self, now_s: float) -> Demand:
        """Returns only what the live controller would know, which excludes the true length."""
        job, is_measured = self.job, now_s >= self.measured_at
        seen = self.demands.measured if is_measured else self.demands.unmeasured
        return Demand(
            id=seen.id,
            job=seen.job,
            switches=seen.switches,
            profile=seen.profile,
            slots=int(self.own_slots),
            min_slots=seen.min_slots,
            max_slots=seen.max_slots,
            weight=seen.weight,
            age_s=now_s - self.start_s,
            deadline_s=job.deadline_at - now_s if job.deadline_at < math.inf else None,
            steps_left=max(0, job.declared_steps - self.steps_by(now_s)) if is_measured else None,
            tenant=seen.tenant,
            can_borrow=seen.can_borrow,
            can_lend=seen.can_lend,
            borrows_from=self.allocation.owner,
            min_useful_slots=seen.min_useful_slots,
        )

    def outcome(self, now_s: float) -> JobOutcome:
        self._count_slots(now_s)
        running_s = now_s - self.start_s or 1
        _, demand, refusal, _ = self.demands
        return JobOutcome(
            self.job,
            self.start_s,
            now_s,
            self.ring_s,
            self.reallocations,
            self.slot_seconds,
            demand,
            refusal,
            self.own_slot_seconds / running_s,
            self.borrowed_slot_seconds / running_s,
        )


class SimulationRun(NamedTuple):
    outcomes: list[JobOutcome]  # in the order of the jobs
    slots_in_use: list[tuple[float, float]]  # the time of each change, and the new total


class Engine:
    """An engine runs a list of jobs, in order of submission, once under one allocator."""

    def __init__(
        self,
        jobs: Sequence[SimulatedJob],
        cluster: SimulatedCluster,
        capacity: Mapping[str, int],
        allocator: Allocator,
        scenario: Scenario,
    ) -> None:
        self.now_s = 0.0
        self._jobs = {str(index): job for index, job in enumerate(jobs)}  # Names may repeat.
        self._cluster, self._capacity = cluster, capacity
        self._allocator, self._scenario = allocator, scenario
        self._queue = cluster.new_queue()
        self._arrivals = deque(self._jobs.items())
        self._running: dict[str, _JobInProgress] = {}
        # These are the running jobs that a switch could sum for, oldest first.
        self._groups: dict[str, _JobInProgress] = {}
        self._finishes: list[tuple[float, str]] = []  # This heap may hold stale entries.
        self._decide_at = math.inf
        self._outcomes: dict[str, JobOutcome] = {}
        self._slots_in_use = 0.0

    def run(self) -> SimulationRun:
        """Runs every job to its end. After a PolicyError, `now_s` is the time of the failure."""
        history = [(0.0, 0.0)]
        while self._arrivals or self._running:
            arrival_s = self._arrivals[0][1].traced.submit_s if self._arrivals else math.inf
            self.now_s = min(arrival_s, self._next_finish_s(), self._decide_at)
            if self._finish_and_submit() and self._queue.waiting:
                for job_id, hosts in self._queue.schedule(self.now_s, self._free_slots()).items():
                    self._start(job_id, hosts)
            if self._decide_at <= self.now_s:
                self._decide()
            if self._slots_in_use != history[-1][1]:
                history.append((self.now_s, self._slots_in_use))
        return SimulationRun([self._outcomes[job_id] for job_id in self._jobs], history)

    def _next_finish_s(self) -> float:
        while self._finishes:
            finish_s, job_id = self._finishes[0]
            if job_id in self._running and self._running[job_id].finish_s == finish_s:
                return finish_s
            heapq.heappop(self._finishes)
        return math.inf

    def _finish_and_submit(self) -> bool:
        """Ends the jobs that are done, queues those that arrive, and returns whether any did."""
        before = len(self._arrivals), len(self._running)
        while self._next_finish_s() <= self.now_s:
            _, job_id = heapq.heappop(self._finishes)
            running = self._running.pop(job_id)
            self._outcomes[job_id] = running.outcome(self.now_s)
            self._slots_in_use -= running.total_useful_slots
            self._queue.remove(job_id, self.now_s)
            if self._groups.pop(job_id, None):
                self._decide_at = self.now_s
        while self._arrivals and self._arrivals[0][1].traced.submit_s <= self.now_s:
            job_id, job = self._arrivals.popleft()
            self._queue.add(queue_request(job_id, job.traced))
        return before != (len(self._arrivals), len(self._running))

    def _free_slots(self) -> dict[str, int]:
        free = dict(self._capacity)
        if self._cluster.site and self._allocator.makes_leases:
            for running in self._groups.values():
                for switch in running.demands.measured.switches:
                    free[switch] -= int(running.own_slots)
        return free

    def _start(self, job_id: str, hosts: tuple[str, ...]) -> None:
        job = self._jobs[job_id]
        running = _JobInProgress(job, self._cluster.demands(job_id, job, hosts), self.now_s)
        self._running[job_id] = running
        heapq.heappush(self._finishes, (running.finish_s, job_id))
        if running.demands.measured.switches:
            self._groups[job_id], self._decide_at = running, self.now_s
            slots = self._allocator.slots_at_start(running.demands.measured)
            self._grant(job_id, Allocation(slots))

    def _grant(self, job_id: str, allocation: Allocation) -> None:
        running = self._running[job_id]
        if allocation == (before := running.allocation):
            return
        stall_s = useful = 0.0
        # A borrower keeps its lease when only the other borrowers change.
        is_new_lease = (allocation.slots, allocation.owner) != (before.slots, before.owner)
        if is_new_lease and self._allocator.makes_leases and self.now_s > running.start_s:
            running.reallocations += 1
            stall_s = self._scenario.reallocation_s + running.detour_s
        if running.job.can_gain and not allocation.owner:
            useful = self._allocator.useful_slots(running.demands.measured, allocation.slots)
        self._slots_in_use -= running.total_useful_slots
        running.allocate(allocation, useful, self.now_s, stall_s)
        self._slots_in_use += running.total_useful_slots
        heapq.heappush(self._finishes, (running.finish_s, job_id))

    def _decide(self) -> None:
        self._decide_at = math.inf
        if not (self._groups and self._allocator.shares_memory):
            return
        groups, is_policy = self._groups.values(), self._allocator.makes_leases
        demands = (g.demand(self.now_s) if is_policy else g.demands.measured for g in groups)
        measured = {job_id: running.demands.measured for job_id, running in self._groups.items()}
        shared = self._allocator.share(Snapshot(tuple(demands), dict(self._capacity)), measured)
        for job_id in self._groups:
            self._grant(job_id, shared.get(job_id, _NOTHING))
        if is_policy:
            measurements = (g.measured_at for g in groups if g.measured_at > self.now_s)
            self._decide_at = min([self.now_s + self._decision_interval_s(), *measurements])

    def _decision_interval_s(self) -> float:
        """Returns the time until the next decision, if no job starts or ends first.

        A decision every second would take days on a trace of months, and gain little: what a policy
        sees changes slowly compared with the length of the shortest job.
        """
        # A policy that moves slots at every decision must still let its jobs finish.
        detour_s = max(running.detour_s for running in self._groups.values())
        min_s = 2 * (self._scenario.reallocation_s + detour_s)
        if self._scenario.decide_every_s:
            return max(min_s, self._scenario.decide_every_s)
        shortest_s = min(running.ring_s for running in self._groups.values())
        share = min(0.5, len(self._groups) / _MAX_PERIODIC_DECISIONS)
        return max(min_s, _HEARTBEAT_S, share * shortest_s)
