"""The benchmarks of the pipeline mapper and of operator placement, under `netfold bench`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from netfold.errors import InputError
from netfold.units import format_duration, format_size
from netfold_cli.printing import JsonFlag, print_json, print_table

if TYPE_CHECKING:
    from netfold_lab.benchmarks.mapper.placement import LatencyOverSeeds
    from netfold_lab.benchmarks.mapper.usage import ResourceUsage

DataOption = Annotated[
    Path | None, typer.Option(envvar="NETFOLD_DATA", help="The folder of public graphs.")
]
GraphsOption = Annotated[
    list[str] | None, typer.Option(help="Run only this graph. May be repeated.")
]
EvaluationsOption = Annotated[int, typer.Option(min=1, help="Placements that a search may try.")]

_USAGE_COLUMNS = [">CPU", ">wall", ">peak memory"]


def partitions(
    data: DataOption = None, graph: GraphsOption = None, as_json: JsonFlag = False
) -> None:
    """Partition published graphs, and compare with the best known loads."""
    from netfold_lab.benchmarks.mapper.partitions import bench_partitions

    results = bench_partitions(_require_data(data), graph or [])
    if as_json:
        print_json({"results": [*map(asdict, results)]})
        return
    baselines = list(dict.fromkeys(name for result in results for name in result.baselines_ms))
    rows = []
    for result in results:
        loads_ms = [result.best_known_ms, result.max_load_ms, result.lower_bound_ms]
        loads_ms += map(result.baselines_ms.get, baselines)
        shape = f"{result.stages} x {result.replicas}"
        step = format_duration(result.step_time_s) if result.step_time_s else "-"
        loads = (_number(load_ms, ".4f") for load_ms in loads_ms)
        rows.append([result.graph, shape, *loads, step, *_usage(result.usage)])
    print("The load of the busiest stage, in milliseconds\n")
    columns = ["graph", "stages x replicas", ">best known", ">plan", ">lower bound"]
    print_table([*columns, *(f">{name}" for name in baselines), ">step", *_USAGE_COLUMNS], rows)


def topologies(
    data: DataOption = None,
    part: Annotated[
        list[str] | None, typer.Option(help="Run only slots, small or large. May be repeated.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare simulated plans with the baselines, on many topologies."""
    from netfold_lab.benchmarks.mapper.topologies import bench_topologies

    results = bench_topologies(_require_data(data), part or [])
    if as_json:
        print_json({"results": [*map(asdict, results)]})
        return
    speedups = [f">over {name}" for name in results[0].speedups]
    columns = ["model", "topology", "stages x replicas", ">step", *speedups, ">gap"]
    print_table(
        [*columns, *_USAGE_COLUMNS, "slots"],
        (
            (
                result.model,
                result.topology,
                f"{result.stages} x {result.replicas}",
                format_duration(result.step_time_s),
                *(_number(speedup, ".2f") for speedup in result.speedups.values()),
                f"{result.gap:.0%}",
                *_usage(result.usage),
                ", ".join(map(str, result.slots)) if any(result.slots) else "none",
            )
            for result in results
        ),
    )


def large_models(
    model: Annotated[
        list[str] | None, typer.Option(help="llama-7b or llama-13b-long. May be repeated.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Plan language models of real size in simulation, beside whole layers and FSDP."""
    from netfold_lab.benchmarks.mapper.large_models import bench_large_models

    results = bench_large_models(model or [])
    if as_json:
        print_json({"results": [*map(asdict, results)]})
        return
    for result in results:
        print(f"{result.model}, planned in {format_duration(result.usage.wall_s)}")
        print_table(
            ["method", "how", ">samples/s"],
            ((m.method, m.how, _number(m.samples_a_second, ".2f")) for m in result.methods),
        )


def real_models(
    model: Annotated[
        list[str] | None, typer.Option(help="distilbert/distilgpt2 or microsoft/resnet-50.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train Hugging Face models as pipelines, and compare their gradients with one process's."""
    from netfold_controller.processes import exit_on_signals
    from netfold_lab.benchmarks.mapper.real_models import bench_real_models

    exit_on_signals()
    results = bench_real_models(model or [])
    if as_json:
        print_json({"results": [*map(asdict, results)]})
        return
    print_table(
        ["model", ">loss", ">in one process", ">gradients", ">worst error", ">switch", ">ring"],
        (
            (
                result.model,
                f"{result.loss:.7f}",
                f"{result.single_process_loss:.7f}",
                f"{result.gradients_compared} of {result.parameters}",
                f"{result.max_gradient_error:.1e}",
                format_size(result.switch_bytes),
                format_size(result.ring_bytes),
            )
            for result in results
        ),
    )


def shaped_links(
    steps: Annotated[int, typer.Option(min=1, help="Timed steps under each plan.")] = 3,
    random_plans: Annotated[int, typer.Option(min=0, max=100, help="For each job shape.")] = 4,
    tcp: Annotated[str, typer.Option(help="The hosts' congestion control.")] = "reno",
    as_json: JsonFlag = False,
) -> None:
    """Compare predicted and measured step times on an uneven network. Needs root."""
    from netfold_controller.processes import exit_on_signals
    from netfold_lab.benchmarks.mapper.shaped_links import bench_shaped_links

    exit_on_signals()
    result = bench_shaped_links(steps, random_plans, tcp)
    if as_json:
        print_json(asdict(result))
        return
    print_table(
        ["plan", ">predicted", ">measured", ">error"],
        (
            (
                each.plan,
                *map(format_duration, (each.predicted_s, each.measured_s)),
                f"{each.predicted_s / each.measured_s - 1:+.0%}",
            )
            for each in result.plans
        ),
    )
    print(f"\n{result.distinct_plans} different plans")
    print(f"rank correlation {result.rank_correlation:.3f}")


def placement(
    data: DataOption = None,
    graph: GraphsOption = None,
    seeds: Annotated[int, typer.Option(min=1, help="The ablations use two at most.")] = 5,
    evaluations: EvaluationsOption = 2000,
    folder: Annotated[Path, typer.Option(help="Keeps each run, so that a rerun resumes.")] = Path(
        "placement-results"
    ),
    as_json: JsonFlag = False,
) -> None:
    """Compare the placement methods, and the learned one with parts left out."""
    from netfold_lab.benchmarks.mapper.placement import bench_placement

    results = bench_placement(_require_data(data), graph or [], folder, seeds, evaluations)
    if as_json:
        print_json({"seeds": seeds, "evaluations": evaluations, "results": [*map(asdict, results)]})
        return
    methods = {result.graph: result.methods for result in results}
    ablations = {result.graph: result.ablations for result in results}
    searches = ["heft", "anneal", "exact", "learned"]
    print("Simulated latency, in milliseconds\n")
    _print_latencies(methods, ["cpu", "accelerator", *searches, "best", "bound"])
    print("\nTime saved over one device\n")
    _print_savings(methods)
    print("\nThe learned method with parts left out, in milliseconds\n")
    _print_latencies(ablations, list(results[0].ablations))


def equal_time(
    data: DataOption = None,
    graph: GraphsOption = None,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    evaluations: EvaluationsOption = 2000,
    as_json: JsonFlag = False,
) -> None:
    """Compare learned placement with annealing at equal processor time."""
    from netfold_lab.benchmarks.mapper.equal_time import bench_equal_time

    results = bench_equal_time(_require_data(data), graph or [], seeds, evaluations)
    if as_json:
        rows = [
            asdict(result) | {"searches": {k: v._asdict() for k, v in result.searches.items()}}
            for result in results
        ]
        print_json({"results": rows})
        return
    print("Simulated latency in milliseconds, and the processor time of the search\n")
    print_table(
        ["graph", "carried from", *(f">{name}" for name in results[0].searches)],
        (
            [result.graph, result.carried_from]
            + [f"{s.latency_ms:.1f} in {s.processor_s:.2f} s" for s in result.searches.values()]
            for result in results
        ),
    )


def large_graph(
    data: DataOption = None, evaluations: EvaluationsOption = 2000, as_json: JsonFlag = False
) -> None:
    """Time learned placement on a graph of more than 1,000 nodes."""
    from netfold_lab.benchmarks.mapper.large_graph import bench_large_graph

    result = bench_large_graph(_require_data(data), evaluations)
    if as_json:
        print_json(asdict(result))
        return
    latencies = (f"{latency_ms:.1f}" for latency_ms in result.latencies_ms.values())
    print_table(
        ["graph", ">nodes", *(f">{name} (ms)" for name in result.latencies_ms), *_USAGE_COLUMNS],
        [(result.graph, result.nodes, *latencies, *_usage(result.usage))],
    )


def _require_data(data: Path | None) -> Path:
    if data is None:
        raise InputError("give the folder of public graphs, as --data or in NETFOLD_DATA")
    return data


def _number(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def _usage(usage: "ResourceUsage") -> list[str]:
    return [*map(format_duration, (usage.cpu_s, usage.wall_s)), format_size(usage.peak_bytes)]


def _print_latencies(by_graph: dict[str, dict[str, "LatencyOverSeeds"]], keys: list[str]) -> None:
    def cell(latency: "LatencyOverSeeds | None") -> str:
        return f"{latency.mean_ms:.3f} ± {latency.deviation_ms:.3f}" if latency else "-"

    rows = ([graph, *(cell(found.get(key)) for key in keys)] for graph, found in by_graph.items())
    print_table(["graph", *(f">{key}" for key in keys)], rows)


def _print_savings(by_graph: dict[str, dict[str, "LatencyOverSeeds"]]) -> None:
    def cell(method: "LatencyOverSeeds | None", alone: "LatencyOverSeeds | None") -> str:
        return f"{1 - method.mean_ms / alone.mean_ms:.1%}" if method and alone else "-"

    pairs = [(m, alone) for alone in ("cpu", "accelerator") for m in ("heft", "anneal", "learned")]
    print_table(
        ["graph", *(f">{method} over {alone}" for method, alone in pairs)],
        (
            [graph, *(cell(found.get(method), found.get(alone)) for method, alone in pairs)]
            for graph, found in by_graph.items()
        ),
    )


COMMANDS = [
    partitions,
    topologies,
    large_models,
    real_models,
    shaped_links,
    placement,
    equal_time,
    large_graph,
]
