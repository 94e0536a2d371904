"""The event loop. Between two events every job steps at a steady rate, which its slots set."""

import heapq
import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from netfold import timing
from netfold_controller.memory.policies import Demand, Snapshot
from netfold_controller.simulator.cluster import Cluster, Views, request_of
from netfold_controller.simulator.contenders import Contender
from netfold_controller.simulator.scenario import Scenario
from netfold_controller.simulator.workload import Job

_HEARTBEAT_S = 1.0  # and the time between the live controller's decisions
# The time before a job is measured is skipped where it is less than this share of the job.
_NEGLIGIBLE = 0.005
_TIMED_DECISIONS = 50  # that each job pays for at most, which keeps a run's cost linear


class Outcome(NamedTuple):
    job: Job
    start_s: float
    finish_s: float
    ring_s: float  # that it would have run with no slots
    reallocations: int
    slot_seconds: float  # of slots that made it faster
    demand: Demand
    refusal: str

    @property
    def jct_s(self) -> float:
        return self.finish_s - self.job.traced.submit_s

    @property
    def missed(self) -> bool:
        return self.finish_s > self.job.deadline_at + 1e-6  # the rounding of a sum of times


@dataclass(slots=True)
class _Running:
    job: Job
    views: Views
    start_s: float
    step_s: float = field(init=False)
    ring_s: float = field(init=False)
    measured_at: float = field(init=False)
    steps: float = 0  # done by `stepping_from_s`
    stepping_from_s: float = field(init=False)
    slots: float = 0
    useful_slots: float = 0
    slots_from_s: float = field(init=False)
    slot_seconds: float = 0
    reallocations: int = 0

    def __post_init__(self) -> None:
        self.step_s = timing.step_time_s(self.views.measured.profile, 0)
        self.ring_s = self.job.steps * self.step_s
        self.stepping_from_s = self.slots_from_s = self.measured_at = self.start_s
        if (blind_s := self.step_s + _HEARTBEAT_S) > _NEGLIGIBLE * self.ring_s:
            self.measured_at += blind_s

    @property
    def finish_s(self) -> float:
        return self.stepping_from_s + max(0, self.job.steps - self.steps) * self.step_s

    @property
    def useful_slots_in_all(self) -> float:
        return self.useful_slots * len(self.views.measured.switches)

    def steps_by(self, now_s: float) -> float:
        return self.steps + max(0, now_s - self.stepping_from_s) / self.step_s

    def set_slots(self, slots: float, useful_slots: float, now_s: float, stall_s: float) -> None:
        self.steps = self.steps_by(now_s)
        self.stepping_from_s = max(self.stepping_from_s, now_s + stall_s)
        self.slot_seconds += self.useful_slots * (now_s - self.slots_from_s)
        self.slots, self.useful_slots, self.slots_from_s = slots, useful_slots, now_s
        self.step_s = timing.step_time_s(self.views.measured.profile, slots)

    def demand(self, now_s: float) -> Demand:
        """Only what the live controller would know: never the true length, nor what is to come."""
        job, is_measured = self.job, now_s >= self.measured_at
        seen = self.views.measured if is_measured else self.views.unmeasured
        return Demand(
            seen.id,
            seen.job,
            seen.switches,
            seen.profile,
            int(self.slots),
            seen.min_slots,
            seen.max_slots,
            seen.weight,
            now_s - self.start_s,
            job.deadline_at - now_s if job.deadline_at < math.inf else None,
            max(0, job.declared_steps - self.steps_by(now_s)) if is_measured else None,
        )

    def outcome(self, now_s: float) -> Outcome:
        slot_seconds = self.slot_seconds + self.useful_slots * (now_s - self.slots_from_s)
        _, demand, refusal = self.views
        return Outcome(
            self.job,
            self.start_s,
            now_s,
            self.ring_s,
            self.reallocations,
            slot_seconds,
            demand,
            refusal,
        )


class Run(NamedTuple):
    outcomes: list[Outcome]  # in the order of the jobs
    slots_in_use: list[tuple[float, float]]  # from each time on, over all switches


class Engine:
    def __init__(
        self,
        jobs: Sequence[Job],
        cluster: Cluster,
        capacity: Mapping[str, int],
        contender: Contender,
        scenario: Scenario,
    ) -> None:
        self.now_s = 0.0
        self._jobs = {str(index): job for index, job in enumerate(jobs)}  # names may repeat
        self._cluster, self._capacity = cluster, capacity
        self._contender, self._scenario = contender, scenario
        self._queue = cluster.new_queue()
        self._arrivals = deque(self._jobs.items())
        self._running: dict[str, _Running] = {}
        self._groups: dict[str, _Running] = {}  # those that a switch could sum for, oldest first
        self._finishes: list[tuple[float, str]] = []  # a heap, with entries that are out of date
        self._decide_at = math.inf
        self._outcomes: dict[str, Outcome] = {}
        self._slots_in_use = 0.0

    def run(self) -> Run:
        history = [(0.0, 0.0)]
        while self._arrivals or self._running:
            arrival_s = self._arrivals[0][1].traced.submit_s if self._arrivals else math.inf
            self.now_s = min(arrival_s, self._next_finish_s(), self._decide_at)
            if self._come_and_go() and self._queue.waiting:
                for job_id, hosts in self._queue.schedule(self.now_s, self._free_slots()).items():
                    self._start(job_id, hosts)
            if self._decide_at <= self.now_s:
                self._decide()
            if self._slots_in_use != history[-1][1]:
                history.append((self.now_s, self._slots_in_use))
        return Run([self._outcomes[job_id] for job_id in self._jobs], history)

    def _next_finish_s(self) -> float:
        while self._finishes:
            finish_s, job_id = self._finishes[0]
            if job_id in self._running and self._running[job_id].finish_s == finish_s:
                return finish_s
            heapq.heappop(self._finishes)
        return math.inf

    def _come_and_go(self) -> bool:
        """Returns whether any job did."""
        before = len(self._arrivals), len(self._running)
        while self._next_finish_s() <= self.now_s:
            _, job_id = heapq.heappop(self._finishes)
            running = self._running.pop(job_id)
            self._outcomes[job_id] = running.outcome(self.now_s)
            self._slots_in_use -= running.useful_slots_in_all
            self._queue.remove(job_id, self.now_s)
            if self._groups.pop(job_id, None):
                self._decide_at = self.now_s
        while self._arrivals and self._arrivals[0][1].traced.submit_s <= self.now_s:
            job_id, job = self._arrivals.popleft()
            self._queue.add(request_of(job_id, job.traced))
        return before != (len(self._arrivals), len(self._running))

    def _free_slots(self) -> dict[str, int]:
        free = dict(self._capacity)
        if self._cluster.site and self._contender.makes_leases:
            for running in self._groups.values():
                for switch in running.views.measured.switches:
                    free[switch] -= int(running.slots)
        return free

    def _start(self, job_id: str, hosts: tuple[str, ...]) -> None:
        job = self._jobs[job_id]
        running = _Running(job, self._cluster.views(job_id, job, hosts), self.now_s)
        self._running[job_id] = running
        heapq.heappush(self._finishes, (running.finish_s, job_id))
        if running.views.measured.switches:
            self._groups[job_id], self._decide_at = running, self.now_s
            self._give(job_id, self._contender.slots_at_start(running.views.measured))

    def _give(self, job_id: str, slots: float) -> None:
        running = self._running[job_id]
        if slots == running.slots:
            return
        moves = self._contender.makes_leases and self.now_s > running.start_s
        running.reallocations += moves
        useful = self._contender.useful_slots(running.views.measured, slots) * running.job.counts
        self._slots_in_use -= running.useful_slots_in_all
        running.set_slots(slots, useful, self.now_s, self._scenario.reallocation_s if moves else 0)
        self._slots_in_use += running.useful_slots_in_all
        heapq.heappush(self._finishes, (running.finish_s, job_id))

    def _decide(self) -> None:
        self._decide_at = math.inf
        if not (self._groups and self._contender.shares_memory):
            return
        groups, is_policy = self._groups.values(), self._contender.makes_leases
        demands = (g.demand(self.now_s) if is_policy else g.views.measured for g in groups)
        slots = self._contender.share(Snapshot(tuple(demands), dict(self._capacity)))
        for job_id in self._groups:
            self._give(job_id, slots.get(job_id, 0))
        if is_policy:
            measurements = (g.measured_at for g in groups if g.measured_at > self.now_s)
            self._decide_at = min([self.now_s + self._pause_s(), *measurements])

    def _pause_s(self) -> float:
        """Until the next decision, if no job comes or goes.

        A decision every second would take days on a trace of months, and gain little: what a
        policy sees changes slowly against the length of the shortest job.
        """
        # A policy that moves slots at every decision must still let its jobs finish.
        least_s = 2 * self._scenario.reallocation_s
        if self._scenario.decide_every_s:
            return max(least_s, self._scenario.decide_every_s)
        shortest_s = min(running.ring_s for running in self._groups.values())
        share = min(0.5, len(self._groups) / _TIMED_DECISIONS)
        return max(least_s, _HEARTBEAT_S, share * shortest_s)
