"""Dynamic programming over down-sets, to minimise the load on the busiest stage."""

import math

import numpy as np

from netfold.mapper.pipeline.partition.down_sets import DownSets
from netfold.mapper.pipeline.partition.stage_costs import DeviceChoices, Partition

_TOLERANCE = 1 + 1e-9  # sums of floats taken in another order


class TooMuchWorkError(Exception):
    """The search used up its `max_steps` before it finished."""


def best_partition(
    cuts: DownSets, choices: DeviceChoices, ceiling_s: float = math.inf, max_steps: float = math.inf
) -> Partition | None:
    """Returns the best partition whose boundaries are among `cuts`.

    It returns None if none fits under `ceiling_s`, and raises `TooMuchWorkError` after `max_steps`.
    `best[state, cut]` is the minimum load with which the devices of that state hold that down-set.
    """
    stage_costs = choices.stage_costs
    can_run = np.array([np.isfinite(stage_cost.times_s) for stage_cost in stage_costs])
    times = np.where(can_run, [stage_cost.times_s for stage_cost in stage_costs], 0.0)
    time, unrunnable = cuts.totals(list(times)), cuts.totals(list(~can_run))
    memory = cuts.totals([stage_cost.memory_bytes for stage_cost in stage_costs])
    capacity, entering, leaving, touching, buffers = np.array(
        [
            (s.capacity_bytes * _TOLERANCE, s.entering_s, s.leaving_s, s.touching_s, s.buffers)
            for s in stage_costs
        ]
    ).T[:, :, None]
    ceiling_s = min(ceiling_s * _TOLERANCE, 1e200)
    work, power = _work_and_power(times, can_run, choices)
    [work_done] = cuts.totals([work])
    can_finish = work_done[-1] - work_done <= power[:, None] * ceiling_s

    best = np.full((len(choices.is_final), len(cuts)), math.inf)
    predecessor = np.zeros((*best.shape, 2), dtype=np.int32)  # the move, and the cut before it
    best[0, 0] = 0.0
    for lower in range(len(cuts) - 1):
        is_live = (best[:, lower] <= ceiling_s) & can_finish[:, lower]
        if not len(live := np.flatnonzero(is_live[choices.moves[:, 0]])):
            continue
        uppers = cuts.supersets(lower)
        if (max_steps := max_steps - len(uppers) * len(live) - len(cuts) / 8) < 0:
            raise TooMuchWorkError
        sources, targets, stage_cost = choices.moves[live].T
        before, after = (stage_cost[:, None], lower), np.ix_(stage_cost, uppers)
        load = time[after] - time[before]
        load += (
            entering[stage_cost] * cuts.crossing[lower]
            + leaving[stage_cost] * cuts.crossing[uppers]
        )
        if touching.any():
            load += touching[stage_cost] * cuts.touching(lower, uppers)
        buffered = buffers[stage_cost] * (cuts.crossing[lower] + cuts.crossing[uppers])
        is_over = memory[after] - memory[before] + buffered > capacity[stage_cost]
        load[is_over | (unrunnable[after] > unrunnable[before])] = math.inf
        load = np.maximum(load, best[sources, lower, None])
        rows, columns = np.nonzero(load < best[np.ix_(targets, uppers)])
        # Two moves may reach one state. Of repeated indices the last is stored, so sort for it.
        if len(choices.moves) >= len(best):
            falling = np.argsort(-load[rows, columns])
            rows, columns = rows[falling], columns[falling]
        best[targets[rows], uppers[columns]] = load[rows, columns]
        predecessor[targets[rows], uppers[columns], 0] = live[rows]
        predecessor[targets[rows], uppers[columns], 1] = lower

    finals = np.where(choices.is_final, best[:, -1], math.inf)
    if finals.min() > ceiling_s:
        return None
    state, cut = int(finals.argmin()), len(cuts) - 1
    boundaries, taken = [], []
    while cut:
        move, cut = predecessor[state, cut]
        state, _, index = choices.moves[move]
        boundaries.append(cut)
        taken.append(stage_costs[index])
    stage_of_unit = (~cuts.members[boundaries]).sum(axis=0) - 1
    return Partition(
        stage_of_unit[cuts.unit_graph.unit_of], tuple(taken[::-1]), float(finals.min())
    )


def load_bound_s(choices: DeviceChoices) -> float:
    """Returns a lower bound, as if work could be split at will and tensors moved for nothing."""
    times = np.array([stage_cost.times_s for stage_cost in choices.stage_costs])
    can_run = np.isfinite(times)
    work, power = _work_and_power(np.where(can_run, times, 0.0), can_run, choices)
    return float(max(work.sum() / power[0], times.min(axis=0).max()))


def _work_and_power(
    times: np.ndarray, can_run: np.ndarray, choices: DeviceChoices
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each operator's minimum work, and the total speed of each state's unused devices.

    Any positive speeds give a true bound. These make it tight when devices differ only in speed.
    """
    speeds = 1 / np.maximum(times.sum(axis=1), 1e-12)
    work = np.where(can_run, times * speeds[:, None], math.inf).min(axis=0)
    power = np.zeros(len(choices.is_final))
    for state, following, stage_cost in choices.moves[::-1]:
        power[state] = max(power[state], power[following] + speeds[stage_cost])
    return np.where(can_run.any(axis=0), work, 0.0), power
