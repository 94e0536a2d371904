"""These commands of `netfold bench` measure the policies and the simulator."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, median
from typing import Annotated

import typer

from netfold.errors import InputError
from netfold.units import format_duration
from netfold_cli.printing import JsonFlag, print_json, print_table


def policies(
    groups: Annotated[int, typer.Option(min=1, max=16_384, help="Groups in a decision.")] = 1000,
    repeats: Annotated[int, typer.Option(min=1)] = 9,
    as_json: JsonFlag = False,
) -> None:
    """Time one decision of each built-in memory policy."""
    from netfold_lab.benchmarks.simulator.decision_time import (
        AMPLE_SLOTS,
        SCARCE_SLOTS,
        bench_decisions,
    )

    results = list(bench_decisions(groups, repeats))
    if as_json:
        print_json({"groups": groups, "results": [*map(asdict, results)]})
        return
    print(f"Median processor time of one decision for {groups:,} groups\n")
    print_table(
        ["policy", f">{SCARCE_SLOTS:,} slots", f">{AMPLE_SLOTS:,} slots"],
        ((r.policy, format_duration(r.scarce_s), format_duration(r.ample_s)) for r in results),
    )


def public_traces(
    data: Annotated[
        Path | None,
        typer.Option(envvar="NETFOLD_DATA", help="The folder of itp-traces and philly-traces."),
    ] = None,
    cases: Annotated[
        list[str] | None,
        typer.Option("--case", help="A case such as itp-03. Repeat it.  [default: all]"),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Simulate every memory policy on the public ITP and Philly traces."""
    from netfold_lab.benchmarks.simulator.public_traces import (
        LENGTH_ERROR,
        POLICIES,
        POLICIES_WITH_LENGTHS,
        bench_public_traces,
    )

    if data is None:
        raise InputError("give the folder of the public traces, with --data or NETFOLD_DATA")
    results = list(bench_public_traces(data, cases or ()))
    if as_json:
        print_json({"results": [*map(asdict, results)]})
        return
    rows = []
    for result in results:
        wrong = map(result.with_wrong_lengths.get, POLICIES_WITH_LENGTHS)
        cells = (
            f"{score.avoidable_misses}, {score.mean_jct_of_ring:.3f}" if score else ""
            for score in (*result.policies.values(), *wrong)
        )
        counts = result.jobs, result.slots, result.static_shares, result.ring_avoidable_misses
        rows.append([result.case, *(f"{count:,}" for count in counts), *cells])
    print("Avoidable misses, then mean completion time as a fraction of the ring's")
    print(f"A star means that every declared length is {LENGTH_ERROR:.0%} wrong\n")
    names = ["jobs", "slots", "shares", "ring", *POLICIES]
    names += [f"{name}*" for name in POLICIES_WITH_LENGTHS]
    print_table(["case", *(f">{name}" for name in names)], rows)


def reallocation(
    repeats: Annotated[int, typer.Option(min=1, help="Pairs of runs.")] = 3,
    as_json: JsonFlag = False,
) -> None:
    """Time what a job loses when its slots change. Needs root."""
    from netfold_controller.processes import exit_on_signals
    from netfold_lab.benchmarks.simulator.reallocation import bench_reallocation

    exit_on_signals()
    results = bench_reallocation(repeats)
    cost_s = median(result.cost_s for result in results)
    if as_json:
        print_json({"cost_s": cost_s, "results": [*map(asdict, results)]})
        return
    print_table(
        [">steady lease", ">changing lease", ">reallocations"],
        ((f"{r.steady_s:.3f} s", f"{r.changing_s:.3f} s", r.reallocations) for r in results),
    )
    print(f"\nA reallocation costs {format_duration(cost_s)}.")


def simulator_accuracy(
    folders: Annotated[list[Path], typer.Argument(help="Results of `netfold lab`.")],
    as_json: JsonFlag = False,
) -> None:
    """Simulate experiments that the lab ran, and compare the jobs' completion times."""
    from netfold_lab.benchmarks.simulator.accuracy import bench_accuracy

    results = [result for folder in folders for result in bench_accuracy(folder)]
    if as_json:
        print_json({"results": [*map(asdict, results)]})
        return
    rows = []
    for result in results:
        times_s = [(job, real, result.simulated_s[job]) for job, real in result.real_s.items()]
        times_s.append(("mean", fmean(result.real_s.values()), fmean(result.simulated_s.values())))
        for job, real_s, simulated_s in times_s:
            error = simulated_s / real_s - 1
            rows.append(
                [result.run, job, f"{real_s:.2f} s", f"{simulated_s:.2f} s", f"{error:+.1%}"]
            )
    print_table(["run", "job", ">real", ">simulated", ">error"], rows)


def simulator_speed(
    sizes: Annotated[
        list[int] | None,
        typer.Option(
            "--jobs",
            min=10,
            max=1_000_000,
            help="Jobs in a trace. Repeat it.  [default: 2000, 20000]",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Time the simulator on generated traces."""
    from netfold_lab.benchmarks.simulator.speed import bench_simulation_s

    times_s = {jobs: bench_simulation_s(jobs) for jobs in sizes or (2_000, 20_000)}
    if as_json:
        print_json({"results": [{"jobs": n, "processor_s": s} for n, s in times_s.items()]})
        return
    rows = ((f"{jobs:,}", format_duration(time_s)) for jobs, time_s in times_s.items())
    print_table([">jobs", ">processor time"], rows)


COMMANDS: list[Callable[..., None]] = [
    policies,
    public_traces,
    reallocation,
    simulator_accuracy,
    simulator_speed,
]
