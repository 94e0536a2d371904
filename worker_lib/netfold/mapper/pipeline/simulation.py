"""One training step, event by event, as `Pipeline` runs it.

A transfer starts when its sender has the tensor and its receiver has asked for it. Under 1F1B and
GPipe a stage asks just before it needs the tensor, and a stage that turns from forward to backward,
or back, first waits for what it last sent. Under the other schedules it asks ahead, and never waits
for a send. Each bucket of gradients is summed as soon as the last pass has finished it, and sharded
weights are gathered beside the first. Replicas move in step with the slowest.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

from netfold.mapper.network import Exchange
from netfold.mapper.pipeline.flows import Flow, FlowSimulator, Process
from netfold.mapper.pipeline.job_shape import JobShape
from netfold.mapper.pipeline.mapping_cost import MappingCosts
from netfold.mapper.pipeline.schedules import Pass, PassKind
from netfold.mapper.pipeline.stages import StagedGraph

Activity = Literal[PassKind, "sum"]


class Span(NamedTuple):
    """One activity of one stage, from its start to its end. A sum's is the wait for it."""

    stage: int
    activity: Activity
    micro_batch: int
    start_s: float
    end_s: float


@dataclass(frozen=True)
class StepTimeline:
    """What each stage does during one simulated training step."""

    spans: list[Span]
    step_time_s: float
    bubble: float  # the share of the devices' time in which they do not compute
    peak_memory_bytes: list[float]  # for each stage


def simulate(staged: StagedGraph, shape: JobShape, costs: MappingCosts) -> StepTimeline:
    """Simulates one training step, with exchanges slowing each other on the links they share."""
    step = _Step(staged, shape, costs)
    step.simulator.run(map(step.run_stage, range(shape.stages)))
    step_time_s = step.simulator.now_s
    compute_s = shape.micro_batches * sum(times.total_s for times in costs.compute)
    bubble = max(0.0, 1 - compute_s / (shape.stages * step_time_s)) if step_time_s else 0.0
    memory = [staged.memory_bytes(shape, index) for index in range(shape.stages)]
    return StepTimeline(step.spans, step_time_s, bubble, memory)


class _Step:
    """Makes a process of each stage, and the flows between them."""

    def __init__(self, staged: StagedGraph, shape: JobShape, costs: MappingCosts) -> None:
        self._staged, self._shape, self._costs, self._order = staged, shape, costs, shape.order
        self.simulator, self.spans = FlowSimulator(), list[Span]()
        self._shares = _shares_of_links(
            [*costs.forward, *costs.backward, *costs.sums, *costs.gathers]
        )
        self._transfers: dict[Pass, Flow] = {}  # by the pass that takes it
        self._tied: dict[tuple[bool, int], Flow] = {}

    def run_stage(self, stage: int) -> Process:
        passes, asks_ahead = self._order.passes[stage], self._shape.sends_ahead
        gathers, sums, sent = self._start_gathers(stage), list[Flow](), None
        yield from gathers.pop(-1, [])
        for position, this in enumerate(passes):
            is_fed = self._order.neighbour(this, -1) is not None
            asked = self._order.receives_posted[stage].get(position, []) if asks_ahead else []
            for receiver in [this] if is_fed and not asks_ahead else asked:
                self.simulator.join(self._transfer(receiver))
            if is_fed:
                yield self._transfer(this)
            if sent and not asks_ahead and passes[position - 1].kind != this.kind:
                yield sent
            start_s = self.simulator.now_s
            yield from self._compute(stage, this, gathers, sums)
            self.spans.append(
                Span(stage, this.kind, this.micro_batch, start_s, self.simulator.now_s)
            )
            target = self._order.neighbour(this, 1)
            if sent := self._transfer(target) if target else None:
                self.simulator.join(sent)
        start_s = self.simulator.now_s
        yield from sums + self._start_tied(stage, is_gather=False)
        if self.simulator.now_s > start_s:
            self.spans.append(Span(stage, "sum", 0, start_s, self.simulator.now_s))

    def _compute(
        self, stage: int, this: Pass, gathers: dict[int, list[Flow]], sums: list[Flow]
    ) -> Process:
        chunk, shape = self._staged.chunks[this.chunk], self._shape
        times, stall = self._costs.chunk_compute[this.chunk], self._costs.stalls[stage]
        deferred_s = times.backward_s * chunk.deferrable_share * shape.splits_backward
        duration_s = {
            "forward": times.forward_s + stall.forward_s,
            "backward": times.backward_s + stall.backward_s - deferred_s,
            "weights": deferred_s,
        }[this.kind]
        is_last = this.kind == self._order.passes[stage][-1].kind
        is_last &= this.micro_batch == shape.micro_batches - 1
        if arriving := gathers.pop(this.chunk, None):
            for bucket, gather in zip(chunk.buckets, arriving, strict=True):
                yield gather
                yield duration_s * bucket.time_share
        elif is_last and shape.replicas > 1 and shape.sharding != "full":
            for bucket in reversed(chunk.buckets):
                yield duration_s * bucket.time_share
                sums.append(self._start_part(self._costs.sums[stage], stage, bucket.size_bytes))
        else:
            yield duration_s

    def _start_gathers(self, stage: int) -> dict[int, list[Flow]]:
        """Returns the flows of each chunk's buckets, and under -1 those of the tied weights."""
        if self._shape.sharding == "none":
            return {}
        gathers = {-1: self._start_tied(stage, is_gather=True)}
        for chunk in self._staged.chunks_on(stage) if self._shape.sharding == "optimizer" else ():
            gathers[chunk] = [
                self._start_part(self._costs.gathers[stage], stage, bucket.size_bytes)
                for bucket in self._staged.chunks[chunk].buckets
            ]
        return gathers

    def _start_tied(self, stage: int, is_gather: bool) -> list[Flow]:
        exchanges, staged = self._costs.gathers if is_gather else self._costs.sums, self._staged
        in_buckets = sum(bucket.size_bytes for bucket in staged.stages[stage].buckets)
        own_bytes = max(0, staged.sums[stage].size_bytes - in_buckets)
        flows = [self._start_part(exchanges[stage], stage, own_bytes)]
        for index in range(self._shape.stages, len(staged.sums)):
            if stage in (parties := staged.sums[index].stages):
                fresh = self._flow(exchanges[index], 1, len(parties), index)
                flows.append(self._tied.setdefault((is_gather, index), fresh))
                self.simulator.join(flows[-1])
        return flows

    def _start_part(self, exchange: Exchange, stage: int, size_bytes: float) -> Flow:
        share = size_bytes / (self._staged.sums[stage].size_bytes or 1)
        self.simulator.join(flow := self._flow(exchange, share, 1, stage))
        return flow

    def _transfer(self, receiver: Pass) -> Flow:
        if receiver not in self._transfers:
            is_forward, stage_of = receiver.kind == "forward", self._order.stage_of_chunk
            exchanges = self._costs.forward if is_forward else self._costs.backward
            sender = receiver.chunk + (-1 if is_forward else 1)
            exchange = exchanges[min(sender, receiver.chunk)]
            ends = stage_of[sender], stage_of[receiver.chunk]
            self._transfers[receiver] = self._flow(exchange, 1, 2, ends)
        return self._transfers[receiver]

    def _flow(self, exchange: Exchange, share: float, parties: int, connection: object) -> Flow:
        return Flow(share * exchange.duration_s, self._shares[id(exchange)], parties, connection)


def _shares_of_links(exchanges: list[Exchange]) -> dict[int, dict[int, float]]:
    """Returns, by each exchange's id, how much it takes of the links that it shares with others.

    Links that the same exchanges use in the same proportions count as one.
    """
    users = defaultdict(list)
    for exchange in exchanges:
        for channel, busy_s in exchange.busy_s.items():
            if busy_s:
                users[channel].append((id(exchange), round(busy_s / exchange.duration_s, 9)))
    shares: dict[int, dict[int, float]] = {id(exchange): {} for exchange in exchanges}
    for link, sharers in enumerate(dict.fromkeys(map(tuple, users.values()))):
        for exchange_id, share in sharers if len(sharers) > 1 else ():
            shares[exchange_id][link] = min(1, share)
    return shares
