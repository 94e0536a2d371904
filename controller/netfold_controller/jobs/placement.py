"""Chooses hosts for a job's workers, under as few switches as possible.

A seat is room for one worker on a host. A rack is the hosts that are attached to one switch.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from netfold.topology import SpanningTree, Topology


@dataclass(frozen=True, slots=True)
class HostCapacity:
    seats: int  # workers that it runs at once
    gpus: int = 0
    switch_path: tuple[str, ...] = ("",)  # the switches up to the root, nearest first


@dataclass(frozen=True)
class HostPool:
    """A site is the set of hosts on which the queue may place jobs."""

    hosts: Mapping[str, HostCapacity]

    @classmethod
    def from_topology(cls, topology: Topology) -> Self:
        """Gives each host of the topology one seat for each of its devices."""
        tree = SpanningTree(topology)
        capacities = {
            host.name: HostCapacity(
                seats=len(host.devices),
                gpus=sum(device.kind == "accelerator" for device in host.devices),
                switch_path=tuple(tree.path(host.name, tree.root_of(host.name))[1:]) or ("",),
            )
            for host in topology.hosts
        }
        return cls(capacities)

    @cached_property
    def racks(self) -> dict[tuple[str, ...], list[str]]:
        """Groups the hosts' names by their path of switches to the root."""
        racks = defaultdict(list)
        for name, capacity in self.hosts.items():
            racks[capacity.switch_path].append(name)
        return dict(racks)

    @cached_property
    def islands(self) -> list[set[str]]:
        """Groups the hosts' names by their root. A job stays within one group."""
        islands = defaultdict[str, set[str]](set)
        for path, names in self.racks.items():
            islands[path[-1]].update(names)
        return list(islands.values())

    def joins(self, hosts: Sequence[str]) -> bool:
        return any(island.issuperset(hosts) for island in self.islands)


class FreeCapacity:
    """Tracks the free seats and GPUs of each host of a site."""

    def __init__(self, site: HostPool) -> None:
        self.site = site
        self.seats = {name: capacity.seats for name, capacity in site.hosts.items()}
        self.gpus = {name: capacity.gpus for name, capacity in site.hosts.items()}
        self.total_seats = sum(self.seats.values())

    def copy(self) -> "FreeCapacity":
        other = FreeCapacity(HostPool({}))
        other.site, other.total_seats = self.site, self.total_seats
        other.seats, other.gpus = dict(self.seats), dict(self.gpus)
        return other

    def take(self, hosts: Sequence[str], gpus: int) -> None:
        self._change(hosts, -1, -gpus)

    def release(self, hosts: Sequence[str], gpus: int) -> None:
        self._change(hosts, 1, gpus)

    def _change(self, hosts: Sequence[str], seats: int, gpus: int) -> None:
        for host in hosts:
            if host in self.seats:  # A running job's host may have left the topology.
                self.seats[host] += seats
                self.gpus[host] += gpus
                self.total_seats += seats

    def room(self, host: str, gpus: int) -> int:
        """Returns how many more workers fit on the host, if each needs `gpus` GPUs."""
        seats = self.seats.get(host, 0)
        return max(0, min(seats, self.gpus[host] // gpus) if gpus and seats else seats)

    def most_room(self, gpus: int) -> int:
        """Returns the most workers that one job could have now, if each needs `gpus` GPUs."""
        rooms = (sum(self.room(host, gpus) for host in island) for island in self.site.islands)
        return max(rooms, default=0)

    def fits(self, workers: int, gpus: int, pinned: Sequence[str] = ()) -> bool:
        """Returns whether a job fits now. `pinned` is each rank's host, if the job names them."""
        if pinned:
            have_room = (self.room(host, gpus) >= n for host, n in Counter(pinned).items())
            return all(have_room) and self.site.joins(pinned)
        if workers > self.total_seats:
            return False
        return (not gpus and len(self.site.islands) == 1) or workers <= self.most_room(gpus)


def place(
    free: FreeCapacity, workers: int, gpus: int, free_slots: Mapping[str, int]
) -> tuple[str, ...]:
    """Returns each rank's host, with one host's ranks consecutive. The job must fit in `free`.

    Among the choices with the fewest switches, it prefers the one whose fullest switch has the most
    free memory. After that it prefers the tightest fit, which keeps whole racks free for large
    jobs.
    """
    racks = free.site.racks
    host_room = {host: free.room(host, gpus) for host in free.seats}
    rack_room = {rack: sum(map(host_room.__getitem__, hosts)) for rack, hosts in racks.items()}
    roomiest_first = sorted(
        (rack for rack in racks if rack_room[rack]),
        key=lambda rack: (-rack_room[rack], -free_slots.get(rack[0], 0)),
    )
    below: defaultdict[str, list[tuple[str, ...]]] = defaultdict(list)
    for rack in roomiest_first:
        for switch in rack:
            below[switch].append(rack)

    def cost(chosen: Sequence[tuple[str, ...]]) -> tuple[int, int, int]:
        shared = set.intersection(*map(set, chosen))
        lowest_shared = next(switch for switch in chosen[0] if switch in shared)
        switches = {switch for rack in chosen for switch in rack} - shared | {lowest_shared}
        memory = min((free_slots[name] for name in switches if name in free_slots), default=0)
        return len(switches), -memory, sum(map(rack_room.__getitem__, chosen))

    choices = [[rack] for rack in roomiest_first if rack_room[rack] >= workers]
    if not choices:
        # Under each switch, fill the roomiest racks, and try every rack that could take the rest.
        for candidates in below.values():
            left = workers
            for count, rack in enumerate(candidates):
                if rack_room[rack] >= left:
                    last = (other for other in candidates[count:] if rack_room[other] >= left)
                    choices += ([*candidates[:count], other] for other in last)
                    break
                left -= rack_room[rack]

    ranks: list[str] = []
    for rack in min(choices, key=cost):
        hosts = sorted(filter(host_room.__getitem__, racks[rack]), key=lambda h: -host_room[h])
        while hosts and (left := workers - len(ranks)):
            enough = (host for host in hosts if host_room[host] >= left)
            host = min(enough, key=host_room.__getitem__, default=hosts[0])
            hosts.remove(host)
            ranks += [host] * min(left, host_room[host])
    return tuple(ranks)


def choose_gpus(
    site: HostPool,
    hosts: Sequence[str],
    gpus_per_rank: int,
    in_use: Iterable[Mapping[str, list[int]]],
) -> dict[str, list[int]]:
    """Returns the lowest free GPU indices on each host.

    `hosts` has each rank's host, and `in_use` has the indices that each running job was given.
    """
    taken = {(host, gpu) for gpus in in_use for host in gpus for gpu in gpus[host]}
    chosen = {}
    for host, ranks in Counter(hosts).items():
        unused = [gpu for gpu in range(site.hosts[host].gpus) if (host, gpu) not in taken]
        chosen[host] = unused[: ranks * gpus_per_rank]
    return chosen
