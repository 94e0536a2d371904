"""`netfold profile`: from a torch model to a graph file."""

import re
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from netfold.errors import InputError
from netfold.units import format_duration, format_size, parse_rate_bps
from netfold_cli.printing import JsonFlag, print_json, print_table, printable

if TYPE_CHECKING:
    from netfold.mapper import Graph, Roofline


def profile(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="module:function, or a Hugging Face name.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, NAME.graph.json.")
    ] = None,
    batch: Annotated[int | None, typer.Option(min=1, help="Samples in a micro-batch.")] = None,
    length: Annotated[int | None, typer.Option(min=1, help="Tokens, or pixels a side.")] = None,
    dtype: Annotated[
        str | None,
        typer.Option(metavar="TYPE", help="As bfloat16. By default the model's, or its config's."),
    ] = None,
    sizes: Annotated[
        int, typer.Option(min=1, max=8, help="Sizes of micro-batch, each twice the last.")
    ] = 2,
    evaluate: Annotated[bool, typer.Option("--eval", help="Capture it in eval mode.")] = False,
    device: Annotated[str | None, typer.Option(help="Measure this accelerator too.")] = None,
    tflops: Annotated[
        float | None, typer.Option(min=1e-6, max=1e6, help="Estimate an accelerator this fast.")
    ] = None,
    memory_rate: Annotated[
        str | None, typer.Option(help="That accelerator's memory bandwidth, as in 900GB/s.")
    ] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Load no weights and run nothing.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure each operator of a model, and write its graph."""
    from netfold.files import require_folders
    from netfold.mapper import load_model, profile_model, save_graph

    if device and (tflops or memory_rate):
        raise InputError("--device measures an accelerator and --tflops estimates one; give one")
    require_folders(output)
    accelerator = device or _roofline(tflops, memory_rate)
    module, inputs = load_model(model, batch, length, not estimate, dtype)
    module = module.eval() if evaluate else module
    graph = profile_model(module, inputs, model, accelerator, dtype=dtype, sizes=sizes)
    output = output or Path(re.split(r"[/:]", model.rstrip("/"))[-1] + ".graph.json")
    save_graph(graph, output)
    _report(graph, output, as_json)


def _roofline(tflops: float | None, memory_rate: str | None) -> "Roofline | None":
    from netfold.mapper import Roofline

    if not (tflops or memory_rate):
        return None
    default = Roofline()
    rate = parse_rate_bps(memory_rate) / 8 if memory_rate else default.memory_bytes_a_second
    if rate < 1e6 or not (tflops or 1) > 0:
        raise InputError("give the accelerator as in --tflops 20 --memory-rate 900GB/s")
    return Roofline(tflops * 1e12 if tflops else default.flops, rate)


def _report(graph: "Graph", output: Path, as_json: bool) -> None:
    by_kind = defaultdict(list)
    for operator in graph.operators:
        if operator.accelerator:
            by_kind[operator.kind].append(operator.accelerator)
    rows = [
        (kind, len(times), sum(t.forward_s for t in times), sum(t.backward_s for t in times))
        for kind, times in by_kind.items()
    ]
    rows.sort(key=lambda row: -row[2] - row[3])
    forward_s, backward_s = sum(row[2] for row in rows), sum(row[3] for row in rows)
    parameter_bytes = graph.parameter_bytes(graph.operators)
    saved_bytes = sum(operator.saved_bytes for operator in graph.operators)
    flops = sum(operator.flops for operator in graph.operators)
    batches = [each.micro_batch_size for each in (graph, *graph.larger)]
    if as_json:
        summary: dict[str, object] = {
            "file": str(output),
            "name": graph.name,
            "timing": graph.timing,
        }
        sizes = {"nodes": len(graph.operators), "parameter_bytes": parameter_bytes}
        summary |= {"dtype": graph.dtype, "micro_batch_sizes": batches, "notes": graph.notes}
        sizes |= {"saved_bytes": saved_bytes, "flops": flops}
        print_json(summary | sizes | {"forward_s": forward_s, "backward_s": backward_s})
        return
    rows[8:] = [("all", len(graph.operators), forward_s, backward_s)]
    print_table(
        ["operator", ">count", ">forward", ">backward"],
        ((kind, count, *map(format_duration, times)) for kind, count, *times in rows),
    )
    print(f"\n{format_size(parameter_bytes)} of {graph.dtype} parameters. {graph.timing}.")
    print(
        f"A forward pass over a micro-batch of {batches[0]} makes {flops / 1e9:,.1f} G operations,"
        f" and keeps {format_size(saved_bytes)}."
    )
    for note in graph.notes:
        print(printable(note))
    print(f"Wrote {printable(output)}, for micro-batches of {', '.join(map(str, batches))}")
