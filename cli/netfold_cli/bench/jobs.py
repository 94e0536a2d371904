"""`netfold bench jobs`, `crash` and `isolation`: the job service's speed and robustness."""

from typing import Annotated

import typer

from netfold.errors import InputError
from netfold.units import format_duration, format_size, parse_duration_s
from netfold_cli.printing import JsonFlag, print_json, print_table


def jobs(
    stored: Annotated[
        int, typer.Option(min=0, help="Fill the store with this many jobs.")
    ] = 10_000,
    repeats: Annotated[int, typer.Option(min=1)] = 5,
    as_json: JsonFlag = False,
) -> None:
    """Time `netfold --help`, a job's launch, and `netfold ps` on a full store."""
    from netfold_controller.processes import exit_on_signals, python_module
    from netfold_lab.benchmarks.jobs import bench_latency

    exit_on_signals()
    figures = bench_latency(python_module("netfold_cli"), stored, repeats)
    if as_json:
        print_json(figures)
        return
    rows = {
        "netfold --help": format_duration(figures["help_s"]),
        "submit to a running rank, by torchrun": format_duration(figures["launch_torchrun_s"]),
        "submit to a running rank, plain": format_duration(figures["launch_plain_s"]),
        f"netfold ps, with {stored:,} jobs": format_duration(figures["ps_s"]),
        "submissions a second": f"{figures['submissions_a_second']:,.0f}",
        "the controller's peak memory": format_size(figures["controller_peak_bytes"]),
    }
    print_table(["", ">measured"], rows.items())


def crash(
    submissions: Annotated[int, typer.Option(min=1, max=19_000)] = 1000,
    seed: int = 0,
    as_json: JsonFlag = False,
) -> None:
    """Kill the controller amid a stream of jobs, and count those lost or started twice."""
    from netfold_controller.processes import exit_on_signals
    from netfold_lab.benchmarks.jobs import bench_crash

    exit_on_signals()
    figures = bench_crash(submissions, seed)
    if as_json:
        print_json(figures)
    else:
        print_table(["", ">count"], ((key.replace("_", " "), n) for key, n in figures.items()))


def isolation(
    duration: Annotated[str, typer.Option(help="Of each attack.")] = "20s",
    attack: Annotated[str, typer.Option(help="Only those whose names hold this.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Time one tenant's heartbeats, while another sends the worst that the limits allow."""
    from dataclasses import asdict

    from netfold.files import suggestion
    from netfold_controller.processes import exit_on_signals
    from netfold_lab.benchmarks.hostile_tenant import ATTACKS
    from netfold_lab.benchmarks.isolation import bench_isolation

    exit_on_signals()
    if not (names := [name for name in ATTACKS if attack in name]):
        raise InputError(f"--attack: {suggestion(attack, ATTACKS)}")
    results = [bench_isolation(name, parse_duration_s(duration)) for name in names]
    if as_json:
        print_json({"attacks": [*map(asdict, results)]})
        return
    print_table(
        ["the other tenant sends", ">median", ">slowest", ">no lease", ">new leases", ">memory"],
        (
            (
                result.attack,
                format_duration(result.median_s),
                format_duration(result.slowest_s),
                f"{result.without_lease} of {result.heartbeats}",
                result.lease_changes,
                format_size(result.controller_peak_bytes),
            )
            for result in results
        ),
    )


COMMANDS = [jobs, crash, isolation]
