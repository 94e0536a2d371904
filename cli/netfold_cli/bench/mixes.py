"""`netfold bench mixes`: the simulator against the lab, on mixes that are drawn from seeds."""

import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from netfold.errors import InputError
from netfold.units import parse_duration_s
from netfold_cli.printing import JsonFlag, print_json, print_table


def mixes(
    seeds: Annotated[
        list[int] | None, typer.Option("--seed", min=0, help="Repeat it.  [default: 1 to 5]")
    ] = None,
    length: Annotated[str, typer.Option(metavar="TIME", help="Of a job, on the ring.")] = "20s",
    output: Annotated[Path | None, typer.Option(help="Keep the lab's reports here.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run random mixes of jobs in the lab and in the simulator, and compare them, as root."""
    from netfold_controller.processes import exit_on_signals
    from netfold_lab.benchmarks.simulator.mixes import bench_mixes

    exit_on_signals()
    if not 1 <= (length_s := parse_duration_s(length)) <= 300:
        raise InputError(f"--length: {length!r} is not from a second to five minutes")
    with tempfile.TemporaryDirectory(prefix="netfold-") as scratch:
        chosen, folder = list(dict.fromkeys(seeds or range(1, 6))), output or Path(scratch)
        runs = list(bench_mixes(chosen, length_s, folder, lambda s: print(s, file=sys.stderr)))
    if as_json:
        print_json({"results": [r._asdict() | {"accuracy": asdict(r.accuracy)} for r in runs]})
        return
    rows = []
    for run in runs:
        real_s, simulated_s = run.accuracy.real_s, run.accuracy.simulated_s
        worst = max((simulated_s[job] / real_s[job] - 1 for job in real_s), key=abs)
        means = (f"{fmean(times_s.values()):.2f} s" for times_s in (real_s, simulated_s))
        rows.append([run.seed, run.policy, run.partial, run.borrowing, *means, f"{worst:+.1%}"])
    columns = [">mix", "policy", ">partial", ">borrowing", ">real mean", ">simulated", ">worst job"]
    print_table(columns, rows)


COMMANDS = [mixes]
