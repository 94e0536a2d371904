"""Computes the metrics of a run, over the jobs of three or more hosts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netfold_controller.simulator.engine import JobOutcome


@dataclass(frozen=True)
class RunMetrics:
    """These fields are keys of `netfold simulate --json`, which docs/simulator.md defines."""

    jobs: int
    mean_jct_s: float
    p95_jct_s: float
    deadline_misses: int
    avoidable_misses: int
    utilization: float
    fairness: float
    reallocations: int

    @property
    def rank(self) -> tuple[int, float]:
        """Orders runs from the best: by their avoidable misses, and then by their mean."""
        return self.avoidable_misses, self.mean_jct_s


class SwitchLoad(NamedTuple):
    """A load describes how much memory the jobs of a run wanted from one switch."""

    busy_s: float
    mean_need_slots: float  # for every job's full rate, over the busy time
    peak_need_slots: int
    peak_groups: int  # including two-host jobs, which a policy sees too


def loads(outcomes: Iterable[JobOutcome]) -> dict[str, SwitchLoad]:
    """Returns the load on each switch that some job could gain from."""
    changes: defaultdict[str, list[tuple[float, int, int]]] = defaultdict(list)
    for outcome in outcomes:
        need = outcome.demand.full_rate_slots if outcome.job.can_gain else 0
        for switch in outcome.demand.switches:
            changes[switch] += [(outcome.start_s, 1, need), (outcome.finish_s, -1, -need)]
    found = {}
    for switch, steps in changes.items():
        times_s, group_steps, need_steps = np.array(sorted(steps)).T
        needs, spans_s = need_steps.cumsum()[:-1], np.diff(times_s)
        if busy_s := float(spans_s[needs > 0].sum()):
            mean = float((needs * spans_s).sum()) / busy_s
            found[switch] = SwitchLoad(
                busy_s, mean, int(needs.max()), int(group_steps.cumsum().max())
            )
    return found


def measure(
    outcomes: Sequence[JobOutcome], unlimited: Sequence[JobOutcome], capacity: dict[str, int] | None
) -> RunMetrics:
    """Computes a run's metrics, given the same jobs' outcomes with unlimited memory.

    Without a capacity, utilization is relative to the peak need.
    """
    pairs = [pair for pair in zip(outcomes, unlimited, strict=True) if pair[0].job.can_gain]
    counted = [outcome for outcome, _ in pairs]
    jcts_s = np.array([outcome.jct_s for outcome in counted])
    speedups = np.array([o.ring_s / max(o.finish_s - o.start_s, 1e-9) for o in counted])
    available = sum(
        load.busy_s * (load.peak_need_slots if capacity is None else capacity[switch])
        for switch, load in loads(counted).items()
    )
    used = sum(outcome.slot_seconds * len(outcome.demand.switches) for outcome in counted)
    return RunMetrics(
        jobs=len(counted),
        mean_jct_s=round(float(jcts_s.mean()), 6),
        p95_jct_s=round(float(np.percentile(jcts_s, 95)), 6),
        deadline_misses=sum(outcome.missed for outcome in counted),
        avoidable_misses=sum(outcome.missed and not best.missed for outcome, best in pairs),
        utilization=round(used / available, 6) if available else 0.0,
        fairness=round(float(speedups.mean() ** 2 / (speedups**2).mean()), 6),  # Jain's index
        reallocations=sum(outcome.reallocations for outcome in counted),
    )
