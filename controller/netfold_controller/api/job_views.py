"""Turns jobs into the JSON objects that the API returns."""

from collections import defaultdict
from typing import Any

from netfold_controller.controller import Controller
from netfold_controller.event_log import JobIdentity
from netfold_controller.jobs.records import Job
from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.holdings import holding_of
from netfold_controller.memory.manager import MemoryManager


def describe_jobs(controller: Controller, jobs: list[Job]) -> list[dict[str, Any]]:
    """Describes each job, with the live measurements of those that are running."""
    scheduler, groups = controller.scheduler, defaultdict(list)
    for group in controller.manager.groups.values():
        groups[group.owner.job_id].append(group)
    return [
        _describe(job, scheduler.reason(job))
        | describe_traffic(controller.manager, groups.get(job.id, []), controller.now_at())
        for job in (scheduler.launched.get(stored.id, stored) for stored in jobs)
    ]


def _describe(job: Job, reason: str) -> dict[str, Any]:
    spec = job.spec
    return {
        "id": job.id,
        "name": spec.name,
        "tenant": job.tenant,
        "state": job.state,
        "reason": reason,
        "exit_code": job.exit_code,
        "workers": spec.workers,
        "gpus": spec.gpus,
        "priority": spec.priority,
        "hosts": job.hosts,
        "attempts": job.attempts,
        "submitted_at": job.submitted_at,
        "started_at": job.started_at,
        "ended_at": job.ended_at,
        "deadline_at": job.deadline_at,
        "steps": job.measured.steps,
        "total_steps": spec.steps,
    }


def groups_by_job(manager: MemoryManager) -> dict[JobIdentity, list[GroupRecord]]:
    groups = defaultdict(list)
    for group in manager.groups.values():
        groups[JobIdentity.of(group)].append(group)
    return groups


def describe_traffic(
    manager: MemoryManager, groups: list[GroupRecord], now_at: float
) -> dict[str, Any]:
    """Describes one job's groups. The path, rate and times are those of the busiest group."""
    if not groups:
        unknown = dict.fromkeys(("path", "rate_bps", "step_s", "expected_end_at"))
        return {"slots": 0, "borrowed_slots": 0, **unknown}
    held = {group.id: holding_of(manager, group) for group in groups}
    busiest = max(groups, key=lambda group: group.progress.step_bytes)
    progress, steps_left = busiest.progress, busiest.demand(now_at).steps_left
    step_s = None
    if progress.step_bytes:
        step_s = min(1e9, busiest.measured_step_s or held[busiest.id].step_s(busiest))
    return {
        "slots": sum(holding.slots for holding in held.values()),
        "borrowed_slots": sum(holding.borrowed_slots for holding in held.values()),
        "path": busiest.path,
        "rate_bps": progress.rate_bps,
        "step_s": step_s,
        "expected_end_at": now_at + steps_left * step_s if steps_left and step_s else None,
    }


def history_row(job: Job) -> dict[str, Any]:
    """Returns a row of the history. Its measurements are null if the job never summed anything."""
    spec, measured = job.spec, job.measured
    was_measured = measured.step_bytes > 0
    ran_all_steps = job.state == "succeeded" and spec.steps
    return {
        "id": job.id,
        "name": spec.name,
        "tenant": job.tenant,
        "state": job.state,
        "arrived_at": job.submitted_at,
        "started_at": job.started_at,
        "ended_at": job.ended_at,
        "workers": spec.workers,
        "weight": spec.weight,
        "deadline_at": job.deadline_at,
        "total_steps": spec.steps if ran_all_steps else measured.steps or None,
        **{
            name: value if was_measured else None
            for name, value in measured.model_dump(exclude={"steps"}).items()
        },
    }
