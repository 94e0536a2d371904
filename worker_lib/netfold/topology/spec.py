"""netfold's own topology format, with the shorthands that people write in YAML."""

import itertools
import re
from collections import Counter
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from netfold.files import ANY_CASE, Document, Duration, FileModel, Fraction, Rate, Size, suggestion
from netfold.topology.builder import (
    MAX_DEVICES,
    MAX_HOSTS,
    LinkEnd,
    MakeError,
    TopologyBuilder,
    check_name,
)
from netfold.topology.elements import Device, DeviceKind, DeviceLink, Host, Switch
from netfold.topology.model import Routing, Topology

_RANGE = re.compile(r"(.*?)(\d{1,9})\.\.(?:\1)?(\d{1,9})")
_PORT = re.compile(r"(.*):(\d{1,5})")


def _by_name(value: Any) -> Any:
    """`h1..h4` and `[h1, h2]` are short for mappings from those names to nothing."""
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    if isinstance(value, list) and all(isinstance(name, str | int) for name in value):
        if repeated := [name for name, count in Counter(value).items() if count > 1]:
            raise ValueError(f"the name {repeated[0]!r} is used twice")
        value = dict.fromkeys(value)
    if isinstance(value, dict):
        return {name: {} if spec is None else spec for name, spec in value.items()}
    return value


def _numbered_devices(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"\d{1,9}", value.strip()):
        value = int(value)
    if type(value) is not int:
        return _by_name(value)
    if not 1 <= value <= MAX_DEVICES:
        raise ValueError(f"a host has 1 to {MAX_DEVICES} devices, not {value}")
    return {f"d{index}": {} for index in range(value)}


def under_a_second(delay_s: float) -> float:
    if delay_s >= 1:
        raise ValueError(f"{delay_s:g} s is not under a second; give the unit, as in 5ms")
    return delay_s


Delay = Annotated[Duration, AfterValidator(under_a_second)]
Slots = Annotated[int, Field(ge=0, le=2**24)]


class _DeviceSpec(FileModel):
    kind: Annotated[DeviceKind, ANY_CASE] = "accelerator"
    memory: Size | None = None
    speed: float = Field(default=1.0, ge=1e-6, le=1e6)


class _DeviceLinkSpec(FileModel):
    ends: tuple[str, str]
    rate: Rate


_Devices = Annotated[
    dict[str, _DeviceSpec], Field(min_length=1), BeforeValidator(_numbered_devices)
]


class _HostSpec(FileModel):
    devices: _Devices | None = None
    bus: Rate | None = None
    device_links: list[_DeviceLinkSpec] = Field(default_factory=list)


class _SwitchSpec(FileModel):
    slots: Slots | None = None
    aggregates: bool = True


class _TopologyLinkSpec(FileModel):
    ends: tuple[str, str]
    rate: Rate | None = None
    delay: Delay = 0.0
    loss: Fraction = 0.0

    @model_validator(mode="before")
    @classmethod
    def _from_pair(cls, value: Any) -> Any:
        if isinstance(value, list) and len(value) > 2:
            raise ValueError(
                "a link has two ends; to say more, write {ends: [a, b], rate: 1Gbit/s}"
            )
        return {"ends": value} if isinstance(value, list) else value


class Defaults(FileModel):
    """The settings of every host, switch, device and link that does not state its own."""

    rate: Rate | None = None
    delay: Delay = 0.0
    loss: Fraction = 0.0
    slots: Slots | None = None
    aggregates: bool = True
    devices: _Devices = Field(default_factory=lambda: {"d0": _DeviceSpec()})
    memory: Size | None = None
    bus: Rate | None = None

    def setting(self, spec: FileModel, key: str) -> Any:
        return getattr(spec if key in spec.model_fields_set else self, key)


class _TopologySpec(FileModel):
    version: int = 1
    routing: Annotated[Routing, ANY_CASE] = "tree"
    islands: bool = False
    defaults: Defaults = Defaults()
    hosts: Annotated[dict[str, _HostSpec], BeforeValidator(_by_name)]
    switches: Annotated[dict[str, _SwitchSpec], BeforeValidator(_by_name)] = Field(
        default_factory=dict
    )
    links: list[_TopologyLinkSpec] = Field(default_factory=list)


def topology_from_document(document: Document) -> Topology:
    spec = document.parse(_TopologySpec)
    setting = spec.defaults.setting
    builder = TopologyBuilder()
    for pattern, host in spec.hosts.items():
        make_error = partial(document.error, ("hosts", pattern))
        devices = _devices(host, spec.defaults, make_error)
        device_links = _device_links(host, devices, make_error)
        for name in _expand(pattern, make_error):
            builder.add_node(Host(name, devices, setting(host, "bus"), device_links), make_error)
    for pattern, switch in spec.switches.items():
        make_error = partial(document.error, ("switches", pattern))
        slots, aggregates = setting(switch, "slots"), setting(switch, "aggregates")
        for name in _expand(pattern, make_error):
            builder.add_node(Switch(name, slots, aggregates), make_error)
    for index, link in enumerate(spec.links):
        make_error = partial(document.error, ("links", index))
        quality = [setting(link, key) for key in ("rate", "delay", "loss")]
        for a, b in itertools.product(*(_ends(end, make_error) for end in link.ends)):
            builder.add_link(a, b, make_error, *quality)
    return builder.build(partial(document.error, ()), spec.routing, spec.islands)


def _expand(pattern: str, make_error: MakeError) -> list[str]:
    if not (match := _RANGE.fullmatch(pattern[:200])):
        return [pattern]
    prefix, first, last = match.groups()
    if not 0 <= int(last) - int(first) < MAX_HOSTS:
        raise make_error(f"the range {pattern} must count upwards, over at most {MAX_HOSTS} names")
    return [f"{prefix}{n:0{len(first)}}" for n in range(int(first), int(last) + 1)]


def _ends(text: str, make_error: MakeError) -> list[LinkEnd]:
    match = _PORT.fullmatch(text)
    pattern, port = (match[1], int(match[2])) if match else (text, None)
    return [LinkEnd(name, port) for name in _expand(pattern, make_error)]


def _devices(host: _HostSpec, defaults: Defaults, make_error: MakeError) -> tuple[Device, ...]:
    devices: dict[str, Device] = {}
    for pattern, device in (host.devices or defaults.devices).items():
        for name in _expand(pattern, make_error):
            check_name(name, make_error)
            if name in devices:
                raise make_error(f"the device {name!r} is named twice")
            if len(devices) == MAX_DEVICES:
                raise make_error(f"more than the limit of {MAX_DEVICES} devices in a host")
            devices[name] = Device(
                name, device.kind, defaults.setting(device, "memory"), device.speed
            )
    return tuple(devices.values())


def _device_links(
    host: _HostSpec, devices: tuple[Device, ...], make_error: MakeError
) -> tuple[DeviceLink, ...]:
    names = [device.name for device in devices]
    for end in (end for link in host.device_links for end in link.ends):
        if end not in names:
            raise make_error(
                f"a device link names the unknown device {end!r}; {suggestion(end, names)}"
            )
    for pair, count in Counter(frozenset(link.ends) for link in host.device_links).items():
        if len(pair) == 1:
            raise make_error(f"a device link joins {min(pair)} to itself")
        if count > 1:
            raise make_error(
                f"{min(pair)} and {max(pair)} are linked twice; give one link the whole rate"
            )
    return tuple(DeviceLink(*link.ends, link.rate) for link in host.device_links)


def topology_from_json(data: object, source: str = "topology") -> Topology:
    """Builds a topology from parsed JSON or YAML, without reading any file.

    Invalid data raises `InputError`, whose message starts with `source`.
    """
    return topology_from_document(Document(data, source))


def topology_to_json(topology: Topology) -> dict[str, Any]:
    """Returns plain data, from which `topology_from_json` makes an equal topology."""
    hosts = {
        host.name: _HostSpec(
            devices={
                d.name: _DeviceSpec(kind=d.kind, memory=d.memory_bytes, speed=d.speed)
                for d in host.devices
            },
            bus=host.bus_bps,
            device_links=[
                _DeviceLinkSpec(ends=(link.a, link.b), rate=link.rate_bps)
                for link in host.device_links
            ],
        )
        for host in topology.hosts
    }
    switches = {
        switch.name: _SwitchSpec(slots=switch.slots, aggregates=switch.aggregates)
        for switch in topology.switches
    }
    links = [
        _TopologyLinkSpec(
            ends=(f"{link.a}:{link.a_port}", f"{link.b}:{link.b_port}"),
            rate=link.rate_bps,
            delay=link.delay_s,
            loss=link.loss,
        )
        for link in topology.links
    ]
    spec = _TopologySpec(routing=topology.routing, hosts=hosts, switches=switches, links=links)
    data = spec.model_dump(mode="json", exclude={"defaults", "islands"})
    return data | {"islands": True} if len(topology.islands) > 1 else data
