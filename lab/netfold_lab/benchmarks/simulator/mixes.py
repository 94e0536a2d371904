"""Draws mixes of jobs that are short of memory, and runs each in the lab and in the simulator."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from netfold import timing
from netfold.files import write_file
from netfold_lab.benchmarks.simulator.accuracy import RunAccuracy, bench_accuracy
from netfold_lab.benchmarks.time_sharing import DELAY_S, ROUND_TRIP_S
from netfold_lab.experiments.plan import plan_runs
from netfold_lab.experiments.record import RunRecord
from netfold_lab.experiments.runner import ExperimentRunner

_JOBS = 4
# On two cores, faster links for this many hosts would make the processor the limit.
_LINK_BPS = 40e6
_FULL_RATE_SLOTS = timing.full_rate_slots(timing.Profile(2, 1, 0, _LINK_BPS, ROUND_TRIP_S))
_POLICIES = [f"static,shares={_JOBS}", "fcfs", "fair", "jct"]


class MixRun(NamedTuple):
    """One mix under one policy, with how many jobs ever had a partial lease and a borrowed one."""

    seed: int
    policy: str
    accuracy: RunAccuracy
    partial: int
    borrowing: int


def draw_mix(seed: int, length_s: float) -> dict[str, Any]:
    """Returns an experiment whose jobs each take about `length_s` on the ring."""
    dice = random.Random(seed)
    jobs, hosts = [], 0
    for number in range(1, 1 + _JOBS):
        members, size_bytes = dice.choice([3, 4, 4]), dice.randint(3, 8) * 2**19
        ring_s = timing.allreduce_time_s(timing.Profile(members, size_bytes, 0, _LINK_BPS, 1), 0)
        step_s = ring_s / dice.uniform(0.2, 0.9)
        steps = max(2, round(length_s * dice.uniform(0.7, 1.3) / step_s))
        jobs.append(
            {
                "name": f"job{number}",
                "hosts": [f"h{hosts + n}" for n in range(1, 1 + members)],
                "start": f"{number - 1}s",
                "load": {"size": size_bytes, "steps": steps, "compute": f"{step_s - ring_s:.3f}s"},
            }
        )
        hosts += members
    return {
        "name": f"Mix {seed}",
        "topology": f"star:{hosts}",
        "link": {"rate": f"{_LINK_BPS:.0f}bit/s", "delay": f"{DELAY_S}s"},
        "slots": round(_FULL_RATE_SLOTS * dice.uniform(1.2, 1.8)),
        "jobs": jobs,
        "sweep": {"policy": _POLICIES},
    }


def bench_mixes(
    seeds: list[int], length_s: float, folder: Path, on_progress: Callable[[str], None]
) -> Iterator[MixRun]:
    """Leaves each mix's experiment, results and report in `folder`. It needs root and Mininet."""
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        write_file(path := folder / f"mix{seed}.yaml", yaml.safe_dump(draw_mix(seed, length_s)))
        runs = plan_runs(path, {})
        runner = ExperimentRunner(path, runs, folder / f"mix{seed}")
        for run in runs:
            on_progress(f"running mix {seed} under {run.policy}")
            runner.execute(run, lambda *_: None)
        accuracies = bench_accuracy(runner.output)
        for run, record, accuracy in zip(runs, runner.records, accuracies, strict=True):
            borrowing = len({loan.job for loan in record.loans})
            yield MixRun(seed, run.policy.name, accuracy, _count_partial(record), borrowing)


def _count_partial(record: RunRecord) -> int:
    return len({held.job for held in record.holdings if held.slots < 0.8 * _FULL_RATE_SLOTS})
