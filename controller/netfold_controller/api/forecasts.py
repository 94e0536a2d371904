"""The route of a dry run."""

from dataclasses import replace
from typing import Any

from fastapi import APIRouter

from netfold.jobs.spec import JobSpec
from netfold.timing import Profile
from netfold_controller.api.auth import ControllerDep, OperatorOrTenant
from netfold_controller.controller import Controller
from netfold_controller.jobs.admission import max_slots
from netfold_controller.jobs.deadline_forecast import forecast_deadline
from netfold_controller.jobs.records import Job
from netfold_controller.memory.groups import ASSUMED_ROUND_TRIP_S, max_window

router = APIRouter(prefix="/v1", tags=["jobs"])


@router.post("/forecasts")
async def forecast(
    spec: JobSpec, caller: OperatorOrTenant, controller: ControllerDep
) -> dict[str, Any]:
    """Predicts where and when the job would start, and whether it could meet its deadline."""
    scheduler, routes = controller.scheduler, controller.manager.network.routes
    job, (start_at, hosts, reason) = await scheduler.forecast(caller.tenant, spec)
    wait_s = None if start_at is None else max(0, start_at - job.submitted_at)
    switches = list(controller.manager.network.switches)
    if routes and routes.joins(hosts):
        on_the_way = {node for host in hosts for node in routes.path(hosts[0], host)}
        on_the_way |= {routes.parent(host) or "" for host in hosts}
        switches = [name for name in switches if name in on_the_way]
    deadline = None
    if job.deadline_at is not None:
        useful = 2 * max_window(controller.manager.limits.slot_bytes)
        slots = min(max_slots(controller.manager, job.tenant), max(useful, spec.min_slots))
        slots = slots if spec.max_slots is None else min(slots, spec.max_slots)
        left_s, profile = job.deadline_at - job.submitted_at, _profile(controller, job, hosts)
        verdict = forecast_deadline(spec, left_s, wait_s, profile, slots)
        deadline = {"at": job.deadline_at, **verdict._asdict()}
    return {
        "name": spec.name,
        "workers": spec.workers,
        "hosts": hosts,
        "switches": switches,
        "wait_s": wait_s,
        "reason": reason,
        "deadline": deadline,
    }


def _profile(controller: Controller, job: Job, hosts: tuple[str, ...]) -> Profile | None:
    """Builds the job's profile from its spec, and from the tenant's last job of that name."""
    spec, network = job.spec, controller.manager.network
    link_bps = network.link_bps
    if (routes := network.routes) and hosts and routes.joins(hosts):
        links = {link for host in hosts for link in routes.path_links(hosts[0], host)}
        link_bps = min((link.rate_bps or link_bps for link in links), default=link_bps)
    slot_bytes = controller.manager.limits.slot_bytes
    profile = Profile(spec.workers, 0, 0, link_bps, ASSUMED_ROUND_TRIP_S, slot_bytes=slot_bytes)
    if last := controller.scheduler.table.last_measured(job.tenant, spec.name):
        profile = replace(profile, **last.measured.model_dump(exclude={"steps", "link_bps"}))
    elif spec.step_bytes is None or spec.compute_s is None:
        return None
    return replace(
        profile, **spec.model_dump(include={"step_bytes", "compute_s"}, exclude_none=True)
    )
