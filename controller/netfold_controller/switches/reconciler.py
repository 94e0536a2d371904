"""Reconciles one switch's entries with the leases that the memory manager wants on it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from netfold_controller.memory.leases import Lease, Region
from netfold_controller.memory.manager import MemoryManager
from netfold_controller.switches import forwarder, leases, parents, results, selective, sharing
from netfold_controller.switches.entries import SwitchEntry, TableEntry
from netfold_controller.switches.targets import Limits

_TABLES = (forwarder.OWN_ADDRESSES, forwarder.HOSTS, leases.TABLE, parents.TABLE, results.TABLE)
# Of each tenant, so that one with hundreds of new leases does not keep another's waiting.
_NEW_LEASES_A_ROUND = 16


def tables_of(limits: Limits) -> tuple[str, ...]:
    """Returns the tables that the controller writes, in a program with these limits."""
    tables = (*_TABLES, *selective.TABLES) if limits.selective else _TABLES
    return (*tables, sharing.TABLE) if limits.sharing else tables


class PendingWrites(NamedTuple):
    """The writes that bring a switch up to date.

    The switch must acknowledge every delete before an insert is sent, because an old lease and a
    new one may share slots.
    """

    deletes: list[SwitchEntry]
    inserts: list[SwitchEntry]
    leases: list[Lease]  # what the switch holds after these writes
    is_partial: bool  # whether more new leases wait for the next round


def lease_entries(
    lease: Lease, region: Region, limits: Limits, grows_packets: bool
) -> Iterator[SwitchEntry]:
    """Yields everything that one switch needs for its region of a lease."""
    yield from results.entries(lease, region)
    yield from parents.entries(lease, region)
    if limits.selective:
        yield from selective.entries(lease, region, grows_packets)
    if lease.loan:
        yield sharing.entry(lease)
    yield from leases.entries(lease, region, limits)


def _is_admission(entry: SwitchEntry) -> bool:
    return isinstance(entry, TableEntry) and entry.table == leases.TABLE


class Reconciler:
    """Tracks what one switch holds, and works out what to write next. It does no I/O.

    Each connection makes a new one from the entries that it `found` on the switch. A lease whose
    entries are all there is reported to the memory manager as still installed.
    """

    def __init__(self, manager: MemoryManager, switch: str, found: Iterable[SwitchEntry]) -> None:
        self._manager, self._switch, self._installed = manager, switch, set(found)
        self._forwarding = set(forwarder.entries(manager.network, switch))
        self._entries: dict[int, set[SwitchEntry]] = {}
        wanted = manager.wanted_on(switch)
        manager.connect(
            switch, [lease.id for lease in wanted if self._entries_of(lease) <= self._installed]
        )

    def _entries_of(self, lease: Lease) -> set[SwitchEntry]:
        if lease.id not in self._entries:
            region = lease.regions[lease.switches.index(self._switch)]
            grows = self._manager.network.switches[self._switch].grows_packets
            self._entries[lease.id] = {*lease_entries(lease, region, self._manager.limits, grows)}
        return self._entries[lease.id]

    def _this_round(self, wanted: list[Lease]) -> Iterator[Lease]:
        new = Counter[str]()
        for lease in wanted:
            group = self._manager.groups.get(lease.group)
            tenant, is_new = group.owner.tenant if group else "", lease.id not in self._entries
            new[tenant] += is_new
            if not is_new or new[tenant] <= _NEW_LEASES_A_ROUND:
                yield lease

    def next_change(self) -> PendingWrites:
        """Returns the difference between what the switch holds and what it should hold."""
        all_wanted = self._manager.wanted_on(self._switch)
        wanted = list(self._this_round(all_wanted))
        self._entries = {lease.id: self._entries_of(lease) for lease in wanted}
        entries = self._forwarding.union(*self._entries.values())
        # An owner gains and loses its entry as borrowers come and go, with no change of lease.
        owners = self._manager.shared_owners()
        entries.update(sharing.entry(lease) for lease in wanted if lease.id in owners)
        # Admission goes first and comes last, so an admitted packet finds all its other entries.
        deletes = sorted(
            self._installed - entries, key=lambda entry: (not _is_admission(entry), repr(entry))
        )
        inserts = sorted(
            entries - self._installed, key=lambda entry: (_is_admission(entry), repr(entry))
        )
        return PendingWrites(deletes, inserts, wanted, len(wanted) < len(all_wanted))

    def confirm(self, change: PendingWrites) -> None:
        """Records that the switch has acknowledged every write of the change."""
        self._installed.difference_update(change.deletes)
        self._installed.update(change.inserts)
        self._manager.confirm(self._switch, change.leases)
