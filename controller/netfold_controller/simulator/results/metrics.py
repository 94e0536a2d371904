"""The figures of a run, over the jobs of three or more workers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netfold_controller.simulator.engine import Outcome


@dataclass(frozen=True)
class Metrics:
    jobs: int
    mean_jct_s: float
    p95_jct_s: float
    deadline_misses: int
    avoidable_misses: int
    utilization: float
    fairness: float
    reallocations: int


class Load(NamedTuple):
    """Of one switch."""

    busy_s: float
    mean_need_slots: float  # for every job's full rate, over the busy time
    peak_need_slots: int
    peak_groups: int  # two-worker jobs too, which a policy also has to deal with


def loads(outcomes: Iterable[Outcome]) -> dict[str, Load]:
    """Of each switch that a job could gain from."""
    changes: defaultdict[str, list[tuple[float, int, int]]] = defaultdict(list)
    for outcome in outcomes:
        need = outcome.demand.full_rate_slots if outcome.job.counts else 0
        for switch in outcome.demand.switches:
            changes[switch] += [(outcome.start_s, 1, need), (outcome.finish_s, -1, -need)]
    found = {}
    for switch, steps in changes.items():
        times_s, group_steps, need_steps = np.array(sorted(steps)).T
        needs, spans_s = need_steps.cumsum()[:-1], np.diff(times_s)
        if busy_s := float(spans_s[needs > 0].sum()):
            mean = float((needs * spans_s).sum()) / busy_s
            found[switch] = Load(busy_s, mean, int(needs.max()), int(group_steps.cumsum().max()))
    return found


def measure(
    outcomes: Sequence[Outcome], bound: Sequence[Outcome], capacity: dict[str, int] | None
) -> Metrics:
    """`bound` is the run with unlimited memory. With no capacity, the peak need stands for it."""
    pairs = [pair for pair in zip(outcomes, bound, strict=True) if pair[0].job.counts]
    counted = [outcome for outcome, _ in pairs]
    jcts_s = np.array([outcome.jct_s for outcome in counted])
    speedups = np.array([o.ring_s / max(o.finish_s - o.start_s, 1e-9) for o in counted])
    offered = sum(
        load.busy_s * (load.peak_need_slots if capacity is None else capacity[switch])
        for switch, load in loads(counted).items()
    )
    used = sum(outcome.slot_seconds * len(outcome.demand.switches) for outcome in counted)
    return Metrics(
        jobs=len(counted),
        mean_jct_s=round(float(jcts_s.mean()), 6),
        p95_jct_s=round(float(np.percentile(jcts_s, 95)), 6),
        deadline_misses=sum(outcome.missed for outcome in counted),
        avoidable_misses=sum(outcome.missed and not best.missed for outcome, best in pairs),
        utilization=round(used / offered, 6) if offered else 0.0,
        fairness=round(float(speedups.mean() ** 2 / (speedups**2).mean()), 6),  # Jain's index
        reallocations=sum(outcome.reallocations for outcome in counted),
    )
