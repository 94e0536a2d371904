"""Builds the report that `netfold status` shows."""

import asyncio
import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

import finsy

from netfold import timing
from netfold_controller.controller import Controller
from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.holdings import holding_of
from netfold_controller.memory.manager import MemoryManager
from netfold_controller.switches import leases

_COUNTERS_TIMEOUT_S = 1.0  # A switch that is stuck must not delay the report.


async def status(
    controller: Controller, url: str, with_counters: bool, tenant: str | None = None
) -> dict[str, Any]:
    """Returns the switches, leases, loans and groups. A tenant is shown only its own.

    The packet counters of a switch that does not answer in time are left empty.
    """
    manager = controller.manager
    names = list(manager.network.switches)
    reads = (_counters(controller, name) for name in names if with_counters)
    counters = dict(zip(names, await asyncio.gather(*reads), strict=False))
    groups = {id_: g for id_, g in manager.groups.items() if tenant in (None, g.owner.tenant)}

    def regions(borrowed: bool) -> list[dict[str, Any]]:
        return [
            {
                "id": lease.id,
                "job": groups[lease.group].registration.job,
                "tenant": groups[lease.group].owner.tenant,
                "group": lease.group,
                "switch": region.switch,
                "base": region.base,
                "slots": lease.slots,
                "reason": manager.explain(groups[lease.group])[0],
                "packets": counters.get(region.switch, ({}, {}))[1].get(lease.id),
            }
            for lease in manager.leases.values()
            if lease.group in groups and bool(lease.loan) == borrowed
            for region in lease.regions
        ]

    choice, free = controller.policy.choice, controller.event_log.free_slots()
    return {
        "controller": {"pid": os.getpid(), "url": url},
        "policy": {"name": choice.name, "parameters": choice.parameters},
        "problems": [] if tenant else list(controller.problems.values()),
        "reallocations": manager.reallocations,
        "switches": [
            {
                "name": name,
                "pid": _pid(switch.pid_file),
                "connected": name in controller.connections,
                "address": f"{switch.address}:{switch.udp_port}",
                "p4runtime": None if tenant else switch.p4runtime,
                "slots_total": switch.slots,
                "slots_free": free[name],
                "packets": {} if tenant else counters.get(name, ({}, {}))[0],
            }
            for name, switch in manager.network.switches.items()
        ],
        "leases": regions(borrowed=False),
        "loans": regions(borrowed=True),
        "groups": [_group(manager, group, groups) for group in groups.values()],
    }


async def _counters(controller: Controller, name: str) -> tuple[dict[str, int], dict[int, int]]:
    if connection := controller.connections.get(name):
        with suppress(TimeoutError, finsy.P4ClientError):
            async with asyncio.timeout(_COUNTERS_TIMEOUT_S):
                return await connection.outcomes(), await connection.packets_by_lease(leases.TABLE)
    return {}, {}


def _pid(pid_file: Path | None) -> int | None:
    try:
        return int(pid_file.read_text()) if pid_file else None
    except (OSError, ValueError):
        return None


def _group(manager: MemoryManager, group: GroupRecord, visible: Container[str]) -> dict[str, Any]:
    held, measured = holding_of(manager, group), group.progress.step_bytes > 0
    lender = held.lender
    return {
        "id": group.id,
        "job": group.registration.job,
        "job_id": group.owner.job_id or None,
        "tenant": group.owner.tenant,
        "ranks": group.registration.ranks,
        "members": len(group.registration.members),
        "slots": held.slots,
        "borrowed_slots": held.borrowed_slots,
        "borrows_from": lender.id if lender and lender.id in visible else None,
        "reason": manager.explain(group)[0],
        "needs": vars(group.registration.needs),
        "progress": vars(group.progress) | {"round_trip_s": group.round_trip_s},
        "full_rate_slots": timing.full_rate_slots(group.profile),
        "predicted_step_s": held.step_s(group) if measured else None,
    }
