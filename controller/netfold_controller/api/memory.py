"""The routes of switch memory: groups' heartbeats, the status and the policy."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Request
from fastapi.responses import JSONResponse

from netfold.collective.control.messages import Heartbeat, HeartbeatReply
from netfold_controller.api.auth import (
    Caller,
    ControllerDep,
    OperatorOnly,
    OperatorOrTenant,
    OperatorTenantOrJob,
)
from netfold_controller.api.status import status
from netfold_controller.memory.groups import Owner
from netfold_controller.memory.policies.loading import PolicyChoice

MAX_GROUPS = 512  # of one tenant
MAX_TENANT_MEMBERS = 2**16
_GroupId = Annotated[str, Path(pattern="^[0-9a-zA-Z_-]{1,64}$")]

router = APIRouter(prefix="/v1", tags=["memory"])


def _own(group_id: str, caller: Caller) -> str:
    """Scopes a group's id to its caller, so that no token can reach another's group."""
    return group_id if caller.role == "operator" else f"{caller.tenant}/{caller.job_id}/{group_id}"


@router.put("/groups/{group_id}")
async def heartbeat(
    group_id: _GroupId, beat: Heartbeat, caller: OperatorTenantOrJob, controller: ControllerDep
) -> HeartbeatReply:
    """Registers a group or renews its lease, and answers with the group's current lease."""
    own_id, groups = _own(group_id, caller), controller.manager.groups
    if own_id not in groups and caller.role != "operator":
        own = [g.registration for g in groups.values() if g.owner.tenant == caller.tenant]
        if len(own) >= MAX_GROUPS or sum(len(g.members) for g in [*own, beat]) > MAX_TENANT_MEMBERS:
            limit = f"{MAX_GROUPS} groups at once, with {MAX_TENANT_MEMBERS:,} members in all"
            raise HTTPException(429, f"a tenant may have {limit}")
        if job := controller.scheduler.launched.get(caller.job_id):
            beat = replace(beat, job=job.spec.name)
    owner = Owner(caller.tenant, caller.job_id)
    return await controller.heartbeat(own_id, beat, owner)


@router.delete("/groups/{group_id}")
async def leave(group_id: _GroupId, caller: OperatorTenantOrJob, controller: ControllerDep) -> None:
    """Removes a group and frees its slots."""
    controller.leave(_own(group_id, caller))


@router.get("/status")
async def get_status(
    request: Request, caller: OperatorOrTenant, controller: ControllerDep, counters: bool = False
) -> JSONResponse:
    """Returns the switches, and the leases and groups that the caller may see."""
    report = await status(controller, request.app.state.url, counters, caller.tenant_filter)
    return JSONResponse(report)


@router.put("/policy")
async def set_policy(choice: PolicyChoice, _: OperatorOnly, controller: ControllerDep) -> None:
    """Replaces the memory policy. If the new one cannot be loaded, the old one stays."""
    await controller.set_policy(choice)
