"""The times that a run measured, beside its plan's, and a graph that is corrected by them."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from netfold.errors import InputError
from netfold.files import FileModel, read_json, write_json
from netfold.mapper.graph import Graph, NodeId, Operator, Times
from netfold.mapper.pipeline.plan import Plan
from netfold.topology import DeviceKind
from netfold.units import format_duration

_Seconds = Annotated[float, Field(ge=0, le=1e9)]


class StageTimes(FileModel):
    """One stage's passes over one micro-batch, on its slowest replica, and its wait for sums."""

    device_kind: DeviceKind
    forward_s: _Seconds
    backward_s: _Seconds
    sum_wait_s: _Seconds
    planned_forward_s: _Seconds | None  # A plan of the first release has none of these.
    planned_backward_s: _Seconds | None
    planned_sum_wait_s: _Seconds | None
    nodes: tuple[NodeId, ...]


class RunTimes(FileModel):
    """The content of a times file. Printing it gives a table."""

    version: int = 1
    graph: str
    fingerprint: str | None
    steps: int
    step_time_s: _Seconds
    planned_step_time_s: _Seconds | None
    stages: tuple[StageTimes, ...] = Field(min_length=1)

    def save(self, path: str | Path) -> None:
        write_json(path, self.model_dump(mode="json"))

    def __str__(self) -> str:
        def beside(measured_s: float, planned_s: float | None) -> str:
            planned = "" if planned_s is None else f" ({format_duration(planned_s)})"
            return f"{format_duration(measured_s)}{planned}"

        rows = [["stage", "forward", "backward", "wait for sums"]]
        for index, stage in enumerate(self.stages):
            measured_s = stage.forward_s, stage.backward_s, stage.sum_wait_s
            planned_s = stage.planned_forward_s, stage.planned_backward_s, stage.planned_sum_wait_s
            rows.append([str(index), *map(beside, measured_s, planned_s)])
        lines = [f"{row[0]:>5}" + "".join(f"{cell:>22}" for cell in row[1:]) for row in rows]
        step = beside(self.step_time_s, self.planned_step_time_s)
        return "\n".join([*lines, f"A step took {step}. The plan's times are in brackets."])


def beside_plan(plan: Plan, by_rank: Sequence[Sequence[float]], steps: int) -> RunTimes:
    """`by_rank` has each rank's forward pass, backward pass, wait for sums and step, in seconds."""
    stages = []
    for stage in plan.stages:
        slowest = max((by_rank[rank] for rank in stage.ranks), key=lambda own: own[0] + own[1])
        stages.append(
            StageTimes(
                device_kind=stage.device_kind,
                forward_s=slowest[0],
                backward_s=slowest[1],
                sum_wait_s=slowest[2],
                planned_forward_s=stage.forward_s,
                planned_backward_s=stage.backward_s,
                planned_sum_wait_s=stage.sum_wait_s,
                nodes=stage.nodes,
            )
        )
    return RunTimes(
        graph=plan.graph,
        fingerprint=plan.fingerprint,
        steps=steps,
        step_time_s=statistics.median(own[3] for own in by_rank),
        planned_step_time_s=plan.step_time_s,
        stages=tuple(stages),
    )


def load_times(path: str | Path) -> RunTimes:
    """Reads a file that `RunTimes.save` wrote. Raises `InputError` if it is malformed."""
    return read_json(path).parse(RunTimes)


def with_measured_times(graph: Graph, times: RunTimes) -> Graph:
    """Scales each operator's times by how far its stage was from the plan.

    `graph` is the one that the plan was made from. The result has only the size of micro-batch that
    was run. Raises `InputError` if the times are of another model.
    """
    sizes = (each for each in (graph, *graph.larger) if each.fingerprint == times.fingerprint)
    stage_of = {node: stage for stage in times.stages for node in stage.nodes}
    if not (run := next(sizes, None)) or stage_of.keys() != {op.id for op in run.operators}:
        raise InputError(
            f"the times are of {times.graph}, and of no size of the graph {graph.name}"
        )
    if any(stage.planned_forward_s is None for stage in times.stages):
        raise InputError("the run's plan gives no times for its stages; plan again, and run that")
    operators = tuple(_corrected(operator, stage_of[operator.id]) for operator in run.operators)
    note = f"Compute times are corrected by a run of {times.steps} steps."
    return replace(run, operators=operators, notes=(*run.notes, note), larger=())


def _corrected(operator: Operator, stage: StageTimes) -> Operator:
    def scaled(own_s: float, measured_s: float, planned_s: float | None) -> float:
        return own_s * measured_s / planned_s if planned_s else own_s

    if not (old := operator.times(stage.device_kind)):
        return operator
    new = Times(
        scaled(old.forward_s, stage.forward_s, stage.planned_forward_s),
        scaled(old.backward_s, stage.backward_s, stage.planned_backward_s),
    )
    is_cpu = stage.device_kind == "cpu"
    return replace(operator, cpu=new) if is_cpu else replace(operator, accelerator=new)
