"""`netfold tune` finds a policy's best parameters, or the minimum memory that meets a goal."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from netfold.errors import InputError
from netfold_cli.printing import JsonFlag, print_json, print_table, printable
from netfold_cli.simulation_options import (
    MemoryText,
    check_outputs,
    parse_share,
    print_notes,
    print_progress,
    takes_study,
)

if TYPE_CHECKING:
    from netfold_controller.memory.policies.loading import PolicyChoice
    from netfold_controller.simulator.results.comparison import SweepPoint
    from netfold_controller.simulator.results.metrics import RunMetrics
    from netfold_controller.simulator.study import Study
    from netfold_controller.simulator.tuning.search import Evaluation, ParameterSearch


@takes_study
def tune(
    study: "Study",
    policy: Annotated[
        str, typer.Option(help="As `netfold up` takes it. A parameter that is given stays fixed.")
    ] = "deadline",
    objectives: Annotated[
        list[str] | None,
        typer.Option(
            "--objective",
            metavar="FIGURE",
            help="A key of `netfold simulate --json`. Give two for their Pareto front."
            "  [default: avoidable_misses, or mean_jct_s if there are none]",
        ),
    ] = None,
    trials: Annotated[
        int, typer.Option(min=1, max=10_000, help="The total, including resumed ones.")
    ] = 30,
    holdout: Annotated[
        str,
        typer.Option(metavar="SHARE", help="The share of the latest jobs, kept for validation."),
    ] = "30%",
    pick: Annotated[
        int | None, typer.Option(min=1, help="The point of the front to write.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The policy file to write.  [default: tuned.yaml]")
    ] = None,
    memory: MemoryText = None,
    goals: Annotated[
        list[str] | None,
        typer.Option(
            "--goal",
            metavar="FIGURE=MOST",
            help="Instead, find the minimum memory that meets this: avoidable_misses=10,"
            " mean_jct=2h, or mean_jct=80% of the ring's. Repeat it.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Search a policy's parameters on a trace, or the minimum memory that meets a goal."""
    from netfold_controller.simulator.study import parse_policy_or_baseline

    choice = parse_policy_or_baseline(policy)
    if goals:
        if objectives or pick or out or memory:
            raise InputError(
                "--goal finds the memory for a policy as it is, so it takes no --objective,"
                " --pick, --out or --memory. Tune first, and then give --policy tuned.yaml"
            )
        _report_min_memory(study, choice, goals, as_json)
        return

    from netfold_controller.memory.policies.loading import SUFFIXES
    from netfold_controller.simulator.tuning.search import ParameterSearch

    out = out or Path("tuned.yaml")
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"{out}: a policy file's name ends in .yaml or .json")
    check_outputs(study.trace.source, out)
    size = None if memory is None else study.scenario.parse_memory(memory)
    search = ParameterSearch(
        study, choice, size, _parse_objectives(study, objectives), parse_share("--holdout", holdout)
    )
    _run_trials(search, trials)
    start = search.evaluate(search.saved.trials[0])
    front = [search.evaluate(trial) for trial in search.front(trials)]
    if pick and pick > len(front):
        raise InputError(f"--pick: the front's points are numbered 1 to {len(front)}")
    winner = front[pick - 1 if pick else search.most_balanced(front)]
    winner.choice.write(out)
    _report(study, search, start, front, winner, out, as_json)


def _parse_objectives(study: "Study", objectives: list[str] | None) -> list[str]:
    from netfold_controller.simulator.tuning.objectives import parse_objective

    names = list(dict.fromkeys(map(parse_objective, objectives or ())))
    can_save_deadlines = study.ring_metrics.avoidable_misses > 0
    if len(names) > 2:
        raise InputError("--objective: give one, or two for their Pareto front")
    if not can_save_deadlines and any(name.endswith("misses") for name in names):
        raise InputError(
            f"{study.trace.source}: has no deadline that memory could save;"
            " choose another --objective, or give --draw-deadlines"
        )
    return names or ["avoidable_misses" if can_save_deadlines else "mean_jct_s"]


def _format_metrics(metrics: "RunMetrics", names: "list[str]") -> str:
    return ", ".join(f"{name} {getattr(metrics, name):g}" for name in names)


def _format_parameters(parameters: dict[str, Any]) -> str:
    return ",".join(f"{name}={value}" for name, value in parameters.items())


def _run_trials(search: "ParameterSearch", trials: int) -> None:
    from netfold_controller.processes import exit_on_signals

    exit_on_signals()
    names, done = list(search.objectives), search.saved.trials
    if done:
        print_progress(f"resuming after {len(done)} trials, from {search.saved.path}")
    try:
        for trial in search.run(trials):
            outcome = _format_metrics(trial.metrics, names) if trial.metrics else trial.failure
            parameters = _format_parameters(trial.parameters)
            best = " (best so far)" if any(trial is t for t in search.front(trials)) else ""
            print_progress(f"trial {len(done)}/{trials}: {parameters}: {outcome}{best}")
    except KeyboardInterrupt:
        print_progress(f"stopped after {len(done)} trials; the same command resumes")
        raise typer.Exit(130) from None


def _report(
    study: "Study",
    search: "ParameterSearch",
    start: "Evaluation",
    front: "list[Evaluation]",
    winner: "Evaluation",
    out: Path,
    as_json: bool,
) -> None:
    from netfold_controller.simulator.results.comparison import (
        COLUMNS,
        VERSION,
        cells,
        describe_network,
        memory_json,
    )
    from netfold_controller.simulator.workload import count_of

    verdict, notes = search.verdict(start, winner), study.notes(search.capacity)
    if as_json:

        def described(point: "Evaluation") -> dict[str, Any]:
            parts = {"searched": asdict(point.earlier), "held_out": asdict(point.later)}
            return {"parameters": point.choice.parameters} | parts

        print_json(
            {
                "version": VERSION,
                "policy": winner.choice.name,
                "objectives": search.objectives,
                "memory": memory_json(search.earlier, search.capacity),
                "start": described(start),
                "front": [described(point) for point in front],
                "winner": described(winner),
                "verdict": verdict,
                "file": str(out),
                "notes": notes,
            }
        )
        return
    names = ["winner"] if len(front) == 1 else [f"point {n}" for n in range(1, len(front) + 1)]
    points = dict(zip(["start", *names], [start, *front], strict=True))
    print(describe_network(search.earlier, search.capacity))
    print(f"\nSearched on the first {count_of(start.earlier.jobs, 'job')} on three or more hosts:")
    print_table(["", *COLUMNS], ([n, *cells(p.earlier, search.earlier)] for n, p in points.items()))
    print(f"\nValidated on the last {start.later.jobs:,}, which the search never saw:")
    print_table(["", *COLUMNS], ([n, *cells(p.later, search.later)] for n, p in points.items()))
    print()
    print_table(
        ["", "parameters"],
        ([n, _format_parameters(p.choice.parameters)] for n, p in points.items()),
    )
    print_notes(notes)
    chosen = "The winner" if len(front) == 1 else f"Point {front.index(winner) + 1}"
    relation = {"same": "no better or worse than", "mixed": "a trade-off against"}.get(
        verdict, f"{verdict} than"
    )
    print(f"\n{chosen} is {relation} the start, on the jobs that the search never saw.")
    advice = f"`netfold policy {out}` applies it."
    if verdict == "worse":
        advice = "The search fitted the earlier jobs too closely: keep the policy as it is."
    print(printable(f"It is in {out}. {advice}"))


def _report_min_memory(
    study: "Study", choice: "PolicyChoice", texts: list[str], as_json: bool
) -> None:
    from netfold_controller.simulator.results.comparison import (
        COLUMNS,
        VERSION,
        cells,
        describe_trace,
        memory_json,
    )
    from netfold_controller.simulator.scenario import MemorySize
    from netfold_controller.simulator.tuning.objectives import Goal
    from netfold_controller.simulator.tuning.sizing import find_min_memory

    goals, format_slots = [Goal.parse(text) for text in texts], study.scenario.format_slots

    def show(point: "SweepPoint", is_enough: bool) -> None:
        values = _format_metrics(point.metrics, [goal.metric for goal in goals])
        print_progress(
            f"{format_slots(point.slots)}: {values}: {'enough' if is_enough else 'too little'}"
        )

    enough, too_little = find_min_memory(study, choice, goals, show)
    capacity = study.capacity(MemorySize(enough.slots))
    points = {"enough": enough} | ({"too_little": too_little} if too_little else {})
    if as_json:
        print_json(
            {"version": VERSION, "policy": choice.name, "memory": memory_json(study, capacity)}
            | {name: {"slots": slots, **asdict(at)} for name, (slots, at) in points.items()}
            | {"notes": study.notes(capacity)}
        )
        return
    print(describe_trace(study))
    share = f"{enough.slots / study.need_slots:.0%} of the mean need"
    print(printable(f"{choice.name} needs {format_slots(enough.slots)} a switch, {share}."), "\n")
    rows = (
        [name.replace("_", " "), f"{slots:,}", *cells(at, study)]
        for name, (slots, at) in points.items()
    )
    print_table(["", ">slots", *COLUMNS], rows)
    print_notes(study.notes(capacity))
