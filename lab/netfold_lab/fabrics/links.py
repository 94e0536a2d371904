"""Gives links their rate and loss, with tc and nftables."""

from dataclasses import dataclass, replace
from typing import Any

from netfold.topology import Topology
from netfold_lab.fabrics.namespace import Namespace

_BURST_S = 1e-3
_FRAME_BURST_BYTES, _GSO_BURST_BYTES = 10_000, 2**17
_FAST_BPS = 100e6
_QUEUE_S = 0.05
_MIN_QUEUE_BYTES = 2**20
_PER_MILLION = 1_000_000


@dataclass(frozen=True)
class LinkInterface:
    """One end of a link, which is an interface in a namespace."""

    namespace: Namespace
    interface: str
    packet_socket: bool = False  # A packet socket sees a frame before any ingress filter does.


def interface_name(port: int) -> str:
    return f"eth{port}"


def override_links(topology: Topology, **given: float | None) -> Topology:
    """Sets `rate_bps`, `delay_s` or `loss` on every link. None keeps each link's own value."""
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    return replace(topology, links=tuple(replace(link, **changes) for link in topology.links))


def limit_rate(sender: LinkInterface, rate_bps: float, priority: bool = False) -> None:
    """Limits what one end sends, with TBF. With `priority`, it sends low-delay classes first."""
    # TBF segments a GSO packet that exceeds its burst, which is too slow for a fast link.
    min_burst_bytes = _GSO_BURST_BYTES if rate_bps >= _FAST_BPS else _FRAME_BURST_BYTES
    burst_bytes = max(min_burst_bytes, round(rate_bps / 8 * _BURST_S))
    queue_bytes = max(_MIN_QUEUE_BYTES, round(rate_bps / 8 * _QUEUE_S))
    bucket = "rate", f"{rate_bps:.0f}bit", "burst", burst_bytes, "limit", queue_bytes
    add = "tc", "qdisc", "add", "dev", sender.interface
    sender.namespace.run(*add, "root", "handle", "1:", "tbf", *bucket)
    if priority:
        sender.namespace.run(*add, "parent", "1:1", "pfifo_fast")


def disable_offloads(sender: LinkInterface, fill_checksums: bool = False) -> None:
    """Makes an interface send single frames, as a wire does.

    By default it passes many segments as one GSO packet, and leaves its checksums unfilled.
    """
    features = ["tso", "gso", "gro", "tx-udp-segmentation", *(["tx"] if fill_checksums else [])]
    sender.namespace.run(
        "ethtool", "-K", sender.interface, *(word for name in features for word in (name, "off"))
    )


def set_loss(sender: LinkInterface, receiver: LinkInterface, loss: float) -> None:
    """Drops each frame at random. Dropping at the far end keeps the sender from finding out."""
    if 0 < loss < 1:
        disable_offloads(sender)
    end, hook = (sender, "egress") if receiver.packet_socket else (receiver, "ingress")
    table = f"netdev loss_{hook}_{end.interface.encode().hex()}"
    script = f"add table {table}\ndelete table {table}\n"
    if loss_ppm := round(loss * _PER_MILLION):
        chance = (
            f"numgen random mod {_PER_MILLION} < {loss_ppm} " if loss_ppm < _PER_MILLION else ""
        )
        script += f"""table {table} {{
            chain frames {{
                type filter hook {hook} device "{end.interface}" priority 0
                {chance}drop
            }}
        }}\n"""
    end.namespace.run("nft", "-f", "-", script=script)
