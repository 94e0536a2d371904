"""The memory manager: from heartbeats and decisions to leases, with time as an argument.

A lease goes through these states, and no two that overlap are ever wanted on a switch at once,
unless they are an owner and its borrowers:

    granted    in the store. It waits for recalled leases whose slots or table entries it needs
    installed  on every switch of its tree. Only now does its group hear of it
    recalled   out of the store, but on the switches until its group lets go or the grace ends

The store is written before a switch is. After a crash, a stored lease that the switches do not
hold in full is replaced, and whatever else they hold is deleted.
"""

import logging
import math
import random
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from netfold.collective.control.messages import Heartbeat
from netfold_controller.memory.groups import GroupRecord, Owner
from netfold_controller.memory.layout import Allocation, Claim, assign_regions
from netfold_controller.memory.leases import Lease, Loan, cells_of, make_regions, next_lease_id
from netfold_controller.memory.loans import plan_loans
from netfold_controller.memory.member_table import MemberTable, waiting_for_room
from netfold_controller.memory.policies import Decision, Snapshot
from netfold_controller.memory.quotas import TenantLimits, apply_tenant_limits
from netfold_controller.memory.trees import choose_tree
from netfold_controller.network import Network
from netfold_controller.store import Store, StoredGroup
from netfold_controller.switches.targets import Limits

EXPIRY_S = 6.0  # a group is forgotten after this long without a heartbeat
GRACE_S = 0.25  # a group has this long to leave a recalled lease, at a block of its choosing
_log = logging.getLogger(__name__)


class Recall(NamedTuple):
    """A lease that its group must give up by `until_at`."""

    lease: Lease
    until_at: float


class MemoryManager:
    """Holds every group and lease, and works out what each switch should hold.

    It talks to no switch and reads no clock. The controller feeds it heartbeats and the policy's
    decisions, and tells it what each switch has acknowledged. A failed write to the store raises
    StoreError, and leaves the leases as they were.
    """

    def __init__(
        self, network: Network, limits: Limits, store: Store, rng: random.Random, now_at: float
    ) -> None:
        self.network, self.limits, self._store, self._rng = network, limits, store, rng
        self.groups: dict[str, GroupRecord] = {}
        self.leases: dict[str, Lease] = {}  # by group
        self.recalls: dict[int, Recall] = {}  # by lease
        self.connected: set[str] = set()
        self.allowances: dict[str, TenantLimits] = {}  # by tenant
        self.reallocations = 0
        self._on_switch: dict[str, set[int]] = {name: set() for name in network.switches}
        self._without_room: set[int] = set()  # leases that a table of members cannot take yet
        self._last_id = store.last_lease_id
        self._departed: dict[str, float] = {}

        for stored in store.groups():
            self._admit(stored, now_at)
        for lease in store.leases():
            group = self.groups.get(lease.group)
            if group and self._still_fits(lease, group):
                self.leases[lease.group], group.slots = lease, lease.own_slots
        for group in self.groups.values():
            lender = self.lender_to(group)
            group.borrows_from = lender.id if lender else None

    def _admit(self, stored: StoredGroup, now_at: float) -> GroupRecord:
        tree = choose_tree(stored.registration, self.network, self.limits)
        group = GroupRecord(
            stored.id, stored.registration, tree, stored.arrived_at, now_at, stored.owner
        )
        self.groups[stored.id] = group
        return group

    def _still_fits(self, lease: Lease, group: GroupRecord) -> bool:
        """Checks a stored lease, since the operator may have changed the network meanwhile."""
        if lease.loan and not group.tree.shares_in_time:
            return False
        return lease.switches == list(group.tree.children) and all(
            region.base + lease.slots <= self.network.switches[region.switch].slots
            for region in lease.regions
        )

    # Groups

    def record_heartbeat(
        self, group_id: str, heartbeat: Heartbeat, now_at: float, owner: Owner | None = None
    ) -> bool:
        """Returns whether to decide anew. Raises StoreError if a new group cannot be saved."""
        if group_id in self._departed:  # the group's DELETE overtook this heartbeat
            return False
        group = self.groups.get(group_id)
        needs_decision = group is None
        if group is None:
            stored = StoredGroup(group_id, heartbeat.registration, now_at, owner or Owner())
            self._store.add_group(stored)
            group = self._admit(stored, now_at)
        was_idle = group.idle
        group.record_progress(heartbeat.progress, now_at)
        needs_decision |= was_idle != group.idle
        group.holding = heartbeat.holding
        if (lease := self.leases.get(group_id)) and lease.id == heartbeat.spent:
            del self.leases[group_id]
            needs_decision = True
        return needs_decision

    def remove(self, group_id: str, now_at: float) -> None:
        self._departed[group_id] = now_at
        self.groups.pop(group_id, None)
        self.leases.pop(group_id, None)

    def expire(self, now_at: float) -> None:
        """Forgets silent groups, and ends the recalls that are answered or overdue."""
        for group in [g for g in self.groups.values() if now_at - g.heard_at > EXPIRY_S]:
            _log.info("job %r stopped answering, and loses its slots", group.registration.job)
            del self.groups[group.id]
            self.leases.pop(group.id, None)
        self._departed = {id_: at for id_, at in self._departed.items() if now_at - at < EXPIRY_S}
        self.recalls = {
            lease_id: recall
            for lease_id, recall in self.recalls.items()
            if now_at < recall.until_at and recall.lease.group in self.groups
            if self.groups[recall.lease.group].holding == lease_id
        }

    def excuse_silence(self, stall_s: float, now_at: float) -> None:
        """The controller itself has stalled, so it could not have heard any heartbeat."""
        for group in self.groups.values():
            group.heard_at = min(now_at, group.heard_at + stall_s)

    def shift_clock(self, step_s: float) -> None:
        """Moves every timer, when the date has been set. Deadlines stay as they are."""
        for group in self.groups.values():
            group.heard_at += step_s
            group.arrived_at += step_s
        self._departed = {id_: at + step_s for id_, at in self._departed.items()}
        self.recalls = {
            id_: Recall(r.lease, r.until_at + step_s) for id_, r in self.recalls.items()
        }

    @property
    def timer_at(self) -> float:
        return min((recall.until_at for recall in self.recalls.values()), default=math.inf)

    # Decisions

    def _reachable(self, group: GroupRecord) -> bool:
        return self.connected.issuperset(group.tree.children)

    def _pinned(self) -> set[str]:
        """A switch that does not answer may still be summing, so its leases stay as they are."""
        owners = (self.groups[id_] for id_, lease in self.leases.items() if not lease.loan)
        return {group.id for group in owners if not self._reachable(group)}

    def _active_groups(self) -> list[GroupRecord]:
        return [
            group
            for group in self.groups.values()
            if group.tree.children and self._reachable(group) and not group.idle
        ]

    def snapshot(self, now_at: float, state: Any = None) -> Snapshot:
        capacity = {name: switch.slots for name, switch in self.network.switches.items()}
        for group_id in self._pinned():
            for switch in self.leases[group_id].switches:
                capacity[switch] -= self.leases[group_id].slots
        asked = [group.demand(now_at) for group in self._active_groups()]
        demands, refusals = apply_tenant_limits(
            [demand for demand in asked if demand.min_slots <= demand.max_slots], self.allowances
        )
        for group_id, reason in refusals.items():
            self.groups[group_id].refuse(reason)
        return Snapshot(demands, capacity, state)

    def adopt(self, decision: Decision, snapshot: Snapshot) -> None:
        for demand in snapshot.groups:
            if group := self.groups.get(demand.id):
                group.slots = decision.slots.get(demand.id, 0)
                group.borrows_from = decision.borrows.get(demand.id)
                group.reason = decision.reasons.get(demand.id, "the policy gave no reason")

    def explain_undecided(self, reason: str) -> None:
        for group in self.groups.values():
            group.reason = group.reason or reason

    def grant(self, now_at: float) -> None:
        """Makes the leases that the groups' slots call for. After a StoreError, none change."""
        table = MemberTable(self.limits.max_members, self.allowances)
        leases = self._owned_leases(table, now_at)
        leases |= self._borrowed_leases(leases, table, now_at)
        self._store.save(self.groups.keys(), leases.values(), self._last_id)
        for group_id, lease in self.leases.items():
            if leases.get(group_id) is not lease:
                self.reallocations += group_id in leases
                if self.groups[group_id].holding == lease.id:
                    self.recalls[lease.id] = Recall(lease, now_at + GRACE_S)
        self.leases = leases
        self._without_room = self._find_without_room() if self.recalls else set()

    def _owned_leases(self, table: MemberTable, now_at: float) -> dict[str, Lease]:
        """Returns them in the order of their claims."""
        pinned = self._pinned()
        claims = self._claims(pinned, table)
        owned = {id_: lease for id_, lease in self.leases.items() if not lease.loan}
        current = {id_: Allocation(lease.slots, lease.bases) for id_, lease in owned.items()}
        capacity = {name: switch.slots for name, switch in self.network.switches.items()}
        places = assign_regions(capacity, claims, current, pinned)
        leases = {}
        for id_ in dict.fromkeys([*claims, *pinned]):
            if id_ in places:
                leases[id_] = self._make(self.groups[id_], places[id_], now_at)
            elif id_ in pinned or (id_ in owned and owned[id_].slots == claims[id_].slots):
                leases[id_] = owned[id_]
        return leases

    def _borrowed_leases(
        self, owned: Mapping[str, Lease], table: MemberTable, now_at: float
    ) -> dict[str, Lease]:
        borrowers = (g for g in self.groups.values() if g.borrows_from and not g.idle)
        recalled = (recall.lease for recall in self.recalls.values())
        leases = {}
        for group, owner, loan in plan_loans(borrowers, owned, self.leases, recalled, table):
            if (lease := self.leases.get(group.id)) and lease.loan == loan:
                leases[group.id] = lease
            elif self._reachable(group):
                place = Allocation(owner.slots, owner.bases)
                leases[group.id] = self._make(group, place, now_at, loan)
        return leases

    def _find_without_room(self) -> set[int]:
        installed = [lease for lease in self.leases.values() if self.installed(lease)]
        installed += (recall.lease for recall in self.recalls.values())
        new = (lease for lease in self.leases.values() if not self.installed(lease))
        return waiting_for_room(self.limits.max_members, installed, new)

    def _claims(self, pinned: Collection[str], table: MemberTable) -> dict[str, Claim]:
        """Returns what the policy gave, and what idle groups hold while nobody else wants it."""
        claims: dict[str, Claim] = {}
        slots = {name: switch.slots for name, switch in self.network.switches.items()}
        quotas = {tenant: limits.slots for tenant, limits in self.allowances.items()}
        sizes = {id_: self._size_to_claim(g, id_ in pinned) for id_, g in self.groups.items()}
        groups = [group for group in self.groups.values() if sizes[group.id]]
        owed = table.within_shares([group for group in groups if not group.idle])
        for group in sorted(groups, key=lambda g: (g.id not in pinned, g.idle, g.id not in owed)):
            size, switches = sizes[group.id], list(group.tree.children)
            quota = quotas.get(group.owner.tenant)
            if group.id not in pinned:
                if quota is not None and size > quota:
                    continue
                if refusal := table.refusal(group):
                    group.refuse(refusal)
                    continue
            if all(size <= slots[name] for name in switches):
                claims[group.id] = Claim(size, switches, group.owner.tenant)
                table.add(group)
                if quota is not None:
                    quotas[group.owner.tenant] = quota - size
                for name in switches:
                    slots[name] -= size
        return claims

    def _size_to_claim(self, group: GroupRecord, is_pinned: bool) -> int:
        if is_pinned or group.idle:
            return self.leases[group.id].own_slots if group.id in self.leases else 0
        return group.slots if self._reachable(group) else 0

    def _make(
        self, group: GroupRecord, place: Allocation, now_at: float, loan: Loan | None = None
    ) -> Lease:
        self._last_id = next_lease_id(self._last_id, now_at, self._rng)
        registration, tree = group.registration, group.tree
        regions = make_regions(registration, tree, place.bases, self.network, self._rng)
        return Lease(
            self._last_id, group.id, place.slots, tree.span, cells_of(registration), regions, loan
        )

    # Switches

    def _blocked(self, lease: Lease) -> bool:
        recalled = (recall.lease for recall in self.recalls.values())
        return lease.id in self._without_room or any(map(lease.conflicts_with, recalled))

    def wanted_on(self, switch: str) -> list[Lease]:
        ready = (lease for lease in self.leases.values() if not self._blocked(lease))
        recalled = (recall.lease for recall in self.recalls.values())
        return [lease for lease in (*recalled, *ready) if switch in lease.switches]

    def shared_owners(self) -> set[int]:
        """Returns the ids of the leases whose regions some other lease borrows."""
        leases = (*self.leases.values(), *(recall.lease for recall in self.recalls.values()))
        return {lease.loan.owner for lease in leases if lease.loan}

    def connect(self, switch: str, complete: Collection[int]) -> None:
        """The switch holds the `complete` leases in full. Its other leases are given up."""
        self.drop(lease for lease in self.wanted_on(switch) if lease.id not in complete)
        self._on_switch[switch] = set(complete)
        self.connected.add(switch)

    def drop(self, leases: Iterable[Lease]) -> None:
        for lease in list(leases):
            self.recalls.pop(lease.id, None)
            if self.leases.get(lease.group) is lease:
                del self.leases[lease.group]

    def disconnect(self, switch: str) -> None:
        self.connected.discard(switch)

    def confirm(self, switch: str, leases: Iterable[Lease]) -> None:
        """The switch has acknowledged that it holds exactly these."""
        self._on_switch[switch] = {lease.id for lease in leases}

    # Replies

    def lender_to(self, group: GroupRecord) -> GroupRecord | None:
        """Returns the group whose region this one has a lease to borrow."""
        if not ((lease := self.leases.get(group.id)) and lease.loan):
            return None
        owners = (id_ for id_, other in self.leases.items() if other.id == lease.owner)
        return self.groups.get(next(owners, ""))

    def installed(self, lease: Lease) -> bool:
        return all(lease.id in self._on_switch[region.switch] for region in lease.regions)

    def current_lease(self, group: GroupRecord) -> Lease | None:
        """Returns the lease that the group should be using now, if any."""
        lease = self.leases.get(group.id)
        if lease and (self.installed(lease) or group.holding == lease.id):
            return lease
        # While its successor is being installed elsewhere, a recalled lease is still good.
        recall = self.recalls.get(group.holding)
        if recall and lease and recall.lease.group == group.id:
            in_the_way = any(map(recall.lease.conflicts_with, self.leases.values()))
            return None if in_the_way or self._blocked(lease) else recall.lease
        return None

    def explain(self, group: GroupRecord) -> tuple[str, bool]:
        """Returns why a group has the slots that it has, and whether that is about to change.

        Every report, event and page takes its reason from here.
        """
        if group.id not in self.leases:
            return self.why_no_lease(group)
        if not self._reachable(group):
            return self.why_no_lease(group)[0] + ", so its lease stays as it is", False
        if group.idle:
            return "it is idle, and nobody else needs its slots", False
        if not group.reason:
            return "it had them when the controller started", True
        if group.has_no_use_for_slots:
            return f"{group.reason}, but its collectives are as quick on the ring", False
        return group.reason, False

    def why_no_lease(self, group: GroupRecord) -> tuple[str, bool]:
        """Returns the reason, and whether a lease is on its way."""
        if group.tree.refusal:
            return group.tree.refusal, False
        if down := sorted(group.tree.children.keys() - self.connected):
            return f"the controller cannot reach the switch {down[0]}", False
        if group.id in self.leases:
            return "its lease is being installed", True
        if group.idle:
            return "it is idle, so its slots are lent to others", True
        if group.min_slots > group.max_slots:
            return f"it allows {group.max_slots} slots, and a lease needs {group.min_slots}", False
        if group.slots or group.borrows_from:
            return "its lease is being renewed", True
        if not group.reason:
            return "the policy has yet to decide", True
        return f"no free switch memory ({group.reason})", False
