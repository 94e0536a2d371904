"""Sums up a job's groups: what memory they hold and why, and how fast the job is going."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.holdings import holding_of
from netfold_controller.memory.manager import MemoryManager

_MAX_STEP_S = 1e9


class JobIdentity(NamedTuple):
    """This identifies a job in events and metrics. A job that was never submitted has no id."""

    tenant: str = ""
    job_id: str = ""
    name: str = ""

    @classmethod
    def of(cls, group: GroupRecord) -> "JobIdentity":
        return cls(*group.owner, group.registration.job)


class Traffic(NamedTuple):
    """The slots are those of all the job's groups, and the rest is of the one that sums most."""

    slots: int = 0
    borrowed_slots: int = 0
    slots_reason: str = ""
    path: str | None = None
    rate_bps: float | None = None
    step_s: float | None = None
    stalled_s: float | None = None  # since its last step, if that is far longer than a step takes
    expected_end_at: float | None = None


def groups_by_job(manager: MemoryManager) -> dict[JobIdentity, list[GroupRecord]]:
    groups = defaultdict(list)
    for group in manager.groups.values():
        groups[JobIdentity.of(group)].append(group)
    return groups


def busiest_of(groups: Sequence[GroupRecord]) -> GroupRecord:
    return max(groups, key=lambda group: group.progress.step_bytes)


def traffic_of(manager: MemoryManager, groups: Sequence[GroupRecord], now_at: float) -> Traffic:
    """A stalled job has no rate and no expected end, whatever its last steps were like."""
    if not groups:
        return Traffic()
    held = {group.id: holding_of(manager, group) for group in groups}
    busiest = busiest_of(groups)
    progress, steps_left = busiest.progress, busiest.demand(now_at).steps_left
    step_s = None
    if progress.step_bytes:
        step_s = min(_MAX_STEP_S, busiest.measured_step_s or held[busiest.id].step_s(busiest))
    stalled_s = busiest.stalled_s(now_at)
    end_at = now_at + steps_left * step_s if steps_left and step_s else None
    return Traffic(
        slots=sum(holding.slots for holding in held.values()),
        borrowed_slots=sum(holding.borrowed_slots for holding in held.values()),
        slots_reason=manager.explain(busiest)[0],
        path=busiest.path,
        rate_bps=0 if stalled_s else progress.rate_bps,
        step_s=step_s,
        stalled_s=stalled_s,
        expected_end_at=None if stalled_s else end_at,
    )
