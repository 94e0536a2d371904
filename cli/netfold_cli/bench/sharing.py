"""`netfold bench idle`, `recovery`, `scale`, `model` and `time-sharing`: sharing a switch."""

import statistics
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from netfold.errors import InputError
from netfold.units import format_duration, format_size, parse_duration_s, parse_size_bytes
from netfold_cli.printing import JsonFlag, print_json, print_table

_Duration = Annotated[str, typer.Option(metavar="TIME", help="How long to measure.")]
_LEASE_SIZES = [0, 8, 16, 24, 32, 48, 64, 256]


def _duration_s(text: str) -> float:
    if not 1 <= (duration_s := parse_duration_s(text)) <= 86_400:
        raise InputError(f"--duration: {text!r} is not from a second to a day")
    return duration_s


def idle(duration: _Duration = "60s", as_json: JsonFlag = False) -> None:
    """Measure the processor time that an idle job costs."""
    from netfold_controller.processes import exit_on_signals
    from netfold_lab.benchmarks.idle import bench_idle

    exit_on_signals()
    duration_s = _duration_s(duration)
    shares = bench_idle(duration_s)
    if as_json:
        print_json({"duration_s": duration_s, "core_shares": shares})
    else:
        print_table(["process", ">of a core"], ((k, f"{v:.2%}") for k, v in shares.items()))


def recovery(
    reallocations: Annotated[int, typer.Option(min=1, help="Move memory this often.")] = 1000,
    as_json: JsonFlag = False,
) -> None:
    """Time how quickly memory changes hands, and a job recovers from a switch's failure."""
    from netfold_controller.processes import exit_on_signals
    from netfold_lab.benchmarks.recovery import bench_recovery

    exit_on_signals()
    result = bench_recovery(reallocations)
    if as_json:
        print_json(asdict(result))
        return
    times_s = {
        "a new group has its slots, median": result.median_first_lease_s,
        "a new group has its slots, maximum": result.max_first_lease_s,
        "a killed job's slots are free": result.slots_freed_after_kill_s,
        "a job is on the ring after the switch freezes": result.fallback_after_freeze_s,
        "a job is on the ring after the switch dies": result.fallback_after_crash_s,
        "it is back on the switch after a restart": result.return_after_restart_s,
    }
    print(f"{result.reallocations:,} reallocations under two running jobs changed no bit\n")
    print_table(["", ">time"], ((event, format_duration(s)) for event, s in times_s.items()))


def scale(
    groups: Annotated[int, typer.Option(min=1, max=1000)] = 500,
    duration: _Duration = "20s",
    as_json: JsonFlag = False,
) -> None:
    """Measure the controller's memory while many groups send heartbeats."""
    from netfold_controller.processes import exit_on_signals
    from netfold_lab.benchmarks.scale import bench_scale

    exit_on_signals()
    result = bench_scale(groups, _duration_s(duration))
    if as_json:
        print_json(asdict(result))
        return
    rows = {
        "leases": result.leases,
        f"heartbeats in {format_duration(result.duration_s)}": result.heartbeats,
        "the controller's peak memory": format_size(result.controller_peak_bytes),
    }
    print_table(["", ">measured"], rows.items())


def model(
    slots: Annotated[
        list[int] | None, typer.Option(min=0, help="A lease size.  [default: eight, up to 256]")
    ] = None,
    steps: Annotated[int, typer.Option(min=1)] = 24,
    as_json: JsonFlag = False,
) -> None:
    """Compare the completion-time model with measured steps, as root."""
    from netfold_controller.processes import exit_on_signals
    from netfold_lab.benchmarks.step_model import bench_step_model

    exit_on_signals()
    profile, results = bench_step_model(slots or _LEASE_SIZES, steps)
    if as_json:
        measured = {k: getattr(profile, k) for k in ("step_bytes", "compute_s", "round_trip_s")}
        print_json({"profile": measured, "results": [*map(asdict, results)]})
        return
    step = f"{format_size(profile.step_bytes)} and {format_duration(profile.compute_s)} of compute"
    print(f"a step of {step}; a round trip of {format_duration(profile.round_trip_s)}\n")
    print_table(
        [">slots", ">measured", ">predicted", ">error"],
        (
            (
                r.slots,
                format_duration(r.measured_s),
                format_duration(r.predicted_s),
                f"{r.predicted_s / r.measured_s - 1:+.0%}",
            )
            for r in results
        ),
    )


def time_sharing(
    size: Annotated[str, typer.Option(help="Each job's tensor.")] = "4MiB",
    steps: Annotated[int, typer.Option(min=1)] = 36,
    policy: Annotated[str, typer.Option(help="The policy for the three jobs.")] = "deadline",
    as_json: JsonFlag = False,
) -> None:
    """Time three jobs that share one region, and an owner beside a borrower, as root."""
    from netfold_controller.processes import exit_on_signals
    from netfold_lab.benchmarks.time_sharing import bench_time_sharing

    exit_on_signals()
    if not 2**20 <= (size_bytes := parse_size_bytes(size)) <= 2**30:
        raise InputError("--size: a size is from 1MiB to 1GiB")
    results = bench_time_sharing(size_bytes, steps, policy, lambda s: print(s, file=sys.stderr))
    if as_json:
        print_json({"size_bytes": size_bytes, "results": [*map(asdict, results)]})
        return

    def mean_s(case: str, job: str = "") -> float:
        times_s = (r.allreduce_s for r in results if r.case == case and job in ("", r.job))
        return statistics.mean(times_s)

    print_table(
        ["case", "job", ">all-reduce", ">by the switch"],
        ((r.case, r.job, format_duration(r.allreduce_s), f"{r.switch_share:.0%}") for r in results),
    )
    print(
        f"\nShared, an all-reduce takes {mean_s('shared') / mean_s('ring'):.2f} of the ring's time."
    )
    slowed = mean_s("owner and borrower", "owner") / mean_s("owner alone") - 1
    print(f"The borrower changes its owner's time by {slowed:+.1%}. No bit changed.")


COMMANDS = [idle, recovery, scale, model, time_sharing]
