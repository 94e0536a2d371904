"""The placement file. Latencies and their bound are in milliseconds."""

from pathlib import Path

from pydantic import Field

from netfold.files import FileModel, read_json
from netfold.mapper.graph import ModelInput
from netfold.topology import DeviceKind


class MethodResult(FileModel):
    latency: float
    evaluations: int


class Placement(FileModel):
    version: int = 1
    graph: str
    method: str  # that found it
    latency: float
    lower_bound: float | None  # None if latencies were measured
    methods: dict[str, MethodResult] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()
    is_simulated: bool = True
    is_interrupted: bool = False
    fingerprint: str | None = None
    inputs: tuple[ModelInput, ...] = ()
    devices: dict[str, DeviceKind]
    placement: dict[str, str]  # from each node's id to its device
    order: tuple[str, ...] = ()  # in which the devices take up the nodes


def load_placement(path: str | Path) -> Placement:
    document = read_json(path)
    placement = document.parse(Placement)
    for node, device in placement.placement.items():
        if device not in placement.devices:
            raise document.error(("placement", node), f"{device!r} is not among the devices")
    return placement
