"""The routes of tenants, and of what they have used."""

from collections import Counter
from datetime import date
from typing import Any

from fastapi import APIRouter

from netfold_controller.api.auth import ControllerDep, OperatorOnly, OperatorOrTenant
from netfold_controller.controller import Controller
from netfold_controller.jobs.tenants import OPERATOR, NewTenant, TenantSettings
from netfold_controller.jobs.usage import MEASURES
from netfold_controller.memory.member_table import entries_of

router = APIRouter(prefix="/v1", tags=["tenants"])


def describe_tenant(controller: Controller, name: str) -> dict[str, Any]:
    tenants = controller.scheduler.tenants
    tenant = tenants.get(name)
    return {
        "name": name,
        **tenant.model_dump(include=set(TenantSettings.model_fields)),
        "revoked": tenant.token_hash is None,
        "cannot_run": tenants.why_cannot_run(name),
    } | describe_holdings(controller, name)


def describe_holdings(controller: Controller, tenant: str) -> dict[str, int]:
    """Returns what a tenant, or the operator, is using now."""
    manager = controller.manager
    jobs = (job for job in controller.scheduler.launched.values() if job.tenant == tenant)
    leases = [
        held for id_, held in manager.leases.items() if manager.groups[id_].owner.tenant == tenant
    ]
    members = Counter[str]()
    for lease in leases:
        members.update(entries_of(lease))
    return {
        "workers": sum(job.spec.workers for job in jobs),
        "slots": sum(lease.own_slots for lease in leases),
        "members": max(members.values(), default=0),  # on the switch where it has most
    }


@router.get("/tenants")
async def list_tenants(caller: OperatorOrTenant, controller: ControllerDep) -> dict[str, Any]:
    """Lists the tenants. A tenant's own token lists only that tenant."""
    names = filter(caller.may_see, sorted(controller.scheduler.tenants.by_name))
    return {"tenants": [describe_tenant(controller, name) for name in names]}


@router.post("/tenants", status_code=201)
async def add_tenant(new: NewTenant, _: OperatorOnly, controller: ControllerDep) -> dict[str, Any]:
    """Adds a tenant. This answer is the only place where its token appears."""
    token = controller.scheduler.tenants.add(new)
    controller.scheduler.apply_tenant_settings()
    return describe_tenant(controller, new.name) | {"token": token}


@router.patch("/tenants/{name}")
async def change_tenant(
    name: str, settings: TenantSettings, _: OperatorOnly, controller: ControllerDep
) -> dict[str, Any]:
    """Changes the settings that are given, and keeps the others. A null lifts a quota."""
    controller.scheduler.tenants.change(name, settings)
    controller.scheduler.apply_tenant_settings()
    return describe_tenant(controller, name)


@router.post("/tenants/{name}/token")
async def renew_token(name: str, _: OperatorOnly, controller: ControllerDep) -> dict[str, Any]:
    """Replaces the tenant's token. The old one stops working, and its jobs keep running."""
    token = controller.scheduler.tenants.renew_token(name)
    return describe_tenant(controller, name) | {"token": token}


@router.post("/tenants/{name}/revoke")
async def revoke(name: str, _: OperatorOnly, controller: ControllerDep) -> dict[str, Any]:
    """Revokes the tenant's token, cancels its jobs and frees its slots."""
    await controller.scheduler.revoke(name)
    groups = controller.manager.groups.values()
    controller.leave(*(group.id for group in groups if group.owner.tenant == name))
    return describe_tenant(controller, name)


@router.get("/usage")
async def usage(
    caller: OperatorOrTenant, controller: ControllerDep, since: date | None = None
) -> dict[str, Any]:
    """Returns each tenant's usage, from a day in UTC until now."""
    amounts = controller.scheduler.usage(since)
    names = {*controller.scheduler.tenants.by_name, *(t for t, _ in amounts if t == OPERATOR)}
    rows = [
        {"tenant": name} | {measure: amounts[name, measure] for measure in MEASURES}
        for name in filter(caller.may_see, sorted(names))
    ]
    return {"since": since, "tenants": rows}
