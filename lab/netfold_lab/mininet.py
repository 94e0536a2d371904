"""Switch classes for your own Mininet scripts.

    net = Mininet(topo, switch=EmbeddedSwitch, controller=None)
    net.start()   # also starts netfold's controller; each host's NETFOLD_HOME points to it

A switch takes `slots=`, and `aggregates=False` to make it only forward. The first also takes
`policy=` and `program=`, as `netfold up` does. Links keep whatever shaping Mininet gave them.
"""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, ClassVar

from mininet.node import Switch as MininetSwitch

from netfold.errors import InputError
from netfold.topology import Host, Switch, Topology
from netfold.topology.builder import LinkEnd, TopologyBuilder
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.network import Endpoint
from netfold_controller.supervisor.cluster import Cluster, ControllerOptions, running_cluster
from netfold_controller.supervisor.fabric import SwitchKind, SwitchOptions
from netfold_controller.switches.p4c import load_program
from netfold_lab.fabrics.emulated import EmulatedFabric, missing_for_emulation
from netfold_lab.fabrics.mininet import export_settings
from netfold_lab.fabrics.namespace import Namespace, require

__all__ = ["Bmv2Switch", "EmbeddedSwitch"]


class _NetfoldSwitch(MininetSwitch):  # type: ignore[misc]
    kind: ClassVar[SwitchKind]
    cluster: Cluster  # It is set when the network starts.

    def __init__(self, name: str, **params: Any) -> None:
        super().__init__(name, **params | {"inNamespace": True})
        self.running = ExitStack()

    def start(self, controllers: object) -> None:
        """`batchStartup` does the work, since it sees every switch."""

    @classmethod
    def batchStartup(cls, switches: Sequence[Any]) -> Sequence[Any]:  # noqa: N802 (Mininet's name)
        """Starts every switch and the controller. Raises NetfoldError if they cannot start."""
        ends = [end for switch in switches for end in switch.intfList() if end.link]
        links = list(dict.fromkeys(end.link for end in ends))
        ends = [end for link in links for end in (link.intf1, link.intf2)]
        nodes = {end.node.name: end.node for end in ends}
        hosts = [node for node in nodes.values() if node not in switches]
        if other_switches := [node.name for node in hosts if isinstance(node, MininetSwitch)]:
            raise InputError(f"{other_switches[0]} is not a {cls.__name__}; a network has one kind")
        topology, options = _topology(hosts, switches, links), SwitchOptions(cls.kind)
        require(missing_for_emulation(topology, options))

        first, stack = switches[0], switches[0].running
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="netfold-")))
        fabric = EmulatedFabric(
            topology,
            options,
            {name: Namespace(node.pid) for name, node in nodes.items()},
            home,
            {(end.node.name, end.node.ports[end]): end.name for end in ends},
            {host.name: Endpoint(address=IPv4Address(host.IP()), mac=host.MAC()) for host in hosts},
        )
        policy, program = (first.params.get(name) for name in ("policy", "program"))
        controller_options = ControllerOptions(
            PolicyChoice.parse(policy or "deadline"), load_program(program and Path(program), home)
        )
        cluster = stack.enter_context(running_cluster(fabric, home, controller_options))
        for switch in switches:
            switch.cluster = cluster
        export_settings(hosts, cluster.environment)
        return switches

    def stop(self, *_: object, **__: object) -> None:
        self.running.close()


class EmbeddedSwitch(_NetfoldSwitch):
    """A Mininet switch that runs netfold's P4 program in the embedded switch."""

    kind = "embedded"


class Bmv2Switch(_NetfoldSwitch):
    """A Mininet switch that runs netfold's P4 program in BMv2's `simple_switch_grpc`."""

    kind = "bmv2"


def _topology(hosts: Sequence[Any], switches: Sequence[Any], links: Sequence[Any]) -> Topology:
    def error(cause: str) -> InputError:
        return InputError(f"the Mininet network: {cause}")

    builder = TopologyBuilder()
    for host in hosts:
        builder.add_node(Host(host.name), error)
    for switch in switches:
        given = {
            name: switch.params[name] for name in ("slots", "aggregates") if name in switch.params
        }
        builder.add_node(Switch(switch.name, **given), error)
    for link in links:
        a, b = (LinkEnd(end.node.name, end.node.ports[end]) for end in (link.intf1, link.intf2))
        rate_mbps = link.intf1.params.get("bw")
        builder.add_link(a, b, error, rate_mbps and rate_mbps * 1e6)
    return builder.build(error)
