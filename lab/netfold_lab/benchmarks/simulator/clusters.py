"""The policies on the public traces in $NETFOLD_DATA, as a Markdown table.

A cell is avoidable misses, then mean completion time as a share of the ring's.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from netfold.topology import load_topology
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.simulator.scenario import Memory, Scenario
from netfold_controller.simulator.study import Study
from netfold_controller.simulator.traces import load_trace

_POLICIES = ("static", "fcfs", "fair", "jct", "deadline", "shared", "unlimited")
_QUEUED = "leaf-spine:8x8,devices=8"


def _cases(data: Path) -> Iterator[tuple[str, Path, Scenario, str]]:
    itp = data / "itp-traces"
    for name in ("03", "04", "01", "02", "05", "08"):
        yield f"ITP {name}", itp / f"cluster{name}.csv", Scenario(), "50%"
    yield "ITP 195job", itp / "195job.csv", Scenario(), "50%"
    for path in sorted(data.glob("philly-traces/*.trace")):
        yield f"Philly {path.stem}", path, Scenario(draw_deadlines=True), "50%"
    path = itp / "cluster03.csv"
    for memory in ("25%", "100%", "200%"):
        yield f"ITP 03, {memory} memory", path, Scenario(), memory
    yield "ITP 03, lengths 30% wrong", path, Scenario(length_error=0.3), "50%"
    yield f"ITP 03, queued on `{_QUEUED}`", path, Scenario(topology=load_topology(_QUEUED)), "50%"


def main() -> None:
    print("| Trace | Jobs | Slots |", " | ".join(f"`{name}`" for name in _POLICIES), "|")
    print("| --- " * (3 + len(_POLICIES)) + "|")
    for label, path, scenario, memory in _cases(Path(os.environ["NETFOLD_DATA"])):
        study = Study(load_trace(path), scenario)
        capacity, ring = study.capacity(Memory.parse(memory)), study.ring_metrics
        cells = [label, f"{ring.jobs:,}", f"{max(capacity.values()):,}"]
        for name in _POLICIES:
            found = study.simulate(PolicyChoice(name=name), capacity).metrics
            cells.append(f"{found.avoidable_misses}, {found.mean_jct_s / ring.mean_jct_s:.3f}")
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
