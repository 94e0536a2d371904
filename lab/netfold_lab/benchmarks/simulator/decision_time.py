"""Measures the processor time that each built-in policy takes for one decision."""

import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

from netfold.timing import Profile
from netfold_controller.memory.policies import Demand, Snapshot
from netfold_controller.memory.policies.loading import BUILT_IN, PolicyChoice, decide

SCARCE_SLOTS, AMPLE_SLOTS = 16_384, 1_000_000
_LEAVES = [f"leaf{number}" for number in range(8)]


@dataclass(frozen=True)
class DecisionTime:
    """These are a policy's median times, with SCARCE_SLOTS and AMPLE_SLOTS on each switch."""

    policy: str
    scarce_s: float
    ample_s: float


def bench_decisions(groups: int, repeats: int) -> Iterator[DecisionTime]:
    """Times each policy, with the controller's checks, on random groups in a leaf-spine network."""
    rng = random.Random(0)

    def median_s(choice: PolicyChoice, slots: int) -> float:
        policy, state, times_s = choice.load(), None, []
        for _ in range(repeats):
            # Measured profiles change at every decision, so no cache may help here either.
            demands = tuple(_random_demand(rng, str(number)) for number in range(groups))
            snapshot = Snapshot(demands, dict.fromkeys(["spine", *_LEAVES], slots), state)
            began_s = time.process_time()
            state = decide(policy, choice.name, snapshot).state
            times_s.append(time.process_time() - began_s)
        return statistics.median(times_s)

    for name in BUILT_IN:
        choice = PolicyChoice(name=name, parameters={"shares": groups} if name == "static" else {})
        yield DecisionTime(name, median_s(choice, SCARCE_SLOTS), median_s(choice, AMPLE_SLOTS))


def _random_demand(rng: random.Random, group_id: str) -> Demand:
    profile = Profile(rng.randint(2, 32), rng.uniform(1e7, 1e9), rng.random(), 25e9, 1e-4)
    return Demand(
        id=group_id,
        job="job",
        switches=("spine", *rng.sample(_LEAVES, 2)),
        profile=profile,
        slots=rng.randint(0, 32),
        age_s=rng.uniform(0, 1000),
        deadline_s=rng.uniform(300, 1500),
        steps_left=1000,
        can_borrow=True,
        can_lend=True,
    )
