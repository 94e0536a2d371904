"""Hosts, devices, switches and links, as plain data. docs/topologies.md is the manual."""

from netfold.topology.drawing import draw_topology
from netfold.topology.loading import load_topology
from netfold.topology.model import Device, DeviceKind, DeviceLink, Host, Link, Switch, Topology
from netfold.topology.ring import ring_order
from netfold.topology.spanning_tree import SpanningTree
from netfold.topology.spec import topology_from_json, topology_to_json

__all__ = [
    "Device",
    "DeviceKind",
    "DeviceLink",
    "Host",
    "Link",
    "SpanningTree",
    "Switch",
    "Topology",
    "draw_topology",
    "load_topology",
    "ring_order",
    "topology_from_json",
    "topology_to_json",
]
