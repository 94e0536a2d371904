"""Defines the options for the trace and the scenario, which `simulate` and `tune` share."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from netfold.errors import InputError
from netfold_cli.printing import printable

if TYPE_CHECKING:
    from netfold_controller.simulator.study import Study

MemoryText = Annotated[
    str | None,
    typer.Option(
        "--memory",
        metavar="SIZE",
        help="Each switch's memory: 5MiB, 4096slots, or a percentage of what the running jobs need"
        " on average.  [default: the topology's; else 50%, or all that a tofino holds]",
    ),
]


def load_study(
    trace: Annotated[Path, typer.Argument(help="A CSV, sacct's output, or `netfold history`'s.")],
    link: Annotated[
        str | None,
        typer.Option(
            metavar="RATE",
            help="The rate of links that the topology gives none."
            "  [default: the trace's, or 25Gbit/s]",
        ),
    ] = None,
    topology: Annotated[
        str | None, typer.Option(help="Jobs queue for its devices: a file, or leaf-spine:8x16.")
    ] = None,
    gpus_per_host: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=4096,
            metavar="N",
            help="The GPUs that share a host's link, without a topology.  [default: 1]",
        ),
    ] = None,
    overlap: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="The share of a model's compute that overlaps its all-reduces; 0 for none."
            "  [default: two thirds, as in DDP]",
        ),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="v1model|tofino", help="The kind of switch.  [default: v1model]"),
    ] = None,
    round_trip: Annotated[
        str, typer.Option(metavar="TIME", help="The round-trip time to the switch.")
    ] = "100us",
    reallocation_cost: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The time that a job loses when its slots change."),
    ] = None,
    decide_every: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="The time between decisions, while no job starts or ends."
        ),
    ] = None,
    length_error: Annotated[
        str, typer.Option(metavar="SHARE", help="Each job declares a length this wrong, as in 30%.")
    ] = "0",
    model: Annotated[
        str, typer.Option(help="The model of jobs that name no known one.")
    ] = "resnet50",
    draw_deadlines: Annotated[
        bool, typer.Option("--draw-deadlines", help="Give random deadlines to jobs that have none.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=HEADING", help="Name the column that holds a field. Repeat it."
        ),
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None,
        typer.Option(help="The decimal mark, if the trace is ambiguous."),
    ] = None,
    dates: Annotated[
        Literal["dmy", "mdy"] | None,
        typer.Option(help="The order of day and month, if the trace is ambiguous."),
    ] = None,
) -> "Study":
    """Builds a study from the shared options. Raises InputError for a bad option or trace."""
    from netfold.topology import load_topology
    from netfold.units import parse_link_rate_bps
    from netfold_controller.simulator.scenario import REALLOCATION_S, Scenario
    from netfold_controller.simulator.study import Study
    from netfold_controller.simulator.traces import load_trace
    from netfold_controller.simulator.traces.columns import parse_mapping

    if topology and gpus_per_host:
        raise InputError(
            "--gpus-per-host: a topology gives its own hosts' devices, as in"
            f" --topology leaf-spine:8x8,devices={gpus_per_host}; leave out one of the two"
        )
    jobs = load_trace(trace, parse_mapping(column or ()), decimal, dates)
    scenario = Scenario(
        link_bps=parse_link_rate_bps(link) if link else jobs.link_bps or Scenario.link_bps,
        round_trip_s=_time_s("--round-trip", round_trip, 1e-7, 0.9),
        topology=load_topology(topology) if topology else None,
        reallocation_s=_time_s("--reallocation-cost", reallocation_cost or f"{REALLOCATION_S}s"),
        decide_every_s=_time_s("--decide-every", decide_every, 0.1) if decide_every else None,
        model=model,
        draw_deadlines=draw_deadlines,
        length_error=parse_share("--length-error", length_error),
        seed=seed,
        target=_one_target(target or [Scenario.target]),
        gpus_per_host=gpus_per_host or 1,
        overlap=Scenario.overlap if overlap is None else parse_share("--overlap", overlap),
    )
    return Study(jobs, scenario)


def takes_study(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's first parameter, a Study, by the options of `load_study`."""
    trace, *shared = inspect.signature(load_study).parameters.values()
    _, *own = inspect.signature(command).parameters.values()
    parameters = [trace, *own, *shared]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        if "goals" in values:  # `--target FIGURE=MOST` is another spelling of `--goal`.
            given = values["target"] or []
            values["goals"] = [*(values["goals"] or ()), *(text for text in given if "=" in text)]
            values["target"] = [text for text in given if "=" not in text]
        study = load_study(**{p.name: values.pop(p.name) for p in (trace, *shared)})
        command(study, **values)

    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


def _one_target(names: list[str]) -> str:
    from netfold.files import suggestion
    from netfold_controller.switches.targets import PRESETS

    name, *others = dict.fromkeys(name.strip().lower() for name in names)
    if others:
        raise InputError("--target: give one kind of switch")
    if name not in PRESETS:
        hint = "`netfold tune --goal` takes a metric" if "=" in name else suggestion(name, PRESETS)
        raise InputError(f"--target: there is no kind of switch {name!r}; {hint}")
    return name


def _time_s(option: str, text: str, min_s: float = 0, max_s: float = 1e9) -> float:
    from netfold.units import format_duration, parse_duration_s

    if not min_s <= (time_s := parse_duration_s(text)) <= max_s:
        limits = f"{format_duration(min_s)} to {format_duration(max_s)}"
        raise InputError(f"{option}: {text!r} is not from {limits}; a bare number is seconds")
    return time_s


def parse_share(option: str, text: str) -> float:
    from pydantic import TypeAdapter

    from netfold.files import Fraction

    try:
        if (share := TypeAdapter[float](Fraction).validate_python(text)) < 1:
            return share
    except ValueError:
        pass
    raise InputError(f"{option}: {text!r} is not a share below 100%; write it as 30% or 0.3")


def check_outputs(trace: str, *paths: Path | None) -> None:
    """Raises InputError if an output cannot be written, or is the trace or another output."""
    from netfold.files import require_folders

    require_folders(*paths)
    taken = {Path(trace).resolve()}
    for path in filter(None, paths):
        if path.is_dir():
            raise InputError(f"{path}: cannot write it: it is a folder")
        if path.resolve() in taken:
            raise InputError(f"{path}: that is the trace, or another output; choose another name")
        taken.add(path.resolve())


def print_progress(text: str) -> None:
    """Prints to stderr, so that stdout holds only the results."""
    print(printable(text), file=sys.stderr, flush=True)


def print_notes(notes: list[str]) -> None:
    print()
    for note in notes:
        print(printable(f"note: {note}"))


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[], None]]:
    """Yields the function that advances the bar, which shows only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("simulating", total=total)
        yield lambda: bar.advance(task)
