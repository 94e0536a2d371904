"""A synthetic job: a rank that sleeps, sums an array and checks the sum. It does not load torch.

Run it as a module. It prints one line of JSON when it ends.
"""

import hashlib
import json
import os
import random
import signal
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import netfold
from netfold.collective.settings import Settings
from netfold_controller.processes import python_module

WRONG_SUM = "got a wrong sum"
_PERIOD = 4099  # The input repeats after this many elements. A prime makes nearby blocks differ.
_WARM_UP_STEPS = 2  # Until then the policy has not heard of the job's rhythm.


@dataclass(frozen=True)
class SyntheticJob:
    """A job whose every step sleeps for `compute_s` and then sums `size_bytes` of float32.

    Each step's sleep is longer or shorter at random by up to the fraction `jitter`. A job that has
    any also begins at a random point of its first sleep.
    """

    size_bytes: int
    steps: int
    compute_s: float = 0
    seed: int = 0
    timeout_s: float = 60
    jitter: float = 0
    collectives: Sequence[str] = ("all_reduce",)  # A step starts them together.

    def command(self, rendezvous_folder: Path) -> list[str]:
        """Returns the command for one rank. It needs RANK and WORLD_SIZE in its environment."""
        return python_module(__name__, json.dumps(asdict(self)), rendezvous_folder)


class _Collective:
    """One of a step's collectives, which works in place on `array` and knows the right result."""

    def __init__(self, name: str, load: SyntheticJob, group: netfold.Group) -> None:
        length, rank, root = max(1, load.size_bytes // 4), group.rank, group.size - 1
        patterns = [_pattern(load.seed, each) for each in range(group.size)]
        self.name, self.own = name, np.resize(patterns[rank], length)
        self.array = np.empty_like(self.own)
        self.first_results: dict[int, NDArray[np.float32]] = {}
        shards = np.array_split(self.array, group.size)
        self.arguments = {
            "all_reduce": (self.array,),
            "reduce_scatter": (shards[rank], shards),
            "all_gather": (shards, shards[rank]),
            "reduce": (self.array, root),
            "broadcast": (self.array, root),
        }[name]

        def shard_of(pattern: NDArray[np.float32], owner: int) -> NDArray[np.float32]:
            return np.array_split(np.resize(pattern, length), group.size)[owner]

        total = np.asarray(np.sum(patterns, axis=0, dtype=np.float64), np.float32)
        relative_bound = Settings.from_environment().numbers.error_bound(group.size)
        self._bound = (relative_bound + group.size * 2.0**-22) * np.abs(patterns).max()
        self._result = self.array
        if name == "reduce_scatter":
            self._result, self._exact = shards[rank], shard_of(total, rank)
        elif name == "all_gather":
            self._exact, self._bound = np.concatenate([*map(shard_of, patterns, count())]), 0
        elif name == "broadcast":
            self._exact, self._bound = np.resize(patterns[root], length), 0
        else:
            self._exact = np.resize(total, length) if name != "reduce" or rank == root else self.own

    def is_right(self, rounding: int) -> bool:
        """Each rounding's first result must be within the bound, and later ones equal to it."""
        if rounding in self.first_results:
            return np.array_equal(self._result, self.first_results[rounding])
        self.first_results[rounding] = self._result.copy()
        return bool(np.abs(self._result - self._exact).max(initial=0) <= self._bound)


def _pattern(seed: int, rank: int) -> NDArray[np.float32]:
    return np.random.default_rng([seed, rank]).standard_normal(_PERIOD, np.float32)


def _run_together(collectives: list[_Collective], group: netfold.Group) -> None:
    *earlier, last = collectives
    started = [getattr(group, f"start_{each.name}")(*each.arguments) for each in earlier]
    getattr(group, last.name)(*last.arguments)
    for future in started:
        future.result()


def _digest(collectives: list[_Collective]) -> str:
    """Covers the results that every rank gets."""
    shared = (each for each in collectives if each.name not in ("reduce_scatter", "reduce"))
    results = (each.first_results[0].tobytes() for each in shared if each.first_results)
    return hashlib.sha256(b"".join(results)).hexdigest()[:16]


def run_steps(load: SyntheticJob, group: netfold.Group) -> dict[str, object]:
    """Runs one rank's steps, and returns its times, its results' digest and its counters.

    Raises NetfoldError if a result is outside the error bound, or differs by a bit from the first.
    """
    collectives = [_Collective(name, load, group) for name in load.collectives]
    has_wide_lanes = Settings.from_environment().numbers.lane_bits == 32
    is_lone_sum = len(collectives) == 1 and "reduce" in collectives[0].name
    steps_s, sums_s = [], []
    dice = random.Random(load.seed)  # Every rank draws the same.
    for step in range(load.steps):
        start_s = time.monotonic()
        # Scaling by a power of two makes steps differ, and changes only the sum's exponents.
        # With 16-bit lanes it also changes the rounding, so each scale has its own first sum.
        power, rounding = (step % 7, 0) if has_wide_lanes else (step % 2, step % 2)
        scale = np.float32(2.0**power)
        for each in collectives:
            np.multiply(each.own, scale, out=each.array)
        compute_s = load.compute_s * (1 + dice.uniform(-load.jitter, load.jitter))
        if load.jitter and not step:
            compute_s *= dice.random()
        time.sleep(max(0, start_s + compute_s - time.monotonic()))
        summing_from_s = time.monotonic()
        _run_together(collectives, group)
        sums_s.append(time.monotonic() - summing_from_s)
        if not is_lone_sum:  # A lone sum is a step without being marked as one.
            group.mark_step()
        for each in collectives:
            each.array /= scale
            if not each.is_right(rounding):
                where = f"in step {step}, from {each.name}"
                raise netfold.NetfoldError(f"rank {group.rank} {WRONG_SUM} {where}")
        steps_s.append(time.monotonic() - start_s)
    return {
        "steps": len(steps_s),
        "step_s": float(np.median(steps_s[len(steps_s) // 2 :])) if steps_s else None,
        "allreduce_s": float(np.mean(sums_s[_WARM_UP_STEPS:] or sums_s)) if sums_s else None,
        "digest": _digest(collectives),
        **asdict(group.stats()),
    }


def _main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    load, store = SyntheticJob(**json.loads(sys.argv[1])), netfold.FolderStore(sys.argv[2])
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    try:
        with netfold.Group(store, rank, size, load.timeout_s) as group:
            print(json.dumps(run_steps(load, group)))
    except netfold.NetfoldError as error:
        sys.exit(f"netfold: {error}")


if __name__ == "__main__":
    _main()
