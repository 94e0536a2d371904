"""Reads the `topology` of p4-utils' p4app.json. As in Mininet, ports follow the order of links."""

from functools import partial
from typing import Annotated, Any

from pydantic import Field, model_validator

from netfold.files import Document, ForeignModel
from netfold.topology.builder import LinkEnd, TopologyBuilder
from netfold.topology.elements import Host, Switch
from netfold.topology.model import Topology
from netfold.topology.spec import Delay

_Megabits = Annotated[float, Field(gt=0, lt=1e12)] | None
_Percent = Annotated[float, Field(ge=0, le=100)] | None
_Port = Annotated[int, Field(ge=0, lt=10**5)] | None


class _Quality(ForeignModel):
    bw: _Megabits = None
    delay: Delay | None = None
    loss: _Percent = None


class _AppLink(_Quality):
    ends: tuple[str, str]
    port1: _Port = None
    port2: _Port = None

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, value: Any) -> Any:
        match value:
            case [a, b]:
                return {"ends": (a, b)}
            case [a, b, dict(options)]:
                return options | {"ends": (a, b)}
        raise ValueError("a link is [end, end] or [end, end, {options}]")


class _AppTopology(ForeignModel):
    hosts: dict[str, Any] | list[str]
    switches: dict[str, Any] | list[str] = Field(default_factory=list)
    routers: dict[str, Any] | list[str] = Field(default_factory=list)
    links: list[_AppLink]
    default: _Quality = _Quality()
    default_bw: _Megabits = None  # Older releases have these three in place of `default`.
    default_delay: Delay | None = None
    default_loss: _Percent = None

    def setting(self, link: _AppLink, key: str) -> Any:
        if key in link.model_fields_set:
            return getattr(link, key)
        return getattr(self.default, key) or getattr(self, f"default_{key}")


class _AppFile(ForeignModel):
    topology: _AppTopology


def is_p4app(data: Any) -> bool:
    return isinstance(data, dict) and isinstance(data.get("topology"), dict)


def topology_from_p4app(document: Document) -> Topology:
    spec, builder = document.parse(_AppFile).topology, TopologyBuilder()
    sections: dict[str, list[Host | Switch]] = {
        "hosts": [Host(name) for name in spec.hosts],
        "switches": [Switch(name) for name in spec.switches],
        "routers": [Switch(name, aggregates=False) for name in spec.routers],
    }
    for section, nodes in sections.items():
        for node in nodes:
            builder.add_node(node, partial(document.error, ("topology", section, node.name)))
    for index, link in enumerate(spec.links):
        megabits, delay_s, percent = (spec.setting(link, key) for key in ("bw", "delay", "loss"))
        builder.add_link(
            LinkEnd(link.ends[0], link.port1),
            LinkEnd(link.ends[1], link.port2),
            partial(document.error, ("topology", "links", index)),
            megabits and megabits * 1e6,
            delay_s or 0.0,
            (percent or 0) / 100,
        )
    return builder.build(partial(document.error, ["topology"]))
