"""Turns jobs into the JSON objects that the API returns."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from netfold_controller.controller import Controller
from netfold_controller.jobs.records import Job
from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.traffic import JobIdentity, traffic_of
from netfold_controller.turns import in_turns


async def describe_jobs(controller: Controller, job_ids: Iterable[str]) -> list[dict[str, Any]]:
    """Describes each job, with the live measurements of those that are running."""
    scheduler, manager, by_job = controller.scheduler, controller.manager, defaultdict(list)
    for group in manager.groups.values():
        by_job[group.owner.job_id].append(group)
    described = []
    async for job_id in in_turns(job_ids):
        job = scheduler.find(job_id, None)
        groups = [group for group in by_job[job_id] if group.id in manager.groups]
        traffic = traffic_of(manager, groups, controller.now_at())
        if job.state == "running" and not groups:
            traffic = traffic._replace(slots_reason="it has no netfold group yet, or no longer")
        described.append(_describe(job, scheduler.reason(job)) | traffic._asdict())
    return described


def describe_external_job(
    controller: Controller, job: JobIdentity, groups: list[GroupRecord]
) -> dict[str, Any]:
    """Describes a job that was started without `netfold submit`, and is known by its groups."""
    return {
        "id": "",
        "name": job.name,
        "tenant": job.tenant,
        "state": "running",
        "reason": "",
        "workers": max(group.registration.ranks for group in groups),
        "submitted_at": groups[0].arrived_at,
        "started_at": groups[0].arrived_at,
        "ended_at": None,
        "deadline_at": groups[0].deadline_at,
        "steps": max(group.progress.steps for group in groups),
        "total_steps": groups[0].registration.needs.total_steps,
    } | traffic_of(controller.manager, groups, controller.now_at())._asdict()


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
