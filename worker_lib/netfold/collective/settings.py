"""The NETFOLD_ variables that a worker reads. docs/api.md describes each."""

import math
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from netfold.collective.codec.numbers import NumberFormat
from netfold.collective.control.messages import MAX_JOB_CHARACTERS, Needs
from netfold.collective.transport.addresses import LOOPBACK, interface_addresses, route_towards
from netfold.errors import InputError
from netfold.units import parse_deadline, parse_size_bytes

_Value = TypeVar("_Value")
_STARTED_AT = time.time()
DEFAULT_DSCP = 20  # AF22: low-latency data in RFC 4594, which Linux's pfifo_fast also serves first


@dataclass(frozen=True)
class Settings:
    """The settings of one group, which are read when the group is made."""

    path: str = "auto"
    numbers: NumberFormat = field(default_factory=NumberFormat)
    lane_bits: str = ""  # as the user gave it
    job: str = "python"
    host: str = LOOPBACK  # the address that this rank would prefer
    host_is_pinned: bool = False  # by NETFOLD_IFNAME
    offload: bool = True
    dscp: int = DEFAULT_DSCP
    follows_topology: bool = True
    trace: Path | None = None
    needs: Needs = field(default_factory=Needs)

    @classmethod
    def from_environment(cls, master: str | None = None) -> "Settings":
        """Raises InputError, naming the variable that is wrong. `master` is the store's host."""
        lane_bits = _read("LANE_BITS", _one_of("auto", "32", "16"), "")
        numbers = NumberFormat(
            _read("BLOCK_BYTES", _block_bytes, NumberFormat().block_bytes),
            lane_bits=16 if lane_bits == "16" else 32,
            narrows_halves=lane_bits == "auto",
        )
        needs = Needs(
            _read("WEIGHT", _positive_number, 1.0),
            _read("DEADLINE", lambda text: parse_deadline(text, _STARTED_AT), None),
            _read("STEPS", _count, None),
            _read("MIN_SLOTS", _count, 0),
            _read("MAX_SLOTS", _count, None),
        )
        if needs.max_slots is not None and needs.min_slots > needs.max_slots:
            raise InputError("NETFOLD_MIN_SLOTS is more than NETFOLD_MAX_SLOTS")
        script = Path(sys.argv[0]).stem if sys.argv and sys.argv[0] not in ("", "-c") else "python"
        pinned_host = _read("IFNAME", _address_of_interface, None)
        return cls(
            path=_read("PATH", _one_of("auto", "ring", "switch"), "auto"),
            numbers=numbers,
            lane_bits=lane_bits,
            job=_read("JOB", str, script)[:MAX_JOB_CHARACTERS],
            host=pinned_host or _default_address(master),
            host_is_pinned=bool(pinned_host),
            offload=_read("OFFLOAD", _one_of("on", "off"), "on") == "on",
            dscp=_read("DSCP", _dscp, DEFAULT_DSCP),
            follows_topology=_read("RING_ORDER", _one_of("topology", "rank"), "") != "rank",
            trace=_read("TRACE", Path, None),
            needs=needs,
        )


def _read(name: str, parse: Callable[[str], _Value], default: _Value) -> _Value:
    text = os.environ.get(f"NETFOLD_{name}", "").strip()
    try:
        return parse(text) if text else default
    except InputError as error:
        raise InputError(f"NETFOLD_{name}: {error}") from None


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise InputError(f"{text!r} is not one of {', '.join(choices)}")
        return text.lower()

    return parse


def _block_bytes(text: str) -> int:
    return NumberFormat(parse_size_bytes(text)).block_bytes


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 15:
        raise InputError(f"{text!r} is not a whole number")
    return int(text)


def _dscp(text: str) -> int:
    if (value := _count(text)) >= 64:
        raise InputError(f"{text!r} is not a number from 0 to 63")
    return value


def _positive_number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 1e-6 <= value <= 1e6:
        raise InputError(f"{text!r} is not a number from 0.000001 to 1000000")
    return value


def _address_of_interface(name: str) -> str:
    addresses = interface_addresses()
    if name not in addresses:
        raise InputError(f"{name!r} has no IPv4 address; these have one: {', '.join(addresses)}")
    return addresses[name]


def _default_address(master: str | None) -> str:
    """Follows gloo's setting if there is one, and otherwise the route to the ranks' master."""
    gloo_interface = os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]
    if gloo_interface and (address := interface_addresses().get(gloo_interface)):
        return address
    route = route_towards(master or os.environ.get("MASTER_ADDR") or LOOPBACK)
    return route.source if route else LOOPBACK
