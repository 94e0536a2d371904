"""Reads Slurm's topology.conf and topology.yaml, and what `scontrol show topology` prints."""

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, RootModel

from netfold.errors import InputError
from netfold.files import Document, FileModel, ForeignModel, suggestion
from netfold.topology.builder import MAX_HOSTS, LinkEnd, MakeError, TopologyBuilder, line_errors
from netfold.topology.elements import Host, Switch
from netfold.topology.model import Topology

# LinkSpeed is in units of the site's own choosing, so it gives no rate.
_KEYS = {key.lower(): key for key in ("SwitchName", "Switches", "Nodes", "LinkSpeed", "Level")}
_LIST_ITEM = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")
# A shell's prompt or a code fence, which people copy along with what was printed.
_PASTED = re.compile(r"```|[^=#]*[$%>\u276f](\s|$)|[^=#]*@[^=#]*#(\s|$)|(ba)?sh-[\d.]+#")
_NO_SWITCHES = "this is a {} topology, which names no switches; use the tree form"


class _Entry(NamedTuple):
    switch: str
    nodes: str
    children: str
    make_error: MakeError


_Hostlist = Annotated[
    str, BeforeValidator(lambda v: ",".join(map(str, v)) if isinstance(v, list) else v or "")
]


class _YamlSwitch(FileModel):
    switch: str
    children: _Hostlist = ""
    nodes: _Hostlist = ""


class _YamlTree(ForeignModel):
    switches: list[_YamlSwitch]


class _YamlTopology(ForeignModel):
    cluster_default: bool = False
    tree: _YamlTree | None = None
    block: Any = None


class _YamlTopologies(RootModel[list[_YamlTopology]]):
    """topology.yaml may define several, for different partitions."""


def is_slurm(text: str) -> bool:
    return bool(re.search(r"^[^#\n]*\b(SwitchName|BlockName) *=", text, re.I | re.M))


def is_slurm_yaml(data: Any) -> bool:
    return isinstance(data, list) and any(isinstance(x, dict) and "topology" in x for x in data)


def topology_from_slurm(text: str, source: str) -> Topology:
    entries: list[_Entry] = []
    for number, line in _logical_lines(text):
        if not entries and "=" not in line:
            continue  # It is a title.
        settings = _settings(line, make_error := line_errors(source, number))
        # scontrol gives each switch a Level, and lists above level 0 the nodes further down.
        nodes = settings.get("Nodes", "") if settings.get("Level", "0") == "0" else ""
        children = settings.get("Switches", "")
        entries.append(_Entry(settings["SwitchName"], nodes, children, make_error))
    return _build(entries, source)


def topology_from_slurm_yaml(document: Document) -> Topology:
    """Reads the cluster's default topology, or else the first."""
    defined = document.parse(_YamlTopologies).root
    index = next((index for index, each in enumerate(defined) if each.cluster_default), 0)
    if not (tree := defined[index].tree):
        form = "block" if defined[index].block else "flat"
        raise document.error([index], _NO_SWITCHES.format(form))
    entries = [
        _Entry(
            s.switch, s.nodes, s.children, partial(document.error, (index, "tree", "switches", n))
        )
        for n, s in enumerate(tree.switches)
    ]
    return _build(entries, document.source)


def _build(entries: Sequence[_Entry], source: str) -> Topology:
    builder, hosts = TopologyBuilder(), set[str]()
    for entry in entries:
        builder.add_node(Switch(entry.switch), entry.make_error)
    for switch, nodes, children, make_error in entries:
        for name in _expand_hostlist(nodes, make_error):
            if name not in hosts:  # a node may hang from several switches
                hosts.add(name)
                builder.add_node(Host(name), make_error)
            builder.add_link(LinkEnd(name), LinkEnd(switch), make_error)
        for name in _expand_hostlist(children, make_error):
            builder.add_link(LinkEnd(name), LinkEnd(switch), make_error)
    return builder.build(lambda cause: InputError(f"{source}: {cause}"), islands=True)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields numbered lines without comments, joining those that end in a backslash."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        content = "" if _PASTED.match(line[:200]) else line.partition("#")[0].rstrip()
        parts.append(content.removesuffix("\\"))
        if not content.endswith("\\"):
            if joined := "".join(parts).strip():
                yield number - len(parts) + 1, joined
            parts = []


def _settings(line: str, make_error: MakeError) -> dict[str, str]:
    settings: dict[str, str] = {}
    for word in re.sub(r" ?([=,]) ?", r"\1", " ".join(line.split())).split():
        written, equals, value = word.partition("=")
        if written.lower() in ("blockname", "blocksizes"):
            raise make_error(_NO_SWITCHES.format("block"))
        if not equals:
            raise make_error(f"expected Key=value, found {word[:80]!r}")
        if (key := _KEYS.get(written.lower())) is None:
            raise make_error(f"unknown key {written[:80]!r}; {suggestion(written, _KEYS.values())}")
        if key in settings:
            raise make_error(f"{key} is given twice")
        settings[key] = value.strip('"')
    if "SwitchName" not in settings:
        raise make_error("the line has no SwitchName")
    return settings


def _expand_hostlist(hostlist: str, make_error: MakeError) -> Iterator[str]:
    """Yields the names in a Slurm host list, such as `a[08-10],b[1,3]c[0-1]`."""
    if _LIST_ITEM.sub("", hostlist).strip(","):
        raise make_error(f"the brackets in {hostlist[:80]!r} do not match")
    for item in _LIST_ITEM.findall(hostlist):
        choices, count = [], 1
        for index, piece in enumerate(re.split(r"\[(.*?)\]", item)):
            choices.append(_numbers(piece, make_error) if index % 2 else [piece])
            if (count := count * len(choices[-1])) > MAX_HOSTS:
                raise make_error(f"{item[:80]!r} names more than the limit of {MAX_HOSTS} nodes")
        yield from map("".join, itertools.product(*choices))


def _numbers(spans: str, make_error: MakeError) -> list[str]:
    numbers: list[str] = []
    for span in spans.split(","):
        match = _SPAN.fullmatch(span)
        if not match or (last := int(match[2] or match[1])) < int(match[1]):
            raise make_error(
                f"[{spans[:80]}] is not a list of numbers and rising ranges, as in [1-4,7]"
            )
        # One past the limit is enough for the caller to refuse it.
        kept = range(int(match[1]), last + 1)[: MAX_HOSTS + 1 - len(numbers)]
        numbers += [f"{number:0{len(match[1])}}" for number in kept]
    return numbers
