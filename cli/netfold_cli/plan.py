"""`netfold plan`: cut a graph into pipeline stages and give them devices."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from netfold.units import format_duration, format_size, parse_duration_s
from netfold_cli.printing import JsonFlag, print_json, print_table, printable

if TYPE_CHECKING:
    from netfold.mapper import Plan

GraphArgument = Annotated[
    Path,
    typer.Argument(metavar="GRAPH", help="From `netfold profile`, dnn-partitioning or PipeDream."),
]
TopologyOption = Annotated[
    str | None, typer.Option(help="A file or a shape. By default, the graph's own devices if any.")
]
_Schedule = Literal["1f1b", "gpipe", "interleaved", "zero-bubble", "zero-bubble-v"]
SvgOption = Annotated[Path | None, typer.Option(help="Draw the result into this file.")]


def plan(
    graph: GraphArgument,
    topology: TopologyOption = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The plan file.")] = None,
    svg: SvgOption = None,
    stages: Annotated[int | None, typer.Option(help="Fix the number of stages.")] = None,
    replicas: Annotated[int | None, typer.Option(help="Fix the replicas of each stage.")] = None,
    micro_batches: Annotated[
        int | None, typer.Option(help="Fix the micro-batches of each replica in a step.")
    ] = None,
    batch: Annotated[int | None, typer.Option(help="Samples a step, over all replicas.")] = None,
    schedule: Annotated[_Schedule | None, typer.Option(help="Fix the schedule.")] = None,
    chunks: Annotated[
        int | None, typer.Option(help="Fix the model's chunks on each stage.")
    ] = None,
    micro_batch_size: Annotated[
        int | None, typer.Option(help="Fix it, to one of the sizes that were profiled.")
    ] = None,
    sharding: Annotated[
        Literal["none", "optimizer", "full"] | None,
        typer.Option(help="Fix what a stage's replicas divide among them. full is plain FSDP."),
    ] = None,
    recompute: Annotated[
        bool | None, typer.Option(help="Every layer, or none. By default, as few as fit.")
    ] = None,
    master_weights: Annotated[
        bool, typer.Option(help="Let the optimizer keep half-precision weights in float32.")
    ] = True,
    measured: Annotated[
        Path | None, typer.Option(metavar="TIMES", help="Correct the graph by a run's times.")
    ] = None,
    optimizer_states: Annotated[int, typer.Option(help="2 for Adam, 0 for plain SGD.")] = 2,
    slots: Annotated[int, typer.Option(help="Slots of a switch whose topology states none.")] = 0,
    copy_ties: Annotated[bool, typer.Option(help="Let stages hold copies of tied weights.")] = True,
    budget: Annotated[str, typer.Option(help="Time for the search of mappings.")] = "10s",
    as_json: JsonFlag = False,
) -> None:
    """Cut a graph into pipeline stages and give them devices."""
    from netfold.files import require_folders, write_file
    from netfold.mapper import (
        PlanOptions,
        load_graph,
        load_times,
        plan_pipeline,
        with_measured_times,
    )
    from netfold.topology import load_topology

    options = PlanOptions(
        stages=stages,
        replicas=replicas,
        micro_batches=micro_batches,
        batch=batch,
        schedule=schedule,
        optimizer_states=optimizer_states,
        slots=slots,
        copy_ties=copy_ties,
        budget_s=parse_duration_s(budget),
        micro_batch_size=micro_batch_size,
        chunks=chunks,
        sharding=sharding,
        recompute=recompute,
        master_weights=master_weights,
    )
    require_folders(output, svg)
    cluster = None if topology is None else load_topology(topology)
    model = load_graph(graph)
    if measured:
        model = with_measured_times(model, load_times(measured))
    planned = plan_pipeline(model, cluster, options)
    if output:
        planned.plan.save(output)
    if svg:
        from netfold.mapper import draw_plan

        write_file(svg, draw_plan(planned))
    if as_json:
        print_json(planned.plan.to_json())
    elif planned.timeline:
        _print_pipeline(planned.plan)
    else:
        _print_on_own_devices(planned.plan)


def _print_on_own_devices(plan: "Plan") -> None:
    print_table(
        [">stage", ">nodes", "device", ">load (ms)", ">memory"],
        (
            (
                n,
                len(stage.nodes),
                stage.devices[0],
                f"{stage.load:.4f}",
                format_size(stage.memory_bytes),
            )
            for n, stage in enumerate(plan.stages)
        ),
    )
    print()
    rows = [("this plan", len(plan.stages), f"{plan.max_load:.4f}")]
    rows += [(name, u.stages, f"{u.max_load:.4f}") for name, u in plan.usual.items() if u]
    print_table(["method", ">stages", ">max load (ms)"], rows)
    _print_unfit_baselines(plan)
    print(f"\nNo split into contiguous stages has a max load under {plan.lower_bound:.4f} ms.")


def _print_pipeline(plan: "Plan") -> None:
    print(
        f"{printable(plan.graph)}: {len(plan.stages)} stages x {plan.replicas} replicas, "
        f"{plan.micro_batches} micro-batches of {plan.micro_batch_size}, {_how(plan)}\n"
    )
    columns = [
        ">stage",
        ">nodes",
        ">recomputed",
        ">load",
        ">send",
        ">all-reduce",
        ">memory",
        ">slots",
        ">wanted",
    ]
    print_table(
        [*columns, "devices"],
        (
            (
                index,
                len(stage.nodes),
                len(stage.recomputed),
                *map(format_duration, (stage.load / 1e3, stage.transfer_s, stage.allreduce_s)),
                format_size(stage.memory_bytes),
                stage.slots,
                stage.slots_wanted,
                " ".join(stage.devices[:4]) + (" ..." if plan.replicas > 4 else ""),
            )
            for index, stage in enumerate(plan.stages)
        ),
    )
    print()
    choices = [("this plan", len(plan.stages), plan)]
    rows = [
        (
            name,
            stages,
            choice.replicas,
            f"{choice.micro_batches} of {choice.micro_batch_size}",
            format_duration(choice.step_time_s or 0),
            f"{choice.samples_a_second or 0:,.1f}",
        )
        for name, stages, choice in choices + [(n, u.stages, u) for n, u in plan.usual.items() if u]
    ]
    print_table(["method", ">stages", ">replicas", ">micro-batches", ">step", ">samples/s"], rows)
    _print_unfit_baselines(plan)
    print(
        f"\nTimes are simulated. Devices are idle for {plan.bubble or 0:.0%} of a step.\n"
        f"Max load is {format_duration(plan.max_load / 1e3)}; no mapping of these stages is under "
        f"{format_duration(plan.lower_bound / 1e3)}.\n"
        f"No plan for this batch has a step under "
        f"{format_duration(plan.step_time_lower_bound_s or 0)}."
    )
    for note in plan.notes:
        print(printable(note))


def _how(plan: "Plan") -> str:
    words = [
        plan.schedule,
        plan.chunks > 1 and f"{plan.chunks} chunks a stage",
        {"optimizer": "sharded optimizer", "full": "fully sharded"}.get(plan.sharding),
        plan.master_weights and f"{plan.dtype} with float32 master weights",
    ]
    return ", ".join(word for word in words if word)


def _print_unfit_baselines(plan: "Plan") -> None:
    for name in (name for name, choice in plan.usual.items() if choice is None):
        print(f"{name}: does not fit")
