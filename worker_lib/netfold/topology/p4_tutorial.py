"""Reads the topology.json of the P4 tutorials. Addresses and commands are the lab's to choose."""

import re
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from netfold.files import Document, FileModel, ForeignModel
from netfold.topology.builder import LinkEnd, TopologyBuilder
from netfold.topology.elements import Host, Switch
from netfold.topology.model import Topology
from netfold.topology.spec import Delay

_SWITCH_PORT = re.compile(r"(.+)-p(\d{1,5})")
_OUR_KEYS = {"version", "routing", "islands", "defaults", "devices", "bus", "slots", "aggregates"}
_THEIR_KEYS = {"ip", "mac", "commands", "runtime_json", "cli_input", "program"}


def _in_milliseconds(delay: Any) -> Any:
    return f"{delay}ms" if str(delay)[-1:].isdigit() else delay


class _TutorialLink(FileModel):
    a: str
    b: str
    delay_s: Annotated[Delay, BeforeValidator(_in_milliseconds)] = 0.0
    megabits_a_second: Annotated[float, Field(gt=0, lt=1e12)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, value: Any) -> Any:
        if not isinstance(value, list) or not 2 <= len(value) <= 4:
            raise ValueError("a link is [end, end] or [end, end, delay, Mbit/s]")
        return dict(zip(cls.model_fields, value, strict=False))


class _TutorialFile(ForeignModel):
    hosts: dict[str, Any] | list[str]
    switches: dict[str, Any] | list[str]
    links: list[_TutorialLink]


def is_p4_tutorial(data: Any) -> bool:
    """Says whether parsed JSON is a P4 tutorial's topology.

    Such a file has none of netfold's keys, and has something of the tutorials' own: a key such as a
    host's address, a `-p1` port, a link of more than two items, or their older layout, which is a
    list of hosts beside a mapping of switches.
    """
    if not isinstance(data, dict) or not isinstance(data.get("links"), list):
        return False
    sections = [data.get("hosts"), data.get("switches")]
    nodes = [node for each in sections if isinstance(each, dict) for node in each.values()]
    keys = {key for each in (data, *nodes) if isinstance(each, dict) for key in each}
    names = {str(name) for each in sections if isinstance(each, dict | list) for name in each}
    links = [link for link in data["links"] if isinstance(link, list)]
    ends = {str(end) for link in links for end in link} - names
    is_older = list(map(type, sections)) == [list, dict] and len(links) == len(data["links"])
    return keys.isdisjoint(_OUR_KEYS) and (
        not keys.isdisjoint(_THEIR_KEYS)
        or (is_older and not ends and ".." not in "".join(names))
        or any(len(link) > 2 for link in links)
        or any(map(_SWITCH_PORT.fullmatch, ends))
    )


def topology_from_p4_tutorial(document: Document) -> Topology:
    file = document.parse(_TutorialFile)
    builder = TopologyBuilder()
    for name in file.hosts:
        builder.add_node(Host(name), partial(document.error, ("hosts", name)))
    for name in file.switches:
        builder.add_node(Switch(name), partial(document.error, ("switches", name)))
    for index, link in _in_order_of_ports(file):
        rate_bps = link.megabits_a_second and link.megabits_a_second * 1e6
        make_error = partial(document.error, ("links", index))
        builder.add_link(_end(link.a), _end(link.b), make_error, rate_bps, link.delay_s)
    return builder.build(partial(document.error, ()))


def _in_order_of_ports(file: _TutorialFile) -> list[tuple[int, _TutorialLink]]:
    """The older tutorials name no ports. They wire hosts first, and sort links by their names."""
    hosts, numbered = set(file.hosts), list(enumerate(file.links))
    if any(_SWITCH_PORT.fullmatch(end) for link in file.links for end in (link.a, link.b)):
        return numbered

    def order(item: tuple[int, _TutorialLink]) -> tuple[bool, str]:
        ends = item[1].a, item[1].b
        return hosts.isdisjoint(ends), "".join(sorted(ends))

    return sorted(numbered, key=order)


def _end(text: str) -> LinkEnd:
    match = _SWITCH_PORT.fullmatch(text)
    return LinkEnd(match[1], int(match[2])) if match else LinkEnd(text)
