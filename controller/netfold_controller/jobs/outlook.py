"""Whether a job that is yet to be submitted can meet its deadline."""

from typing import NamedTuple

from netfold import timing
from netfold.jobs.spec import JobSpec
from netfold.units import format_duration


class Outlook(NamedTuple):
    can_be_met: bool | None  # None if there is no telling
    reason: str
    run_s: float | None = None  # with all the slots that it may have
    slots_needed: int | None = None


def deadline_outlook(
    spec: JobSpec,
    left_s: float,
    wait_s: float | None,
    profile: timing.Profile | None,
    most_slots: int,
) -> Outlook:
    """`left_s` is from now. `wait_s` is the longest that it would queue, if that is known."""
    if not (profile and spec.steps):
        if spec.time_limit_s and wait_s is not None and wait_s + spec.time_limit_s <= left_s:
            return Outlook(True, "its time limit ends before then")
        if wait_s is not None and wait_s >= left_s:
            return Outlook(False, f"it may wait {format_duration(wait_s)} to start")
        lacks = ["steps"] * (not spec.steps) + ["step_bytes", "compute_time"] * (not profile)
        return Outlook(None, f"its length is unknown; give {', '.join(lacks)}")
    run_s = spec.steps * timing.step_time_s(profile, most_slots)
    takes = f"it takes {format_duration(run_s)} with all the slots that it may have"
    if run_s > left_s:
        return Outlook(False, f"{takes}, and {format_duration(left_s)} is left", run_s)
    if spec.time_limit_s and run_s > spec.time_limit_s:
        return Outlook(False, f"{takes}, which is more than its time limit", run_s)
    if wait_s is None:
        return Outlook(None, f"{takes}, but there is no telling when it would start", run_s)
    if wait_s + run_s > left_s:
        return Outlook(False, f"{takes}, and may wait {format_duration(wait_s)} to start", run_s)
    slots = timing.slots_for_step_time(profile, (left_s - wait_s) / spec.steps)
    needs = f"it needs {slots} slots" if slots else "the ring alone is enough"
    return Outlook(True, f"{takes}; {needs}", run_s, slots)
