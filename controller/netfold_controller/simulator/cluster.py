"""Places simulated jobs with the live controller's own queue and choice of trees."""

import math
from collections.abc import Mapping
from dataclasses import replace
from ipaddress import IPv4Address
from typing import NamedTuple

from netfold.collective.control.messages import Needs, Progress, RankAddress, Registration
from netfold.topology import topology_to_json
from netfold_controller.jobs.placement import FreeCapacity, HostPool
from netfold_controller.jobs.queue import Queue, QueuedJob
from netfold_controller.memory.groups import GroupRecord, Owner
from netfold_controller.memory.policies import Demand
from netfold_controller.memory.trees import Tree, choose_tree
from netfold_controller.network import HostConfig, Network, SwitchConfig
from netfold_controller.simulator.scenario import MAX_SLOTS, Scenario
from netfold_controller.simulator.traces.trace import TraceJob
from netfold_controller.simulator.workload import SimulatedJob

_NO_ADDRESS = IPv4Address(0)  # The simulator never sends a packet.


class GroupDemands(NamedTuple):
    """These are a group's demands before and after its first step has been measured."""

    unmeasured: Demand
    measured: Demand
    refusal: str  # This says why no switch can sum for the group, or is empty.
    hop_s: float  # the delay of the links between two of its hosts


class SimulatedCluster:
    """A simulated cluster is the hosts and switches of a scenario.

    Without a topology it has one switch, and hosts for every job at once.
    """

    def __init__(self, scenario: Scenario) -> None:
        topology = scenario.topology
        self._round_trip_s = scenario.round_trip_s
        self._limits = scenario.limits
        self.site = HostPool.from_topology(topology) if topology else None
        self._max_workers = FreeCapacity(self.site).most_room(gpus=0) if self.site else math.inf
        self.switches = [s.name for s in topology.switches if s.aggregates] if topology else ["s1"]
        addresses = {
            h.name: _NO_ADDRESS + n for n, h in enumerate(topology.hosts if topology else (), 1)
        }
        self._addresses = addresses
        # Each run has its own memory, so no tree is refused for the lack of it.
        access = SwitchConfig(address=_NO_ADDRESS, udp_port=1, p4runtime="", slots=MAX_SLOTS)
        self._network = Network(
            switches=dict.fromkeys(self.switches, access),
            hosts={name: HostConfig(address=address) for name, address in addresses.items()},
            topology=topology_to_json(topology) if topology else None,
            link_rate=scenario.link_bps,
        )
        self._trees: dict[tuple[str, ...], Tree] = {}

    def new_queue(self) -> "Queue | _UnlimitedHostsQueue":
        return Queue(self.site) if self.site else _UnlimitedHostsQueue()

    def fits(self, job: TraceJob) -> bool:
        return job.workers <= self._max_workers

    def demands(self, group_id: str, job: SimulatedJob, hosts: tuple[str, ...]) -> GroupDemands:
        """Registers a job's group as the controller would, and returns what a policy would see.

        `hosts` has each rank's host. The ranks of one host are one member, as in a real group.
        """
        traced = job.traced
        hosts = tuple(dict.fromkeys(hosts)) if self.site else ("",) * job.hosts
        registration = Registration(
            job=traced.name,
            members=tuple(self._member(number, host) for number, host in enumerate(hosts, 1)),
            block_bytes=self._limits.slot_bytes,
            needs=Needs(
                weight=traced.weight, min_slots=traced.min_slots, max_slots=traced.max_slots
            ),
            can_borrow=True,
        )
        if len(hosts) == 1:
            self._trees[hosts] = Tree({}, hosts, [0], self._network.link_bps)
        elif hosts not in self._trees:
            self._trees[hosts] = choose_tree(registration, self._network, self._limits)
        group = GroupRecord(group_id, registration, self._trees[hosts], 0, 0, Owner(traced.tenant))
        unmeasured = group.demand(0)
        group.progress = Progress(**job.step._asdict())
        hop_s = 2 * group.tree.delay_s
        group.round_trip_s = traced.round_trip_s or self._round_trip_s + hop_s
        measured = group.demand(0)
        refusal = group.tree.refusal
        if measured.min_slots > measured.max_slots:
            measured, refusal = replace(measured, switches=()), "it allows too few slots"
        return GroupDemands(unmeasured, measured, refusal, hop_s)

    def _member(self, number: int, host: str) -> RankAddress:
        return RankAddress(host=self._addresses[host] if host else _NO_ADDRESS + number, port=1)


def queue_request(group_id: str, job: TraceJob) -> QueuedJob:
    return QueuedJob(
        group_id,
        job.tenant,
        job.workers,
        priority=job.priority,
        submitted_at=job.submit_s,
        time_limit_s=job.time_limit_s or math.inf,
    )


class _UnlimitedHostsQueue:
    """This stands in for the queue when there is no topology. It starts every job at once."""

    def __init__(self) -> None:
        self.waiting: dict[str, QueuedJob] = {}

    def add(self, request: QueuedJob) -> None:
        self.waiting[request.id] = request

    def remove(self, job_id: str, now_at: float) -> None:
        pass

    def schedule(self, now_at: float, free_slots: Mapping[str, int]) -> dict[str, tuple[str, ...]]:
        starting, self.waiting = self.waiting, {}
        return dict.fromkeys(starting, ())
