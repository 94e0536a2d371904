"""Every placement method on nine graphs, and the learned one with parts left out.

Results gather in the folder that is given, so a run that was stopped goes on where it was.
"""

import itertools
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from netfold.files import write_json
from netfold.mapper import (
    Graph,
    PlaceOptions,
    Roofline,
    load_graph,
    load_model,
    place_operators,
    profile_model,
    save_graph,
)
from netfold.mapper.placement.learned.chains import merge_chains
from netfold.mapper.placement.learned.features import describe
from netfold.mapper.placement.learned.rollout import Sampler
from netfold.mapper.placement.learned.training import Recipe, new_policy, train
from netfold.mapper.placement.problem import Problem
from netfold.mapper.placement.tally import Tally
from netfold_lab.benchmarks.mapper.reporting import data_folder, print_markdown

SEEDS, ABLATION_SEEDS = 5, 2
EVALUATIONS = PlaceOptions().evaluations
MODELS = {
    "Inception-V3": "netfold_lab.benchmarks.mapper.inception:inception_v3",
    "ResNet-50": "microsoft/resnet-50",
    "BERT": "google-bert/bert-base-uncased",
}
ACCELERATOR = Roofline(flops=2e12, memory_bytes_a_second=200e9)

Runs = list[dict[str, float]]


def graphs(folder: Path) -> Iterator[Graph]:
    yield from map(load_graph, sorted(data_folder("dnn-partitioning/latency").glob("*.json")))
    for name, source in MODELS.items():
        if not (path := folder / f"{name}.graph.json").exists():
            model, inputs = load_model(source)
            frozen = model.eval().requires_grad_(False)
            save_graph(profile_model(frozen, inputs, name, ACCELERATOR), path)
        yield load_graph(path)


def without_training_ms(problem: Problem, seed: int, with_groups: bool) -> float:
    """Without groups this is random search: each chain goes to any device that has room."""
    chains, tally, policy = merge_chains(problem), Tally(problem), new_policy(seed)
    sampler = Sampler(problem, chains, describe(problem, chains), with_groups, seed)
    with torch.no_grad():
        for _ in range(EVALUATIONS // 100):
            for devices in sampler.draw(policy, 100).devices[:, chains.chain_of].tolist():
                tally.evaluate(devices)
    return 1e3 * tally.best_s


def trained_ms(problem: Problem, seed: int, recipe: Recipe) -> float:
    train(new_policy(seed), tally := Tally(problem), EVALUATIONS, seed, recipe)
    return 1e3 * tally.best_s


def every_method(graph: Graph, seed: int) -> dict[str, float]:
    placed = place_operators(graph, options=PlaceOptions(seed=seed))
    placement = placed.placement
    return {name: result.latency for name, result in placement.methods.items()} | {
        "best": placement.latency,
        "bound": placement.lower_bound or 0.0,
        # As the search left it, before its operators were reordered, like those compared with it.
        "whole": 1e3 * placed.tallies["learned"].improvements[-1][1],
    }


def with_parts_left_out(graph: Graph, seed: int) -> dict[str, float]:
    problem = Problem(graph)
    return {
        "no groups": trained_ms(problem, seed, Recipe(with_groups=False)),
        "no structure": trained_ms(problem, seed, Recipe(with_structure=False)),
        "untrained": without_training_ms(problem, seed, with_groups=True),
        "random": without_training_ms(problem, seed, with_groups=False),
    }


def mean(runs: Runs, key: str) -> float:
    return statistics.fmean(each[key] for each in runs)


def cell(runs: Runs, key: str) -> str:
    if key not in runs[0]:
        return "-"
    digits = 1 if mean(runs, "best") > 50 else 3
    spread = round(statistics.pstdev(each[key] for each in runs), digits)
    return f"{mean(runs, key):.{digits}f}" + (f" ± {spread:.{digits}f}" if spread else "")


def gain(runs: Runs, key: str, over: str) -> str:
    return f"{1 - mean(runs, key) / mean(runs, over):.1%}" if over in runs[0] else "-"


def gather(
    folder: Path, run: Callable[[Graph, int], dict[str, float]], seeds: int
) -> dict[str, Runs]:
    results: dict[str, Runs] = defaultdict(list)
    for seed, graph in itertools.product(range(seeds), graphs(folder)):
        if not (path := folder / f"{graph.name}.{run.__name__}.{seed}.json").exists():
            write_json(path, run(graph, seed))
        results[graph.name].append(json.loads(path.read_text()))
    return results


def print_latencies(results: dict[str, Runs], keys: list[str]) -> None:
    rows = ([name, *(cell(runs, key) for key in keys)] for name, runs in results.items())
    print_markdown(["Graph", *keys], rows)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    results = gather(folder, every_method, SEEDS)
    print_latencies(
        results, ["cpu", "accelerator", "heft", "anneal", "exact", "learned", "best", "bound"]
    )
    pairs = [
        (key, over) for over in ("cpu", "accelerator") for key in ("heft", "anneal", "learned")
    ]
    print_markdown(
        ["Graph", *(f"{key} over {over}" for key, over in pairs)],
        ([name, *(gain(runs, *pair) for pair in pairs)] for name, runs in results.items()),
    )
    ablations = {
        name: [whole | part for whole, part in zip(results[name], runs, strict=False)]
        for name, runs in gather(folder, with_parts_left_out, ABLATION_SEEDS).items()
    }
    print_latencies(ablations, ["whole", "no groups", "no structure", "untrained", "random"])


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "placement-results"))
