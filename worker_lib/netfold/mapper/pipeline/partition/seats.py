"""What a stage would cost on each kind of device, and the orders in which they may be used."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Seat:
    """A place for one stage. The arrays have an entry for each operator."""

    times_s: np.ndarray  # infinite where it cannot run
    memory_bytes: np.ndarray
    capacity_bytes: float = math.inf
    # Seconds for each unit of a tensor's cost: if it crosses the border before the stage, if it
    # crosses the one after, and if the stage itself reads it from outside or makes it for others.
    entering_s: float = 0.0
    leaving_s: float = 0.0
    touching_s: float = 0.0
    pool: int = 0  # whose device it takes


@dataclass(frozen=True)
class Seating:
    """A machine whose states count the devices used so far. Each move seats one more stage."""

    seats: tuple[Seat, ...]
    moves: np.ndarray  # rows of (state, next state, seat), sorted; a state leads to higher ones
    is_final: np.ndarray  # for each state

    @classmethod
    def in_sequence(cls, seats: Sequence[Seat]) -> "Seating":
        moves = [(index, index + 1, index) for index in range(len(seats))]
        return cls(tuple(seats), np.array(moves), np.arange(len(seats) + 1) == len(seats))

    @classmethod
    def from_pools(
        cls, counts: Sequence[int], seat: Callable[[int, int], Seat], stages: int | None
    ) -> "Seating":
        """`seat(pool, position)`, in any order, for exactly `stages` stages or for any number."""
        most = stages or sum(counts)
        usages = itertools.product(*(range(count + 1) for count in counts))
        states = {used: n for n, used in enumerate(u for u in usages if sum(u) <= most)}
        seats: dict[Seat, int] = {}
        moves = []
        for used, state in states.items():
            for pool in range(len(counts)):
                if (more := (*used[:pool], used[pool] + 1, *used[pool + 1 :])) in states:
                    index = seats.setdefault(seat(pool, sum(used)), len(seats))
                    moves.append((state, states[more], index))
        is_final = [stages in (None, sum(used)) for used in states]
        return cls(tuple(seats), np.array(moves), np.array(is_final))


@dataclass(frozen=True)
class Partition:
    stage_of: np.ndarray  # for each operator
    seats: tuple[Seat, ...]  # for each stage
    max_load_s: float
    is_optimal: bool = False
