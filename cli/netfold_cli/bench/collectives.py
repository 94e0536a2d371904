"""`netfold bench allreduce`, `sharded` and `train`: netfold beside its peers, in one run."""

import shutil
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from netfold.errors import InputError
from netfold.units import (
    format_duration,
    format_rate,
    format_size,
    parse_duration_s,
    parse_link_rate_bps,
    parse_size_bytes,
)
from netfold_cli.printing import JsonFlag, print_json, print_table

if TYPE_CHECKING:
    from netfold_lab.benchmarks.allreduce import AllReduceResult
    from netfold_lab.benchmarks.testbed import Testbed

_Workers = Annotated[int, typer.Option(min=2, max=256)]
_RanksPerHost = Annotated[
    int, typer.Option(min=1, max=256, help="Put this many workers in each namespace, as root.")
]
_LinkRate = Annotated[
    str | None,
    typer.Option(metavar="RATE", help="Shape each link, between namespaces, as root."),
]
_Topology = Annotated[str | None, typer.Option("--topology", help="Emulate this network, as root.")]
_SwitchKind = Annotated[Literal["embedded", "bmv2"], typer.Option("--switch")]
_SWEEP = [2**power for power in range(10, 31, 2)]


def _testbed(
    workers: int,
    ranks_per_host: int,
    link: str | None,
    topology: str | None,
    kind: Literal["embedded", "bmv2"],
    loss: float = 0,
    switch_loss: float = 0,
    delay: str | None = None,
    priority: bool = True,
    flood: bool = False,
) -> "Testbed":
    from netfold.topology.spec import under_a_second
    from netfold_controller.processes import exit_on_signals
    from netfold_controller.supervisor.fabric import SwitchOptions
    from netfold_lab.benchmarks.testbed import Testbed

    exit_on_signals()
    link_bps = parse_link_rate_bps(link) if link else None
    delay_s = parse_duration_s(delay) if delay else None
    try:
        under_a_second(delay_s or 0)
    except ValueError as error:
        raise InputError(f"--delay: {error}") from None
    if switch_loss and kind != "embedded":
        raise InputError("--switch-loss needs the embedded switch; use --loss")
    if ranks_per_host >= workers:
        raise InputError(f"--ranks-per-host {ranks_per_host} needs more than {workers} --workers")
    switch = SwitchOptions(kind, 16384, loss=switch_loss, priority=priority)
    return Testbed(workers, link_bps, loss, topology, switch, ranks_per_host, delay_s, flood)


def _describe(testbed: "Testbed") -> str:
    links = f"links of {format_rate(testbed.link_bps)}" if testbed.link_bps else "unshaped"
    on_hosts = f" on {testbed.hosts} hosts" if testbed.ranks_per_host > 1 else ""
    parts = [f"{testbed.workers} workers{on_hosts}", testbed.topology, links]
    if testbed.delay_s:
        parts.append(f"{format_duration(testbed.delay_s)} of delay on each")
    if testbed.loss:
        parts.append(f"{testbed.loss:.2%} loss")
    if testbed.switch.loss:
        parts.append(f"{testbed.switch.loss:.2%} loss at the switch")
    if not testbed.switch.priority:
        parts.append("no priority")
    if testbed.flooded:
        parts.append("the switch flooded")
    if testbed.switch.kind == "bmv2":
        parts.append("BMv2")
    return ", ".join(filter(None, parts))


def _print_allreduce_table(results: "list[AllReduceResult]") -> None:
    gloo_s = {r.size_bytes: r.median_s for r in results if r.contender == "gloo"}
    rows = []
    for r in results:
        note = r.algorithm or ""
        if r.contender.startswith("switch"):
            note = f"{r.switch_share:.0%} by the switch, {r.retransmits} resent"
        rows.append(
            (
                format_size(r.size_bytes),
                r.contender,
                format_duration(r.median_s),
                f"{r.least_s / r.median_s - 1:+.0%} {r.most_s / r.median_s - 1:+.0%}",
                format_rate(r.algorithm_bps),
                format_rate(r.bus_bps),
                f"{gloo_s[r.size_bytes] / r.median_s:.2f}" if gloo_s else "",
                f"{r.cpu_s_per_byte * 1e9:.2f}",
                "+" + format_size(r.extra_bytes),
                note,
            )
        )
    columns = [">size", "contender", ">median", ">spread", ">algorithm bw", ">bus bw"]
    print_table([*columns, ">x gloo", ">CPU ns/B", ">memory", ""], rows)


def allreduce(
    workers: _Workers = 4,
    ranks_per_host: _RanksPerHost = 1,
    size: Annotated[
        list[str] | None, typer.Option(help="A tensor's size.  [default: 25MiB]")
    ] = None,
    dtype: Literal["float32", "float16", "bfloat16"] = "float32",
    sweep: Annotated[bool, typer.Option("--sweep", help="Sizes from 1 KiB to 1 GiB.")] = False,
    link: _LinkRate = None,
    delay: Annotated[
        str | None, typer.Option(metavar="TIME", help="Delay each link, each way, as root.")
    ] = None,
    loss: Annotated[float, typer.Option(min=0, max=0.5, help="Each link drops this share.")] = 0,
    switch_loss: Annotated[
        float, typer.Option(min=0, max=0.5, help="The switch alone drops this share, each way.")
    ] = 0,
    priority: Annotated[
        bool, typer.Option(help="Shaped links send the switch's packets before the ring's.")
    ] = True,
    flood: Annotated[
        bool, typer.Option("--flood", help="One more host floods the switch, as root.")
    ] = False,
    topology: _Topology = None,
    switch: _SwitchKind = "embedded",
    contenders: Annotated[
        str | None,
        typer.Option(
            help="From switch, ring, gloo, mpi, gloo-by-host, switch-16, switch-32, gloo-16,"
            " switch-sparse, switch-only and switch@SLOTS, with commas between."
            "  [default: the first three, and mpi if it can run]"
        ),
    ] = None,
    repeats: Annotated[int, typer.Option(min=1)] = 7,
    plot: Annotated[Path | None, typer.Option(help="Draw it as SVG, PNG or PDF.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Time all-reduces, and check every sum."""
    from netfold_lab.benchmarks.allreduce import bench_allreduce

    testbed = _testbed(
        workers, ranks_per_host, link, topology, switch, loss, switch_loss, delay, priority, flood
    )
    sizes = sorted({*map(parse_size_bytes, size or []), *(_SWEEP if sweep else [])} or [25 * 2**20])
    if not 4 <= sizes[0] <= sizes[-1] <= 2**32:
        raise InputError("--size: a size is from 4 bytes to 4GiB")
    default = "switch,ring,gloo" + (",mpi" if dtype == "float32" and shutil.which("mpirun") else "")
    names = list(dict.fromkeys(name.strip().lower() for name in (contenders or default).split(",")))
    if plot:
        from netfold_controller.reports.charts import format_of

        format_of(plot)
    results = bench_allreduce(
        testbed, names, sizes, repeats, lambda text: print(text, file=sys.stderr), dtype
    )
    if as_json:
        setup = {"workers": workers, "link_bps": testbed.link_bps, "loss": loss, "repeats": repeats}
        setup |= {"switch_loss": switch_loss, "ranks_per_host": ranks_per_host}
        setup |= {"delay_s": testbed.delay_s, "priority": priority, "flood": flood}
        print_json({**setup, "dtype": dtype, "results": [asdict(result) for result in results]})
    else:
        print(f"{_describe(testbed)}; {dtype}; median of {repeats}; every sum checked\n")
        _print_allreduce_table(results)
    if plot:
        from netfold_lab.benchmarks.plot import plot_sweep

        plot_sweep(results, _describe(testbed), plot)


def sharded(
    workers: _Workers = 4,
    ranks_per_host: _RanksPerHost = 1,
    size: Annotated[str, typer.Option(help="A tensor's size, with all its shards.")] = "12MiB",
    link: _LinkRate = None,
    topology: _Topology = None,
    switch: _SwitchKind = "embedded",
    repeats: Annotated[int, typer.Option(min=1)] = 5,
    as_json: JsonFlag = False,
) -> None:
    """Time reduce-scatters, all-gathers, broadcasts and reduces, and check every result."""
    from netfold_lab.benchmarks.sharded import bench_sharded

    testbed = _testbed(workers, ranks_per_host, link, topology, switch)
    if not 4 <= (size_bytes := parse_size_bytes(size)) <= 2**30:
        raise InputError("--size: a size is from 4 bytes to 1GiB")
    results = bench_sharded(testbed, size_bytes, repeats)
    if as_json:
        setup = {"workers": workers, "ranks_per_host": ranks_per_host, "link_bps": testbed.link_bps}
        print_json(setup | {"size_bytes": size_bytes, "results": [*map(asdict, results)]})
        return
    print(f"{_describe(testbed)}; {format_size(size_bytes)} of float32; median of {repeats}\n")
    gloo_s = {r.collective: r.median_s for r in results if r.contender == "gloo"}
    print_table(
        ["collective", "path", ">median", ">min", ">max", ">x gloo", ">by the switch"],
        (
            (
                r.collective,
                r.contender,
                *map(format_duration, (r.median_s, r.least_s, r.most_s)),
                f"{gloo_s[r.collective] / r.median_s:.2f}",
                f"{r.switch_share:.0%}",
            )
            for r in results
        ),
    )


def train(
    workers: _Workers = 4,
    ranks_per_host: _RanksPerHost = 1,
    model: Annotated[
        str | None,
        typer.Option(help="A causal language model's Hugging Face name.  [default: ours]"),
    ] = None,
    tokens: Annotated[int, typer.Option(min=1, max=1024, help="Tokens per worker and step.")] = 16,
    steps: Annotated[int, typer.Option(min=1)] = 5,
    parallel: Annotated[
        Literal["ddp", "fsdp", "fsdp-async"],
        typer.Option(help="With fsdp-async, FSDP2 prefetches its all-gathers in the background."),
    ] = "ddp",
    link: _LinkRate = None,
    topology: _Topology = None,
    switch: _SwitchKind = "embedded",
    as_json: JsonFlag = False,
) -> None:
    """Time whole training steps with netfold and with gloo."""
    from netfold_lab.benchmarks.train import bench_train

    testbed = _testbed(workers, ranks_per_host, link, topology, switch)
    results = bench_train(testbed, model, tokens, steps, parallel)
    if as_json:
        setup = {"workers": workers, "ranks_per_host": ranks_per_host, "link_bps": testbed.link_bps}
        print_json(setup | {"parallel": parallel, "results": [*map(asdict, results)]})
        return
    gradients = format_size(results[0].gradient_bytes)
    print(f"{_describe(testbed)}; {parallel}; {gradients} of gradients; median of {steps} steps\n")
    print_table(
        ["backend", ">median", ">min", ">max", ">x gloo", ">loss"],
        (
            (
                r.backend,
                *map(format_duration, (r.median_s, r.least_s, r.most_s)),
                f"{results[-1].median_s / r.median_s:.2f}",
                f"{r.loss:.5f}",
            )
            for r in results
        ),
    )


COMMANDS = [allreduce, sharded, train]
