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
from dataclasses import asdict, dataclass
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

    def command(self, rendezvous_folder: Path) -> list[str]:
        """Returns the command for one rank. It needs RANK and WORLD_SIZE in its environment."""
        return python_module(__name__, json.dumps(asdict(self)), rendezvous_folder)


def _pattern(seed: int, rank: int) -> NDArray[np.float32]:
    return np.random.default_rng([seed, rank]).standard_normal(_PERIOD, np.float32)


def run_steps(load: SyntheticJob, group: netfold.Group) -> dict[str, object]:
    """Runs one rank's steps, and returns its times, its sum's digest and its counters.

    Raises NetfoldError if a sum is outside the error bound, or differs by a bit from the first.
    """
    length = max(1, load.size_bytes // 4)
    patterns = [_pattern(load.seed, rank) for rank in range(group.size)]
    own = np.resize(patterns[group.rank], length)
    exact = np.resize(np.sum(patterns, axis=0, dtype=np.float64).astype(np.float32), length)
    numbers = Settings.from_environment().numbers
    relative_bound = numbers.error_bound(group.size) + group.size * 2.0**-22
    bound = relative_bound * np.abs(patterns).max()

    array, steps_s, sums_s = np.empty_like(own), [], []
    dice = random.Random(load.seed)  # Every rank draws the same.
    first_sums: dict[int, NDArray[np.float32]] = {}
    for step in range(load.steps):
        start_s = time.monotonic()
        # Scaling by a power of two makes steps differ, and changes only the sum's exponents.
        # With 16-bit lanes it also changes the rounding, so each scale has its own first sum.
        if numbers.lane_bits == 32:
            power, rounding = step % 7, 0
        else:
            power = rounding = step % 2
        scale = np.float32(2.0**power)
        np.multiply(own, scale, out=array)
        compute_s = load.compute_s * (1 + dice.uniform(-load.jitter, load.jitter))
        if load.jitter and not step:
            compute_s *= dice.random()
        time.sleep(max(0, start_s + compute_s - time.monotonic()))
        summing_from_s = time.monotonic()
        group.all_reduce(array)
        sums_s.append(time.monotonic() - summing_from_s)
        array /= scale
        if rounding not in first_sums and np.abs(array - exact).max() <= bound:
            first_sums[rounding] = array.copy()
        elif rounding not in first_sums or not np.array_equal(array, first_sums[rounding]):
            raise netfold.NetfoldError(f"rank {group.rank} {WRONG_SUM} in step {step}")
        steps_s.append(time.monotonic() - start_s)
    return {
        "steps": len(steps_s),
        "step_s": float(np.median(steps_s[len(steps_s) // 2 :])) if steps_s else None,
        "allreduce_s": float(np.mean(sums_s[_WARM_UP_STEPS:] or sums_s)) if sums_s else None,
        "digest": hashlib.sha256(first_sums[0].tobytes() if first_sums else b"").hexdigest()[:16],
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
