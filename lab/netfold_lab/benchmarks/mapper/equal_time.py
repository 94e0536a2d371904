"""Learned placement against annealing when both get the same processor time.

A learner spends most of its time on its networks, so in that time annealing tries far more
placements. The policy is measured twice: trained from nothing, and carried from another graph.
"""

import copy
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from netfold.errors import InputError
from netfold.mapper import load_graph
from netfold.mapper.placement.annealing import anneal
from netfold.mapper.placement.learned.policy import PlacementPolicy
from netfold.mapper.placement.learned.training import TrainingOptions, new_policy, train
from netfold.mapper.placement.packing import any_placement
from netfold.mapper.placement.problem import PlacementProblem
from netfold.mapper.placement.progress import SearchProgress
from netfold_lab.benchmarks.mapper.graphs import graph_files, select

_FEW_EVALUATIONS = 64
_CALIBRATION_EVALUATIONS = 300


class SearchResult(NamedTuple):
    latency_ms: float
    processor_s: float
    evaluations: float


@dataclass(frozen=True)
class EqualTimeResult:
    """Each search's figures are means over the seeds."""

    graph: str
    carried_from: str
    searches: dict[str, SearchResult]


def bench_equal_time(
    data: Path, graphs: Sequence[str], seeds: int, evaluations: int
) -> list[EqualTimeResult]:
    """Each graph gets the policy of the graph that is half the list away: another model's."""
    files = graph_files(data, "dnn-partitioning/latency/*.json")
    if len(names := select(graphs, files)) < 2:
        raise InputError("a policy is carried between graphs, so name at least two")
    problems = {name: PlacementProblem(load_graph(files[name])) for name in names}
    sources = {name: names[(n + len(names) // 2) % len(names)] for n, name in enumerate(names)}
    runs: dict[str, list[dict[str, SearchResult]]] = {name: [] for name in names}
    _learn(problems[names[0]], new_policy(0), 1, 0)  # torch loads its optimizers on first use
    for seed in range(seeds):
        policies = {name: new_policy(seed) for name in names}
        trained = {n: _learn(problems[n], policies[n], evaluations, seed) for n in names}
        for name, problem in problems.items():
            carried = _learn(
                problem, copy.deepcopy(policies[sources[name]]), _FEW_EVALUATIONS, seed
            )
            runs[name].append(
                {
                    "learned": trained[name],
                    "anneal": _anneal_for(problem, trained[name].processor_s, seed),
                    "carried": carried,
                    "learned briefly": _learn(problem, new_policy(seed), _FEW_EVALUATIONS, seed),
                    "anneal briefly": _anneal_for(problem, carried.processor_s, seed),
                }
            )
    return [EqualTimeResult(name, sources[name], _means(runs[name])) for name in names]


def _timed(problem: PlacementProblem, search: Callable[[SearchProgress], None]) -> SearchResult:
    began_s = time.process_time()
    search(progress := SearchProgress(problem))
    return SearchResult(1e3 * progress.best_s, time.process_time() - began_s, progress.evaluations)


def _learn(
    problem: PlacementProblem, policy: PlacementPolicy, evaluations: int, seed: int
) -> SearchResult:
    return _timed(problem, lambda p: train(policy, p, evaluations, seed, TrainingOptions()))


def _anneal_for(problem: PlacementProblem, processor_s: float, seed: int) -> SearchResult:
    """Annealing cools over a number of evaluations, so a short run finds how many fit the time."""
    search = partial(anneal, fallback=list(any_placement(problem)), seed=seed)
    start, short = (
        _timed(problem, partial(search, evaluations=n)) for n in (1, _CALIBRATION_EVALUATIONS)
    )
    each_s = max(1e-6, (short.processor_s - start.processor_s) / short.evaluations)
    evaluations = max(1, round((processor_s - start.processor_s) / each_s))
    return _timed(problem, partial(search, evaluations=evaluations))


def _means(runs: list[dict[str, SearchResult]]) -> dict[str, SearchResult]:
    return {
        name: SearchResult(*map(statistics.fmean, zip(*(run[name] for run in runs), strict=True)))
        for name in runs[0]
    }
