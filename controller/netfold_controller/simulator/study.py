"""Runs policies and sizes of memory on one trace in one scenario."""

import math
import statistics
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import cached_property
from typing import NamedTuple

from netfold import timing
from netfold.errors import InputError
from netfold.units import format_duration
from netfold_controller.memory.policies.loading import PolicyChoice, PolicyError
from netfold_controller.simulator.allocators import (
    BASELINES,
    Allocator,
    PolicyAllocator,
    UnlimitedMemory,
)
from netfold_controller.simulator.cluster import SimulatedCluster
from netfold_controller.simulator.engine import Engine, SimulationRun
from netfold_controller.simulator.results.metrics import RunMetrics, SwitchLoad, loads, measure
from netfold_controller.simulator.scenario import MemorySize, Scenario
from netfold_controller.simulator.traces.trace import ClusterTrace
from netfold_controller.simulator.workload import count_of, make_jobs

_MAX_SHARES = 16384  # `static` accepts no more.
_SHARES_RATIO = 1.4  # The search for its best number of shares goes in steps of this ratio.


class PolicyResult(NamedTuple):
    choice: PolicyChoice
    metrics: RunMetrics
    run: SimulationRun


class Study:
    """A study simulates one trace in one scenario, and caches the baselines that all runs share."""

    def __init__(self, trace: ClusterTrace, scenario: Scenario | None = None) -> None:
        """Raises InputError if no job could use a switch."""
        self.trace, self.scenario = trace, scenario or Scenario()
        self._cluster = SimulatedCluster(self.scenario)
        jobs, self._assumptions = make_jobs(trace, self.scenario)
        self.jobs = [job for job in jobs if self._cluster.fits(job.traced)]
        self.left_out = dict(trace.left_out)
        if too_large := len(jobs) - len(self.jobs):
            self.left_out["more workers than the topology has devices"] = too_large
        if not self.loads:
            refusals = {outcome.refusal for outcome in self.ring.outcomes} - {""}
            why = min(refusals, default="none has three or more hosts")
            rest = "".join(f"; {count} left out: {cause}" for cause, count in self.left_out.items())
            raise InputError(
                f"{trace.source}: no job could use a switch, so there is nothing to compare"
                f" ({count_of(len(self.jobs), 'job')}, and {why}{rest})"
            )

    @cached_property
    def ring(self) -> SimulationRun:
        """Returns the run without a switch."""
        return self._run(Allocator(), {})

    @cached_property
    def unlimited(self) -> SimulationRun:
        """Returns the run with unlimited memory."""
        return self._run(UnlimitedMemory(), {})

    @cached_property
    def ring_metrics(self) -> RunMetrics:
        return measure(self.ring.outcomes, self.unlimited.outcomes, None)

    @cached_property
    def loads(self) -> dict[str, SwitchLoad]:
        return loads(self.ring.outcomes)

    @property
    def need_slots(self) -> float:
        """Returns the busiest switch's mean need in the ring's run, which is 100% of memory."""
        return max(load.mean_need_slots for load in self.loads.values())

    def capacity(self, memory: MemorySize | None = None) -> dict[str, int]:
        """Returns each switch's slots: from `memory`, or else the topology or the default."""
        chip_slots = self.scenario.chip_slots
        slots = (memory or MemorySize(chip_slots)).to_slots(self.need_slots)
        topology = None if memory else self.scenario.topology
        stated = {
            s.name: s.slots for s in (topology.switches if topology else ()) if s.slots is not None
        }
        wanted = {name: stated.get(name, slots) for name in self._cluster.switches}
        return {name: min(count, chip_slots or count) for name, count in wanted.items()}

    def with_default_shares(self, choice: PolicyChoice, capacity: dict[str, int]) -> PolicyChoice:
        """Gives `static` its best number of shares, unless the choice has one."""
        return self._best_static(choice, capacity).choice if _lacks_shares(choice) else choice

    def _best_static(self, choice: PolicyChoice, capacity: dict[str, int]) -> PolicyResult:
        """Searches for the shares with the fewest avoidable misses, and then the shortest mean.

        It starts where a share gives the median job its full rate, and goes on in each direction
        for as long as that helps.
        """
        slots = max(capacity.values())
        most = min(max(load.peak_groups for load in self.loads.values()), slots // 2, _MAX_SHARES)
        demands = (outcome.demand for outcome in self.ring.outcomes if outcome.job.can_gain)
        start = slots // statistics.median_low(d.full_rate_slots for d in demands if d.switches)
        start = max(1, min(start, most))

        def attempt(shares: int) -> PolicyResult:
            parameters = choice.parameters | {"shares": shares}
            return self.simulate(PolicyChoice(name="static", parameters=parameters), capacity)

        best = attempt(start)
        for ratio in (_SHARES_RATIO, 1 / _SHARES_RATIO):
            for shares in _geometric_steps(start, ratio, most):
                if (result := attempt(shares)).metrics.rank >= best.metrics.rank:
                    break
                best = result
        return best

    def simulate(self, choice: PolicyChoice, capacity: dict[str, int]) -> PolicyResult:
        """Runs the trace under a policy or a baseline.

        Raises InputError if the policy cannot load, and PolicyError if it fails or breaks a limit.
        """
        if _lacks_shares(choice):
            return self._best_static(choice, capacity)
        if choice.name == "ring":
            run = self.ring
        elif choice.name == "unlimited":
            run = self.unlimited
        else:
            run = self._run(_allocator_for(choice), capacity)
        limit = None if choice.name == "unlimited" else capacity
        return PolicyResult(choice, measure(run.outcomes, self.unlimited.outcomes, limit), run)

    def notes(self, capacity: dict[str, int]) -> list[str]:
        """Returns the omissions, assumptions and limits behind the metrics."""
        notes = [f"{count_of(n, 'row')} left out: {why}" for why, n in self.left_out.items()]
        if rounded_up := self.trace.rounded_up:
            notes.append(f"{count_of(rounded_up, 'job')}: part of a GPU counts as one worker")
        notes += self._assumptions
        refusals = Counter(outcome.refusal for outcome in self.ring.outcomes if outcome.refusal)
        notes += [f"{count_of(n, 'job')}: on the ring, as {why}" for why, n in refusals.items()]
        return notes + self._limit_notes(max(capacity.values()))

    def _limit_notes(self, slots: int) -> list[str]:
        scenario, notes = self.scenario, []
        demands = (outcome.demand for outcome in self.ring.outcomes if outcome.job.can_gain)
        if limited := sum(
            timing.full_rate_slots(d.profile) > d.max_slots for d in demands if d.switches
        ):
            why = "below the link's rate even if unlimited, by its window or its max_slots"
            notes.append(f"{count_of(limited, 'job')}: {why}")
        shipped = scenario.format_slots(scenario.limits.slots)
        if slots == scenario.chip_slots:
            notes.append(
                f"no switch has more than {shipped}, which is all that {scenario.target} holds"
            )
        elif slots > scenario.limits.slots:
            notes.append(f"the shipped P4 program holds at most {shipped}")
        return notes

    def _run(self, allocator: Allocator, capacity: dict[str, int]) -> SimulationRun:
        engine = Engine(self.jobs, self._cluster, capacity, allocator, self.scenario)
        try:
            with redirect_stdout(sys.stderr):  # What a policy prints must not get into the report.
                return engine.run()
        except PolicyError as error:
            raise PolicyError(f"{error}, {format_duration(engine.now_s)} into the trace") from None


def _lacks_shares(choice: PolicyChoice) -> bool:
    return choice.name == "static" and "shares" not in choice.parameters


def _geometric_steps(start: int, ratio: float, most: int) -> Iterator[int]:
    """Yields whole numbers away from `start`, as far as 1 or `most`."""
    while (ratio > 1 and start < most) or (ratio < 1 < start):
        start = min(most, math.ceil(start * ratio)) if ratio > 1 else math.floor(start * ratio)
        yield start


def parse_policy_or_baseline(text: str) -> PolicyChoice:
    """Parses a baseline's name or a policy. Raises InputError if the policy cannot load."""
    is_baseline = text.strip().lower() in BASELINES
    choice = PolicyChoice.parse(text.lower() if is_baseline else text)
    _allocator_for(choice)
    return choice


def _allocator_for(choice: PolicyChoice) -> Allocator:
    """Raises InputError if there is no such policy, or its parameters are wrong."""
    if choice.name not in BASELINES:
        with redirect_stdout(sys.stderr):
            return PolicyAllocator(choice.load(), choice.name)
    if choice.parameters:
        raise InputError(f"{choice.name} is a baseline, and has no parameters")
    return BASELINES[choice.name]()
