"""Where the mapper's benchmarks find their data, and how they print."""

import os
import resource
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path


def data_folder(name: str) -> Path:
    if not (folder := os.environ.get("NETFOLD_DATA")):
        sys.exit(f"set NETFOLD_DATA to the folder that holds {name}")
    return Path(folder) / name


def print_markdown(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


class Clock:
    """From when it is made. Memory is the process's peak so far."""

    def __init__(self) -> None:
        self._wall_s, self._cpu_s = time.monotonic(), time.process_time()

    def read(self) -> tuple[str, str, str]:
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        cpu_s, wall_s = time.process_time() - self._cpu_s, time.monotonic() - self._wall_s
        return f"{cpu_s:.1f}", f"{wall_s:.1f}", f"{peak_mib:.0f}"


CLOCK_COLUMNS = ("CPU s", "Wall s", "Peak MiB")
