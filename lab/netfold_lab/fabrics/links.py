"""Gives one direction of a link its rate, delay and loss."""

from dataclasses import dataclass
from functools import cache

from netfold.errors import NetfoldError
from netfold_lab.fabrics.namespace import Namespace, new_namespace

_BURST_S = 1e-3
_FRAME_BURST_BYTES, _TRAIN_BURST_BYTES = 10_000, 2**17
_FAST_BPS = 100e6
_QUEUE_S = 0.05
_LEAST_QUEUE_BYTES = 2**20
_ODDS = 1_000_000


@dataclass(frozen=True)
class End:
    namespace: Namespace
    interface: str
    taps: bool = False  # it is read by a packet socket, which sees a frame before any filter does


@cache
def kernel_has_netem() -> bool:
    with new_namespace() as namespace:
        try:
            namespace.run("tc", "qdisc", "add", "dev", "lo", "root", "netem", "delay", "1ms")
        except NetfoldError:
            return False
    return True


def shape(sender: End, rate_bps: float | None, delay_s: float) -> None:
    add = "tc", "qdisc", "add", "dev", sender.interface
    place: tuple[str, ...] = ("root",)
    if delay_s:
        delay = "delay", f"{delay_s * 1e6:.0f}us", "limit", 100_000
        sender.namespace.run(*add, "root", "handle", "1:", "netem", *delay)
        place = ("parent", "1:1")
    if rate_bps:
        # A bucket too small for a train of segments cuts it up, which a fast link cannot afford.
        least_bytes = _TRAIN_BURST_BYTES if rate_bps >= _FAST_BPS else _FRAME_BURST_BYTES
        burst_bytes = max(least_bytes, round(rate_bps / 8 * _BURST_S))
        queue_bytes = max(_LEAST_QUEUE_BYTES, round(rate_bps / 8 * _QUEUE_S))
        bucket = "rate", f"{rate_bps:.0f}bit", "burst", burst_bytes, "limit", queue_bytes
        sender.namespace.run(*add, *place, "tbf", *bucket)


def send_single_frames(sender: End, finished: bool = False) -> None:
    """A veth passes a whole train of segments as one, and leaves its checksums to the receiver."""
    features = ["tso", "gso", "gro", "tx-udp-segmentation", *(["tx"] if finished else [])]
    sender.namespace.run(
        "ethtool", "-K", sender.interface, *(word for name in features for word in (name, "off"))
    )


def set_loss(sender: End, receiver: End, loss: float) -> None:
    """Drops each frame at random. Dropping at the far end keeps the sender from finding out."""
    if 0 < loss < 1:
        send_single_frames(sender)
    end, hook = (sender, "egress") if receiver.taps else (receiver, "ingress")
    table = f"netdev loss_{hook}_{end.interface.encode().hex()}"
    script = f"add table {table}\ndelete table {table}\n"
    if odds := round(loss * _ODDS):
        chance = f"numgen random mod {_ODDS} < {odds} " if odds < _ODDS else ""
        script += f"""table {table} {{
            chain frames {{
                type filter hook {hook} device "{end.interface}" priority 0
                {chance}drop
            }}
        }}\n"""
    end.namespace.run("nft", "-f", "-", script=script)
