"""Predicted against measured step times, for many plans on an uneven network.

The network is made of namespaces, which needs root. Run as a module, this file is one of the ranks.
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
import torch
import torch.distributed as dist

from netfold.errors import NetfoldError
from netfold.files import write_json
from netfold.mapper import Graph, Plan, PlanOptions, load_times, profile_model
from netfold.mapper.network import DeviceNetwork
from netfold.mapper.pipeline.baselines import EVEN
from netfold.mapper.pipeline.candidate import PlanCandidate
from netfold.mapper.pipeline.job_shape import Sharding
from netfold.mapper.pipeline.mapping_cost import stage_by_stage
from netfold.mapper.pipeline.plan_builder import build_plan
from netfold.mapper.pipeline.planner import Planner, PlannerResult
from netfold.mapper.pipeline.schedules import Schedule
from netfold.topology import topology_from_json
from netfold.torch.pipeline import Pipeline
from netfold_controller.network import Network
from netfold_controller.processes import python_module
from netfold_lab.benchmarks.testbed import Testbed
from netfold_lab.fabrics.hosts import on_host
from netfold_lab.ranks import RankProcesses

# Two racks joined by a slow link, and one host with a slow link of its own. The links are slow
# enough to decide the time, since the ranks share cores and so compute more slowly than profiled.
TOPOLOGY = {
    "defaults": {"rate": "100Mbit/s"},
    "hosts": "h1..h4",
    "switches": "left, right",
    "links": [
        ["h1", "left"],
        {"ends": ["h2", "left"], "rate": "20Mbit/s"},
        ["h3..h4", "right"],
        {"ends": ["left", "right"], "rate": "40Mbit/s"},
    ],
}
WIDTHS = [128, 512, 256, 768, 192, 640, 384, 512, 10]
MICRO_BATCH, BATCH = 128, 1024
_RANDOM_SCHEDULES: list[tuple[Schedule, int]] = [
    ("1f1b", 1),
    ("interleaved", 2),
    ("zero-bubble-v", 2),
    ("gpipe", 1),
]


@dataclass(frozen=True)
class StepTimes:
    plan: str
    predicted_s: float
    measured_s: float


@dataclass(frozen=True)
class ShapedLinksResult:
    plans: list[StepTimes]
    distinct_plans: int
    rank_correlation: float


def bench_shaped_links(steps: int, random_plans: int, tcp: str) -> ShapedLinksResult:
    """Trains under each plan, and takes the median time of `steps` steps.

    `tcp` names the hosts' congestion control, which would otherwise be this machine's.
    """
    torch.set_num_threads(1)
    graph = profile_model(_build_model(), [torch.randn(MICRO_BATCH, WIDTHS[0])])
    plans = _plans(graph, random_plans)
    predicted_s = [plan.step_time_s or 0.0 for plan in plans.values()]
    measured_s = _measure(list(plans.values()), steps, tcp)
    return ShapedLinksResult(
        plans=[StepTimes(*row) for row in zip(plans, predicted_s, measured_s, strict=True)],
        distinct_plans=len({plan.model_dump_json() for plan in plans.values()}),
        rank_correlation=_rank_correlation(predicted_s, measured_s),
    )


def _build_model() -> torch.nn.Module:
    layers = [(torch.nn.Linear(a, b), torch.nn.Tanh()) for a, b in itertools.pairwise(WIDTHS)]
    return torch.nn.Sequential(*itertools.chain(*layers))


def _plans(graph: Graph, random_plans: int) -> dict[str, Plan]:
    """Returns the planner's plans for 4 x 1 and 2 x 2 devices, and others to compare with."""
    topology, rng = topology_from_json(TOPOLOGY), np.random.default_rng(0)
    network, count = DeviceNetwork(topology), len(graph.operators)
    candidates: dict[str, PlanCandidate | None] = {}
    for stages, replicas in ((4, 1), (2, 2)):
        outcome = Planner(graph, topology, PlanOptions(stages, replicas, batch=BATCH)).plan()
        chosen, label = outcome.candidate, f"{stages} x {replicas}"
        candidates[f"{label}, chosen"] = chosen
        consecutive = stage_by_stage(range(4), chosen.shape)
        candidates[f"{label}, its stages on consecutive devices"] = PlanCandidate.of(
            chosen.model, consecutive
        )
        candidates[f"{label}, even stages on consecutive devices"] = outcome.baselines[EVEN]
        for index in range(random_plans):
            schedule, chunks = _RANDOM_SCHEDULES[index % len(_RANDOM_SCHEDULES)]
            shape = replace(chosen.shape, schedule=schedule, chunks=chunks)
            cuts = np.sort(rng.choice(np.arange(1, count), stages * chunks - 1, replace=False))
            chunk_of = np.searchsorted(cuts, np.arange(count), side="right")
            mapping = stage_by_stage(rng.permutation(4).tolist(), shape)
            candidate = PlanCandidate.from_partition(graph, chunk_of, shape, network, mapping)
            candidates[f"{label}, random {index}, {schedule}"] = candidate
    for sharding in get_args(Sharding):
        options = PlanOptions(stages=1, replicas=4, batch=BATCH, sharding=sharding)
        candidates[f"1 x 4, sharding {sharding}"] = (
            Planner(graph, topology, options).plan().candidate
        )
    return {name: build_plan(PlannerResult(d, {}, 0, 0), []) for name, d in candidates.items() if d}


def _run_rank(folder: Path, steps: int) -> None:
    dist.init_process_group("netfold")
    inputs, target = torch.randn(BATCH, WIDTHS[0]), torch.randn(BATCH, WIDTHS[-1])
    for path in sorted(folder.glob("plan*.json")):
        pipeline = Pipeline(_build_model(), path, torch.nn.functional.mse_loss)
        times = pipeline.measure(inputs, target=target, steps=steps)
        if dist.get_rank() == 0:
            times.save(path.with_suffix(".times"))
    dist.destroy_process_group()


def _measure(plans: list[Plan], steps: int, tcp: str) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        write_json(topology := Path(scratch) / "topology.json", TOPOLOGY)
        with Testbed(workers=4, topology=str(topology)).running() as (cluster, hosts, folder):
            for host in hosts:
                _set_congestion_control(cluster.fabric.network, host, tcp)
            for index, plan in enumerate(plans):
                plan.save(folder / f"plan{index:03}.json")
            command = python_module(__name__, folder, steps)
            with RankProcesses(cluster, command, hosts, folder, {"NETFOLD_PATH": "ring"}) as ranks:
                ranks.wait()
            return [load_times(path).step_time_s for path in sorted(folder.glob("*.times"))]


def _set_congestion_control(network: Network, host: str, name: str) -> None:
    command = on_host(network, host, ["tee", "/proc/sys/net/ipv4/tcp_congestion_control"])
    if subprocess.run(command, input=name.encode(), capture_output=True, check=False).returncode:
        raise NetfoldError(f"{name} is not in net.ipv4.tcp_allowed_congestion_control")


def _rank_correlation(a: list[float], b: list[float]) -> float:
    """Returns Spearman's coefficient, with equal values sharing a rank."""
    ranks = ([sum((y < x) + (y == x) / 2 for y in each) for x in each] for each in (a, b))
    return statistics.correlation(*ranks)


if __name__ == "__main__":
    _run_rank(Path(sys.argv[1]), int(sys.argv[2]))
