"""Builds the reply to a heartbeat from the memory manager's state."""

import hashlib

from netfold import timing
from netfold.collective.control.messages import Grant, HeartbeatReply, SwitchEndpoint
from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.leases import Lease
from netfold_controller.memory.manager import MemoryManager


def reply_to(manager: MemoryManager, group_id: str) -> HeartbeatReply:
    news = news_tag(manager, group_id)
    if not (group := manager.groups.get(group_id)):
        return HeartbeatReply(None, "the group has left", False, [], news)
    if lease := manager.current_lease(group):
        return HeartbeatReply(_grant(manager, group, lease), "", False, group.tree.ring_order, news)
    reason, coming = manager.why_no_lease(group)
    return HeartbeatReply(None, reason, coming, group.tree.ring_order, news)


def news_tag(manager: MemoryManager, group_id: str) -> str:
    """Changes whenever the group's reply would. It is cheaper to compute than the reply."""
    group = manager.groups.get(group_id)
    if not group:
        return "gone"
    lease = manager.current_lease(group)
    summary = (
        (lease.id, group.split(group.usable(lease.slots))) if lease else manager.why_no_lease(group)
    )
    return hashlib.blake2b(repr(summary).encode(), digest_size=8).hexdigest()


def _grant(manager: MemoryManager, group: GroupRecord, lease: Lease) -> Grant:
    endpoints = {}
    for region in lease.regions:
        switch = manager.network.switches[region.switch]
        for member in region.members:
            endpoints[member.rank] = SwitchEndpoint(
                str(switch.address), switch.udp_port, member.secret
            )
    slots, profile = group.usable(lease.slots), group.profile
    ring_share, ring_bps = group.split(slots)
    # On one machine the ring often wins, yet such a group is there to use the switch.
    ring_alone_bps = sum(timing.path_rates_bps(profile, 0)) if group.tree.crosses_links else 0
    return Grant(
        id=lease.id,
        window=min(slots // lease.span // 2, group.max_window),
        span=lease.span,
        members=[endpoints[rank] for rank in range(len(group.registration.members))],
        ring_share=ring_share,
        ring_bps=ring_bps,
        selective=bool(manager.limits.selective),
        short_asks=all(manager.network.switches[name].grows_packets for name in lease.switches),
        borrowed=bool(lease.loan),
        switch_bps=timing.path_rates_bps(profile, slots)[0],
        ring_alone_bps=ring_alone_bps,
        round_trip_s=profile.round_trip_s,
    )
