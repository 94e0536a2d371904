"""Tells the forms of a topology apart, by their content."""

import os.path
import re
from pathlib import Path

from netfold.files import is_json, mentions_key, other_form, parse_json_or_yaml, read_text
from netfold.topology.builder import MAX_HOSTS, MAX_LINKS, MAX_SWITCHES
from netfold.topology.model import Topology
from netfold.topology.nvidia_smi import is_nvidia_smi, topology_from_nvidia_smi
from netfold.topology.p4_tutorial import is_p4_tutorial, topology_from_p4_tutorial
from netfold.topology.p4app import is_p4app, topology_from_p4app
from netfold.topology.shapes import SHAPES, topology_from_shape
from netfold.topology.slurm import (
    is_slurm,
    is_slurm_yaml,
    topology_from_slurm,
    topology_from_slurm_yaml,
)
from netfold.topology.spec import topology_from_document

MAX_TOPOLOGY_BYTES = 16 * 2**20
_KEYS = ("hosts", "host", "switches", "version")
_FORMS = (
    "netfold's YAML or JSON",
    "the P4 tutorials' topology.json",
    "p4-utils' p4app.json",
    "Slurm's topology.conf or topology.yaml",
    "the output of `scontrol show topology` or `nvidia-smi topo -m`",
)


def load_topology(shape_or_path: str | Path, folder: Path = Path()) -> Topology:
    """Returns the topology of a shape such as `star:8`, or of a file in any supported format.

    A relative path starts at `folder`. Bad input raises `InputError`, with the place in the file.
    """
    name, path = str(shape_or_path), folder / shape_or_path
    looks_like_a_shape = name in SHAPES or re.match(r"[\w -]+:", name)
    if looks_like_a_shape and not os.path.exists(path):  # noqa: PTH110 (never raises)
        return topology_from_shape(name)
    text, source = read_text(path, MAX_TOPOLOGY_BYTES), str(path)
    if is_slurm(text):
        return topology_from_slurm(text, source)
    if is_nvidia_smi(text):
        return topology_from_nvidia_smi(text, source)
    if text.strip() and not mentions_key(text, *_KEYS, "links", "topology"):
        raise other_form(source, "topology", _FORMS)
    document = parse_json_or_yaml(text, source)
    if is_slurm_yaml(document.data):
        return topology_from_slurm_yaml(document)
    is_app = is_p4app(document.data)
    within = ["topology"] if is_app else []
    for key, count in (("hosts", MAX_HOSTS), ("switches", MAX_SWITCHES), ("links", MAX_LINKS)):
        document.require_at_most(count, *within, key)
    if is_app:
        return topology_from_p4app(document)
    if document.data is not None and not document.has_key(*_KEYS):
        raise other_form(source, "topology", _FORMS)
    if is_json(text, source) and is_p4_tutorial(document.data):
        return topology_from_p4_tutorial(document)
    return topology_from_document(document)
