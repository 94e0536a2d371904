"""`netfold simulate` compares memory policies on a trace, and `netfold generate` makes one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from netfold.errors import InputError
from netfold_cli.printing import JsonFlag, print_json, print_table, printable
from netfold_cli.simulation_options import (
    MemoryText,
    check_outputs,
    print_notes,
    progress_bar,
    takes_study,
)

if TYPE_CHECKING:
    from netfold_controller.simulator.study import Study

_ALL = ["ring", "static", "fcfs", "fair", "jct", "edf", "deadline", "shared", "unlimited"]
_PAGE_SWEEP = "10%,25%,50%,100%,200%"


@takes_study
def simulate(
    study: "Study",
    policies: Annotated[
        list[str] | None,
        typer.Option(
            "--policy",
            metavar="POLICY",
            help="As `netfold up` takes it, or a reference: ring, shared or unlimited."
            " Repeat it.  [default: all that are built in]",
        ),
    ] = None,
    memory: MemoryText = None,
    sweep: Annotated[
        str | None,
        typer.Option(
            metavar="SIZES",
            help=f"Also run at each of these sizes.  [default with --html: {_PAGE_SWEEP}]",
        ),
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="Write a row for each job.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write a report with charts.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare memory policies on a trace of jobs."""
    from netfold.files import write_csv, write_file
    from netfold_controller.simulator.results.comparison import COLUMNS, CURVE_COLUMNS, compare
    from netfold_controller.simulator.study import parse_policy_or_baseline

    check_outputs(study.trace.source, csv, html)
    choices = {
        text.lower() if text.lower() in _ALL else text: parse_policy_or_baseline(text)
        for text in policies or _ALL
    }
    sweep = _PAGE_SWEEP if html and sweep is None else sweep
    sizes = [study.scenario.parse_memory(size) for size in sweep.split(",")] if sweep else []
    size = None if memory is None else study.scenario.parse_memory(memory)
    with progress_bar(len(choices) * (1 + len(sizes))) as advance:
        comparison = compare(study, choices, size, sizes, advance)

    if as_json:
        print_json(comparison.to_json())
    else:
        print(*comparison.summary(), "", sep="\n")
        print_table(["policy", *COLUMNS], comparison.rows())
        if comparison.curves:
            print()
            print_table(CURVE_COLUMNS, comparison.curve_rows())
        print_notes(study.notes(comparison.capacity))
        print("", *map(printable, comparison.advice()), sep="\n")
    if csv:
        write_csv(csv, comparison.job_rows())
    if html:
        from netfold_controller.simulator.results.report import render_report

        write_file(html, render_report(comparison))


def generate(
    out: Annotated[Path, typer.Argument(help="The CSV to write.")],
    jobs: Annotated[int, typer.Option(min=1, max=1_000_000)] = 500,
    running: Annotated[
        float, typer.Option(min=0.01, max=10_000, help="The mean number of jobs at once.")
    ] = 12,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that is there.")] = False,
) -> None:
    """Write a synthetic trace of jobs, for `netfold simulate`."""
    from netfold.files import write_csv
    from netfold_controller.simulator.traces import generator

    if out.is_file() and not force:
        raise InputError(f"{out}: it is there already; --force replaces it")
    write_csv(out, generator.generate(jobs, running, seed))
