"""How long a decision takes for 1,000 groups, and how a simulation's cost grows with its jobs."""

import random
import tempfile
import time
from pathlib import Path

from netfold.files.csv_writing import write_csv
from netfold.timing import Profile
from netfold_controller.memory.policies import Demand, Snapshot
from netfold_controller.memory.policies.loading import BUILT_IN, PolicyChoice, decide
from netfold_controller.simulator.study import Study
from netfold_controller.simulator.traces import load_trace
from netfold_controller.simulator.traces.generator import generate

_LEAVES = [f"leaf{number}" for number in range(8)]


def _snapshot(draw: random.Random, slots: int, state: object) -> Snapshot:
    """Every profile is new, as measured ones are, so no cache helps."""
    groups = []
    for number in range(1000):
        profile = Profile(draw.randint(2, 32), draw.uniform(1e7, 1e9), draw.random(), 25e9, 1e-4)
        groups.append(
            Demand(
                str(number),
                "job",
                ("spine", *draw.sample(_LEAVES, 2)),
                profile,
                slots=draw.randint(0, 32),
                age_s=draw.uniform(0, 1000),
                deadline_s=draw.uniform(300, 1500),
                steps_left=1000,
            )
        )
    return Snapshot(tuple(groups), dict.fromkeys(["spine", *_LEAVES], slots), state)


def time_decisions() -> None:
    draw = random.Random(0)
    for name in BUILT_IN:
        policy = PolicyChoice(name=name, parameters={"shares": 1000} if name == "static" else {})
        medians_ms = []
        for slots in (16_384, 1_000_000):
            state, times_s = None, []
            for _ in range(9):
                snapshot, loaded = _snapshot(draw, slots, state), policy.load()
                began_s = time.process_time()
                state = decide(loaded, name, snapshot).state
                times_s.append(time.process_time() - began_s)
            medians_ms.append(1e3 * sorted(times_s)[4])
        print(f"{name:9} {medians_ms[0]:5.1f} ms if memory is short, {medians_ms[1]:5.1f} if not")


def time_simulations(folder: Path) -> None:
    for jobs in (2_000, 20_000):
        write_csv(path := folder / f"{jobs}.csv", generate(jobs, running=12, seed=0))
        began_s = time.process_time()
        study = Study(load_trace(path))
        study.simulate(PolicyChoice(name="deadline"), study.capacity())
        print(f"{jobs:,} jobs: {time.process_time() - began_s:.1f} s of processor time")


if __name__ == "__main__":
    time_decisions()
    with tempfile.TemporaryDirectory() as scratch:
        time_simulations(Path(scratch))
