"""What each chunk and stage of a partition computes, holds and sends."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from netfold.mapper.graph import Graph, Operator, Times
from netfold.mapper.pipeline.job_shape import JobShape
from netfold.topology import Device

BUCKET_BYTES = 2**20  # Layers are summed together until they have this much.
# Full sharding holds a bucket and the next, each with its gradients or as it arrives.
GATHERED_BUCKETS = 4


class Bucket(NamedTuple):
    """Weights that are summed or gathered at once, and their share of their chunk's passes."""

    size_bytes: float
    time_share: float


@dataclass(frozen=True, slots=True)
class Stage:
    """The totals of a chunk's operators, or of all a stage's, for one micro-batch."""

    accelerator: Times | None
    cpu: Times | None
    parameter_bytes: float = 0.0
    saved_bytes: float = 0.0
    fixed_bytes: float = 0.0
    recomputed_bytes: float = 0.0  # that its largest layer holds while it is recomputed
    deferrable_share: float = 0.0  # of its backward time, which is linear layers' weight gradients
    buckets: tuple[Bucket, ...] = ()
    forward_bytes: float = 0.0  # to the next, with what it only passes on
    backward_bytes: float = 0.0  # from the next

    def times_on(self, device: Device) -> Times | None:
        times = self.cpu if device.kind == "cpu" else self.accelerator
        return times and Times(times.forward_s / device.speed, times.backward_s / device.speed)


@dataclass(frozen=True, slots=True)
class GradientSum:
    """An all-reduce among all replicas of these stages. A tied weight spans several stages."""

    stages: tuple[int, ...]
    size_bytes: float


@dataclass(frozen=True)
class StagedGraph:
    """A graph cut into chunks, and those dealt to stages, before the stages have devices."""

    graph: Graph
    chunk_of: np.ndarray  # for each operator
    stage_of_chunk: Sequence[int]
    chunks: tuple[Stage, ...]
    stages: tuple[Stage, ...]
    sums: tuple[GradientSum, ...]  # one for each stage, in order, and then those across stages

    def chunks_on(self, stage: int) -> list[int]:
        return [chunk for chunk, holder in enumerate(self.stage_of_chunk) if holder == stage]

    def memory_bytes(self, shape: JobShape, index: int) -> float:
        """Returns a stage's peak. torch keeps a buffer for all that a stage receives in a step."""
        stage, own = self.stages[index], self.chunks_on(index)
        saved_bytes = stage.saved_bytes * shape.in_flight(index)
        if len(own) > 1:
            each = [self.chunks[chunk].saved_bytes for chunk in own]
            saved_bytes = max(np.dot(held, each) for held in shape.order.held_at_peaks[index])
        received_bytes = sum(self.chunks[chunk].backward_bytes for chunk in own)
        received_bytes += sum(self.chunks[chunk - 1].forward_bytes for chunk in own if chunk)
        weight_bytes = stage.parameter_bytes * shape.copies_of_weights
        if shape.sharding == "full":
            sizes = [bucket.size_bytes for bucket in stage.buckets]
            tied_bytes = stage.parameter_bytes - sum(sizes)
            weight_bytes += 2 * tied_bytes + GATHERED_BUCKETS * max(sizes, default=0)
        passing_bytes = stage.recomputed_bytes + received_bytes * shape.buffers
        return float(stage.fixed_bytes + weight_bytes + saved_bytes + passing_bytes)


def split_graph(
    graph: Graph, chunk_of: np.ndarray, stage_of_chunk: Sequence[int] | None = None
) -> StagedGraph:
    """Adds up the compute, memory and traffic of each chunk. By default each is a stage."""
    where = chunk_of.tolist()
    stage_of_chunk = stage_of_chunk or range(max(where) + 1)
    members: list[list[Operator]] = [[] for _ in stage_of_chunk]
    forward, backward = [0.0] * len(members), [0.0] * len(members)
    holders = defaultdict(set)
    for operator, chunk, consumers in zip(graph.operators, where, graph.consumers, strict=True):
        members[chunk].append(operator)
        for name in operator.tied:
            holders[name].add(stage_of_chunk[chunk])
        readers = [chunk, *(where[consumer] for consumer in consumers)]
        for boundary in range(min(readers), max(readers)):
            (backward if operator.is_backward else forward)[boundary] += operator.output_bytes
            backward[boundary] += operator.gradient_bytes
    chunks = [
        replace(_totals(graph, operators), forward_bytes=sent, backward_bytes=returned)
        for operators, sent, returned in zip(members, forward, backward, strict=True)
    ]
    stages = _by_stage(graph, members, chunks, stage_of_chunk)
    summed: dict[tuple[int, ...], float] = {
        (index,): sum(bucket.size_bytes for bucket in stage.buckets)
        for index, stage in enumerate(stages)
    }
    for name, sharers in holders.items():
        key = tuple(sorted(sharers))
        summed[key] = summed.get(key, 0.0) + graph.tied_bytes[name]
    sums = tuple(GradientSum(sharers, size) for sharers, size in summed.items())
    return StagedGraph(graph, chunk_of, stage_of_chunk, tuple(chunks), tuple(stages), sums)


def _by_stage(
    graph: Graph, members: list[list[Operator]], chunks: list[Stage], stage_of_chunk: Sequence[int]
) -> list[Stage]:
    """A stage's traffic here is all that passes between it and the next, in either direction."""
    if len(chunks) == (count := max(stage_of_chunk) + 1):
        return chunks
    operators: list[list[Operator]] = [[] for _ in range(count)]
    sent = defaultdict[tuple[int, int], float](float)
    for index, here in enumerate(stage_of_chunk):
        operators[here] += members[index]
        for there in stage_of_chunk[index + 1 : index + 2]:
            sent[here, there] += chunks[index].forward_bytes
            sent[there, here] += chunks[index].backward_bytes
    return [
        replace(_totals(graph, own), forward_bytes=sent[n, n + 1], backward_bytes=sent[n + 1, n])
        for n, own in enumerate(operators)
    ]


def _totals(graph: Graph, operators: list[Operator]) -> Stage:
    recomputed = defaultdict[str | None, float](float)
    backward_s = deferrable_s = 0.0
    for operator in operators:
        recomputed[operator.layer] += operator.recomputed_bytes
        backward_s += (own_s := _any_times(operator).backward_s)
        if operator.kind == "linear" and operator.parameter_bytes and not operator.tied:
            deferrable_s += own_s / 2
    return Stage(
        accelerator=_total([operator.accelerator for operator in operators]),
        cpu=_total([operator.cpu for operator in operators]),
        parameter_bytes=graph.parameter_bytes(operators),
        saved_bytes=sum(operator.saved_bytes for operator in operators),
        fixed_bytes=sum(operator.fixed_bytes for operator in operators),
        recomputed_bytes=max(recomputed.values(), default=0),
        deferrable_share=deferrable_s / (backward_s or 1),
        buckets=buckets_of(operators),
    )


def buckets_of(operators: Sequence[Operator]) -> tuple[Bucket, ...]:
    """Groups whole layers into buckets. Tied weights are in none, and are summed last."""
    sizes, times_s, layer = [0.0], [0.0], None
    for operator in operators:
        if sizes[-1] >= BUCKET_BYTES and (operator.layer is None or operator.layer != layer):
            sizes.append(0.0)
            times_s.append(0.0)
        sizes[-1] += operator.parameter_bytes
        times_s[-1] += _any_times(operator).total_s or 1e-15
        layer = operator.layer
    total_s = sum(times_s) or 1
    return tuple(Bucket(size, s / total_s) for size, s in zip(sizes, times_s, strict=True))


def _any_times(operator: Operator) -> Times:
    return operator.accelerator or operator.cpu or Times()


def _total(times: list[Times | None]) -> Times | None:
    known = [each for each in times if each]
    if len(known) < len(times):
        return None
    return Times(sum(each.forward_s for each in known), sum(each.backward_s for each in known))
