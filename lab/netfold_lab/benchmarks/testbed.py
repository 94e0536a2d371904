"""The network that a benchmark runs on."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from netfold.collective.settings import DEFAULT_DSCP
from netfold.errors import InputError
from netfold.topology import Topology, load_topology
from netfold_controller.processes import python_module
from netfold_controller.supervisor.cluster import Cluster, running_cluster
from netfold_controller.supervisor.fabric import Fabric, Loopback, SwitchOptions
from netfold_lab.fabrics.emulated import in_namespaces
from netfold_lab.fabrics.hosts import host_names
from netfold_lab.fabrics.links import override_links
from netfold_lab.ranks import RankProcesses


@dataclass(frozen=True)
class Testbed:
    """The network for a benchmark. It is loopback, unless a setting needs network namespaces.

    A link's rate, delay or loss, a topology, shared hosts or BMv2 each need them, and so need root.
    """

    workers: int = 4
    link_bps: float | None = None
    loss: float = 0
    topology: str | None = None
    switch: SwitchOptions = field(default_factory=lambda: SwitchOptions(slots=16384))
    ranks_per_host: int = 1
    delay_s: float | None = None
    flooded: bool = False  # One more host floods the first switch, over a link with no limit.

    @property
    def hosts(self) -> int:
        return -(-self.workers // self.ranks_per_host)

    def _emulated_topology(self) -> Topology | None:
        is_shaped = self.link_bps or self.delay_s or self.loss or self.topology or self.flooded
        if not (is_shaped or self.ranks_per_host > 1 or self.switch.kind == "bmv2"):
            return None
        hosts = self.hosts + self.flooded
        given = load_topology(self.topology or f"star:{hosts}")
        if len(given.hosts) < hosts:
            raise InputError(f"{self.topology} has {len(given.hosts)} hosts, not {hosts}")
        shaped = override_links(
            given, rate_bps=self.link_bps, delay_s=self.delay_s, loss=self.loss or None
        )
        spared = given.links_of(given.hosts[-1].name) if self.flooded else []
        links = (a if a in spared else b for a, b in zip(given.links, shaped.links, strict=True))
        return replace(shaped, links=tuple(links))

    @contextmanager
    def running(self) -> Iterator[tuple[Cluster, list[str], Path]]:
        """Yields a ready cluster, each rank's host, and a scratch folder.

        Raises NetfoldError if this machine cannot build the network.
        """
        with ExitStack() as stack:
            fabric: Fabric
            if topology := self._emulated_topology():
                fabric = stack.enter_context(in_namespaces(topology, self.switch))
            else:
                fabric = Loopback(self.switch)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="netfold-")))
            cluster = stack.enter_context(running_cluster(fabric, folder / "home"))
            names = host_names(fabric.network) * self.hosts
            if self.flooded:
                switch = next(iter(fabric.network.switches.values()))
                target = switch.address, switch.udp_port, DEFAULT_DSCP
                command = python_module("netfold_lab.benchmarks.flood", *target)
                stack.enter_context(RankProcesses(cluster, command, names[-1:], folder / "flood"))
            yield cluster, [names[r // self.ranks_per_host] for r in range(self.workers)], folder
