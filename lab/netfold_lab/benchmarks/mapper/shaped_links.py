"""Predicted against measured step times, for many plans on an uneven network.

The network is made of namespaces, which needs root. Run as a module, this file is one of the ranks.
"""

import itertools
import json
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from netfold.files import write_json
from netfold.mapper import Graph, Plan, PlanOptions, profile_model
from netfold.mapper.network import DeviceNetwork
from netfold.mapper.pipeline.baselines import DATA_PARALLEL, EVEN
from netfold.mapper.pipeline.candidate import PlanCandidate
from netfold.mapper.pipeline.mapping_cost import stage_by_stage
from netfold.mapper.pipeline.plan_builder import build_plan
from netfold.mapper.pipeline.planner import Planner, PlannerResult
from netfold.topology import topology_from_json
from netfold.torch.pipeline import Pipeline
from netfold_controller.processes import python_module
from netfold_lab.benchmarks.testbed import Testbed
from netfold_lab.ranks import RankProcesses

# Two racks joined by a slow link, and one host with a slow link of its own.
TOPOLOGY = {
    "defaults": {"rate": "200Mbit/s"},
    "hosts": "h1..h4",
    "switches": "left, right",
    "links": [
        ["h1", "left"],
        {"ends": ["h2", "left"], "rate": "40Mbit/s"},
        ["h3..h4", "right"],
        {"ends": ["left", "right"], "rate": "80Mbit/s"},
    ],
}
WIDTHS = [128, 512, 256, 768, 192, 640, 384, 512, 10]
MICRO_BATCH, BATCH = 128, 1024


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


def bench_shaped_links(steps: int, random_plans: int) -> ShapedLinksResult:
    """Trains under each plan, and takes the median time of `steps` steps."""
    torch.set_num_threads(1)
    graph = profile_model(_build_model(), [torch.randn(MICRO_BATCH, WIDTHS[0])])
    plans = _plans(graph, random_plans)
    predicted_s = [plan.step_time_s or 0.0 for plan in plans.values()]
    measured_s = _measure(list(plans.values()), steps)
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
            boundaries = np.sort(rng.choice(np.arange(1, count), stages - 1, replace=False))
            stage_of = np.searchsorted(boundaries, np.arange(count), side="right")
            mapping = stage_by_stage(rng.permutation(4).tolist(), chosen.shape)
            candidate = PlanCandidate.from_partition(
                graph, stage_of, chosen.shape, network, mapping
            )
            candidates[f"{label}, random {index}"] = candidate
    data_parallel = PlanOptions(stages=1, replicas=4, batch=BATCH)
    candidates[f"1 x 4, {DATA_PARALLEL}"] = Planner(graph, topology, data_parallel).plan().candidate
    return {name: build_plan(PlannerResult(d, {}, 0, 0), []) for name, d in candidates.items() if d}


def _run_rank(folder: Path, steps: int) -> None:
    dist.init_process_group("netfold")
    inputs, target = torch.randn(BATCH, WIDTHS[0]), torch.randn(BATCH, WIDTHS[-1])
    medians_s = []
    for path in sorted(folder.glob("plan*.json")):
        pipeline = Pipeline(_build_model(), path, torch.nn.functional.mse_loss)
        timestamps_s = []
        for _ in range(1 + steps):  # the first warms up, and each ends with all ranks together
            pipeline.step(inputs, target=target)
            timestamps_s.append(time.perf_counter())
        medians_s.append(float(np.median(np.diff(timestamps_s))))
    if dist.get_rank() == 0:
        write_json(folder / "measured.json", medians_s)
    dist.destroy_process_group()


def _measure(plans: list[Plan], steps: int) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        write_json(topology := Path(scratch) / "topology.json", TOPOLOGY)
        with Testbed(workers=4, topology=str(topology)).running() as (cluster, hosts, folder):
            for index, plan in enumerate(plans):
                plan.save(folder / f"plan{index:03}.json")
            command = python_module(__name__, folder, steps)
            with RankProcesses(cluster, command, hosts, folder, {"NETFOLD_PATH": "ring"}) as ranks:
                ranks.wait()
            return list(json.loads((folder / "measured.json").read_text()))


def _rank_correlation(a: list[float], b: list[float]) -> float:
    """Returns Spearman's coefficient, with equal values sharing a rank."""
    ranks = ([sum((y < x) + (y == x) / 2 for y in each) for x in each] for each in (a, b))
    return statistics.correlation(*ranks)


if __name__ == "__main__":
    _run_rank(Path(sys.argv[1]), int(sys.argv[2]))
