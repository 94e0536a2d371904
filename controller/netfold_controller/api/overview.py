"""The routes that return what the dashboard and `netfold top` show."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import JSONResponse

from netfold_controller.api.auth import Caller, ControllerDep, OperatorOrTenant
from netfold_controller.api.job_views import describe_external_job, describe_jobs
from netfold_controller.api.jobs import count_states
from netfold_controller.api.tenants import describe_holdings, describe_tenant
from netfold_controller.controller import Controller
from netfold_controller.jobs.records import JobFilter
from netfold_controller.jobs.tenants import OPERATOR, NotFoundError
from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.traffic import JobIdentity, groups_by_job

_MAX_RUNNING_ROWS = 200
_MAX_DECISIONS = 40
_MAX_SERIES = 12  # of a switch's chart

router = APIRouter(prefix="/v1", tags=["dashboard"])


@router.get("/overview")
async def overview(
    caller: OperatorOrTenant,
    controller: ControllerDep,
    past: bool = True,
    submitted: Annotated[bool, Query(description="Include jobs that /v1/jobs lists.")] = True,
) -> JSONResponse:
    """Returns the whole cluster's state. A tenant sees others' slots only as one total."""
    scheduler, event_log = controller.scheduler, controller.event_log
    jobs = await describe_jobs(controller, _first_ids(controller, caller) if submitted else [])
    groups = {
        j: g for j, g in groups_by_job(controller.manager).items() if caller.may_see(j.tenant)
    }
    external = [job for job in groups if not job.job_id][:_MAX_RUNNING_ROWS]
    runner = scheduler.options.runner
    tenants = filter(caller.may_see, sorted(scheduler.tenants.by_name))
    view = {
        "now_at": controller.now_at(),
        "viewer": caller.tenant,
        "policy": controller.policy.choice.name,
        "problems": [] if caller.tenant_filter else list(controller.problems.values()),
        # None where the runner has a queue of its own.
        "seats": None if runner.has_own_queue else sum(h.seats for h in runner.site.hosts.values()),
        "counts": count_states(controller, caller.tenant_filter),
        "switches": [
            _switch(controller, caller, name, held, past)
            for name, held in event_log.slots_by_job().items()
        ],
        "jobs": jobs + [describe_external_job(controller, job, groups[job]) for job in external],
        "trees": [job._asdict() | _tree(groups[job]) for job in [*groups][:_MAX_SERIES]],
        "tenants": [describe_tenant(controller, name) for name in tenants],
        "operator": describe_holdings(controller, OPERATOR) if caller.may_see(OPERATOR) else None,
        "decisions": [
            {"number": number, "at": at, "text": text, **about._asdict()}
            for number, at, text, about in event_log.latest(caller.tenant_filter, _MAX_DECISIONS)
        ],
    }
    return JSONResponse(view)


@router.get("/timeline")
async def timeline(
    caller: OperatorOrTenant, controller: ControllerDep, tenant: str, name: str, job_id: str = ""
) -> JSONResponse:
    """Returns a job's rate and slots over time, its events and its tree.

    A job that was not submitted has no id. While it runs, `job` describes it.
    """
    if not caller.may_see(tenant):
        raise NotFoundError("there is no such job; `netfold ps` lists them")
    job = JobIdentity(tenant, job_id, name)
    past, groups = controller.event_log.timelines.get(job), groups_by_job(controller.manager)[job]
    view = {
        "now_at": controller.now_at(),
        "job": describe_external_job(controller, job, groups) if groups and not job_id else None,
        "samples": [sample._asdict() for sample in past.samples],
        "events": [{"at": at, "text": text} for at, text in reversed(past.events)],
        "tree": _tree(groups),
    }
    return JSONResponse(view)


@router.get("/topology")
async def topology(_: OperatorOrTenant, controller: ControllerDep) -> JSONResponse:
    """Returns the nodes, depth first, and the links. Both are empty without a topology."""
    shape, routes = controller.manager.network.shape, controller.manager.network.routes
    if not (shape and routes):
        return JSONResponse({"nodes": [], "links": []})
    nodes = [
        {"name": name, "is_switch": shape.is_switch(name), "parent": routes.parent(name)}
        for name in routes.depth_first()
    ]
    return JSONResponse({"nodes": nodes, "links": [(link.a, link.b) for link in shape.links]})


def _first_ids(controller: Controller, caller: Caller) -> list[str]:
    table, tenant = controller.scheduler.table, caller.tenant_filter
    return [
        *table.current_ids(JobFilter(tenant, "running"), 0, _MAX_RUNNING_ROWS),
        *table.current_ids(JobFilter(tenant, "waiting"), 0, 50),
        *table.current_ids(JobFilter(tenant, "ended"), 0, 10),
    ]


def _tree(groups: list[GroupRecord]) -> dict[str, Any]:
    """Returns the links that a job uses, and the switches that sum for it or could."""
    return {
        "links": sorted({link for group in groups for link in group.tree.links}),
        "switches": sorted({name for group in groups for name in group.tree.children}),
    }


def _switch(
    controller: Controller, caller: Caller, name: str, held: Counter[JobIdentity], past: bool
) -> dict[str, Any]:
    samples = list(controller.event_log.samples) if past else []
    past_slots = [dict(sample.largest[name]) for sample in samples]
    weights = Counter[JobIdentity]()
    for slots in past_slots:
        weights.update(slots)
    ranked = sorted(held.keys() | weights.keys(), key=lambda h: (-held[h], -weights[h]))
    shown = [holder for holder in ranked if caller.may_see(holder.tenant)][:_MAX_SERIES]
    # The series are ordered by age, so that they keep their places between refreshes.
    shown.sort(key=lambda holder: (len(holder.job_id), holder.job_id, holder))
    return {
        "name": name,
        "connected": name in controller.connections,
        "slots_total": controller.manager.network.switches[name].slots,
        "slots_used": held.total(),
        "outages": [*map(asdict, controller.event_log.outages[name])],
        "past_at": [sample.at for sample in samples],
        "past_used": [sample.used[name] for sample in samples],
        "holders": [
            holder._asdict()
            | {"slots": held[holder], "past": [s.get(holder, 0) for s in past_slots]}
            for holder in shown
        ],
    }
