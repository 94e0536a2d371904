"""The routes of tenants, and of what they have used."""

from datetime import date
from typing import Any

from fastapi import APIRouter

from netfold_controller.api.guard import Operator, Person, Running
from netfold_controller.controller import Controller
from netfold_controller.jobs.tenants import OPERATOR, NewTenant, Terms
from netfold_controller.jobs.usage import MEASURES

router = APIRouter(prefix="/v1", tags=["tenants"])


def describe_tenant(controller: Controller, name: str) -> dict[str, Any]:
    scheduler, manager = controller.scheduler, controller.manager
    tenant = scheduler.tenants.get(name)
    jobs = (job for job in scheduler.launched.values() if job.tenant == name)
    leases = (
        held for id_, held in manager.leases.items() if manager.groups[id_].owner.tenant == name
    )
    return {
        "name": name,
        **tenant.model_dump(include=set(Terms.model_fields)),
        "revoked": tenant.token_hash is None,
        "cannot_run": scheduler.tenants.obstacle(name),
        "workers": sum(job.spec.workers for job in jobs),
        "slots": sum(lease.slots for lease in leases),
    }


@router.get("/tenants")
async def list_tenants(caller: Person, controller: Running) -> dict[str, Any]:
    """A tenant sees only itself."""
    names = filter(caller.may_see, sorted(controller.scheduler.tenants.by_name))
    return {"tenants": [describe_tenant(controller, name) for name in names]}


@router.post("/tenants", status_code=201)
async def add_tenant(new: NewTenant, _: Operator, controller: Running) -> dict[str, Any]:
    """The token is in this answer, and nowhere else."""
    token = controller.scheduler.tenants.add(new)
    controller.scheduler.apply_terms()
    return describe_tenant(controller, new.name) | {"token": token}


@router.patch("/tenants/{name}")
async def change_tenant(
    name: str, terms: Terms, _: Operator, controller: Running
) -> dict[str, Any]:
    """What is left out stays. A null lifts a quota."""
    controller.scheduler.tenants.change(name, terms)
    controller.scheduler.apply_terms()
    return describe_tenant(controller, name)


@router.post("/tenants/{name}/token")
async def renew_token(name: str, _: Operator, controller: Running) -> dict[str, Any]:
    """The old token stops working. Jobs run on."""
    token = controller.scheduler.tenants.renew_token(name)
    return describe_tenant(controller, name) | {"token": token}


@router.post("/tenants/{name}/revoke")
async def revoke(name: str, _: Operator, controller: Running) -> dict[str, Any]:
    """Ends its token, its jobs and its leases."""
    await controller.scheduler.revoke(name)
    for group in list(controller.manager.groups.values()):
        if group.owner.tenant == name:
            controller.leave(group.id)
    return describe_tenant(controller, name)


@router.get("/usage")
async def usage(caller: Person, controller: Running, since: date | None = None) -> dict[str, Any]:
    """By tenant, from a day in UTC until now."""
    amounts = controller.scheduler.usage(since)
    names = {*controller.scheduler.tenants.by_name, *(t for t, _ in amounts if t == OPERATOR)}
    rows = [
        {"tenant": name} | {measure: amounts[name, measure] for measure in MEASURES}
        for name in filter(caller.may_see, sorted(names))
    ]
    return {"since": since, "tenants": rows}
