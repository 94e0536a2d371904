"""What a stage would cost on each kind of device, and the orders in which they may be used."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class StageCost:
    """What a stage costs on one group of devices. The arrays have an entry for each operator."""

    times_s: np.ndarray  # infinite where it cannot run
    memory_bytes: np.ndarray
    capacity_bytes: float = math.inf
    # These are seconds for each unit of a tensor's cost. They apply if it crosses the boundary
    # before the stage, if it crosses the one after, and if the stage itself imports or exports it.
    entering_s: float = 0.0
    leaving_s: float = 0.0
    touching_s: float = 0.0
    pool: int = 0  # whose device it takes
    buffers: int = 0  # of memory, for each unit of cost that crosses either of its boundaries


@dataclass(frozen=True)
class DeviceChoices:
    """The orders in which stages may take devices, as a state machine.

    A state counts the devices used so far. Each move adds one stage, with its `StageCost`.
    """

    stage_costs: tuple[StageCost, ...]
    moves: np.ndarray  # rows of (state, next state, cost index), sorted; states only rise
    is_final: np.ndarray  # for each state

    @classmethod
    def in_sequence(cls, stage_costs: Sequence[StageCost]) -> "DeviceChoices":
        """Allows one order only, in which stage n has the nth cost."""
        moves = [(index, index + 1, index) for index in range(len(stage_costs))]
        return cls(
            tuple(stage_costs), np.array(moves), np.arange(len(stage_costs) + 1) == len(stage_costs)
        )

    @classmethod
    def from_pools(
        cls, counts: Sequence[int], stage_cost: Callable[[int, int], StageCost], stages: int | None
    ) -> "DeviceChoices":
        """Lets each stage take a device from any pool that has one left.

        `stage_cost(pool, position)` gives the cost. With `stages` None, any number of stages will
        do.
        """
        maximum = stages or sum(counts)
        usages = itertools.product(*(range(count + 1) for count in counts))
        states = {used: n for n, used in enumerate(u for u in usages if sum(u) <= maximum)}
        stage_costs: dict[StageCost, int] = {}
        moves = []
        for used, state in states.items():
            for pool in range(len(counts)):
                if (more := (*used[:pool], used[pool] + 1, *used[pool + 1 :])) in states:
                    index = stage_costs.setdefault(stage_cost(pool, sum(used)), len(stage_costs))
                    moves.append((state, states[more], index))
        is_final = [stages in (None, sum(used)) for used in states]
        return cls(tuple(stage_costs), np.array(moves), np.array(is_final))


@dataclass(frozen=True)
class Partition:
    """An assignment of operators to stages, and the load on its busiest stage."""

    stage_of: np.ndarray  # for each operator
    stage_costs: tuple[StageCost, ...]  # for each stage
    max_load_s: float
    is_optimal: bool = False
