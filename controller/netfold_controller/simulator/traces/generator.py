"""A seeded trace with the habits of a research cluster: sweeps in bursts, and a long tail."""

import math
import random
from collections.abc import Iterator

from netfold_controller.simulator.models import MEASURED

_WORKERS = {1: 25, 2: 5, 4: 20, 8: 35, 16: 10, 32: 5}  # and the percentage of jobs with so many
_MEDIAN_S, _SPREAD = 3600, 1.0  # of a log-normal duration
_BURST = 3  # jobs, on average


def generate(jobs: int, running: float, seed: int) -> Iterator[dict[str, object]]:
    """Rows of a CSV. On the ring, `running` jobs run at once on average."""
    draw = random.Random(seed)
    between_bursts_s = _BURST * _MEDIAN_S * math.exp(_SPREAD**2 / 2) / running
    now_s = 0.0
    for number in range(1, jobs + 1):
        if draw.random() < 1 / _BURST:
            now_s += draw.expovariate(1 / between_bursts_s)
        name, model = draw.choice(list(MEASURED.items()))
        submit_s = round(now_s)
        duration_s = max(60, round(draw.lognormvariate(math.log(_MEDIAN_S), _SPREAD)))
        yield {
            "job": f"job{number}",
            "submit": submit_s,
            "workers": draw.choices(list(_WORKERS), list(_WORKERS.values()))[0],
            "duration": duration_s,
            "deadline": submit_s + round(duration_s * draw.uniform(0.5, 1.5)),
            "model": name,
            "batch": model.batch * draw.choice((1, 2)),
        }
