"""Writes down what the planner chose, as a plan."""

import itertools
from collections.abc import Container

from netfold.mapper.pipeline.candidate import PlanCandidate
from netfold.mapper.pipeline.plan import BaselineResult, Plan, PlannedStage, nodes_by_stage
from netfold.mapper.pipeline.planner import PlannerResult


def build_plan(result: PlannerResult, notes: list[str]) -> Plan:
    """Converts the planner's result to the plain data of a plan file."""
    candidate = result.candidate
    graph = candidate.staged.graph
    if any(len(each.stages) > 1 for each in candidate.staged.sums):
        notes = [*notes, "Stages hold copies of a tied weight, and sum its gradient between them."]
    return Plan(
        graph=graph.name,
        max_load=1e3 * candidate.costs.max_load_s,
        lower_bound=1e3 * result.load_bound_s,
        step_time_s=candidate.timeline.step_time_s,
        samples_a_second=_samples_a_second(candidate),
        step_time_lower_bound_s=result.step_bound_s,
        bubble=candidate.timeline.bubble,
        schedule=candidate.shape.schedule,
        replicas=candidate.shape.replicas,
        micro_batches=candidate.shape.micro_batches,
        micro_batch_size=graph.micro_batch_size,
        sharding=candidate.shape.sharding,
        dtype=graph.dtype,
        master_weights=candidate.shape.master_weights,
        fingerprint=graph.fingerprint,
        inputs=graph.model_inputs,
        notes=(*notes, *graph.notes),
        usual={name: _baseline_result(baseline) for name, baseline in result.baselines.items()},
        stages=tuple(_stages(candidate)),
    )


def _stages(candidate: PlanCandidate) -> list[PlannedStage]:
    network, costs = candidate.model.network, candidate.costs
    # In this order the ring of every stage, which follows its ranks, has no contention.
    used = network.in_ring_order(device for devices in candidate.mapping for device in devices)
    rank = {device: index for index, device in enumerate(used)}
    transfers_s, staged = (
        [*(exchange.duration_s for exchange in costs.forward), 0],
        candidate.staged,
    )
    nodes_by_chunk = nodes_by_stage(staged.graph, staged.chunk_of)
    waits = (span for span in candidate.timeline.spans if span.activity == "sum")
    waits_s = {span.stage: span.end_s - span.start_s for span in waits}
    stages = []
    for index, devices in enumerate(candidate.mapping):
        chunks = staged.chunks_on(index)
        pairs = zip(itertools.cycle(staged.sums), [*costs.sums, *costs.gathers], strict=False)
        sums = [exchange for each, exchange in pairs if index in each.stages]
        stages.append(
            PlannedStage(
                nodes=tuple(node for chunk in chunks for node in nodes_by_chunk[chunk]),
                devices=tuple(network.names[device] for device in devices),
                device_kind=network.devices[devices[0]].kind,
                load=1e3 * costs.loads_s[index],
                ranks=tuple(rank[device] for device in devices),
                memory_bytes=round(candidate.timeline.peak_memory_bytes[index]),
                transfer_s=sum(transfers_s[chunk] for chunk in chunks),
                allreduce_s=sum(exchange.duration_s for exchange in sums),
                slots=sum(exchange.slots for exchange in sums),
                slots_wanted=sum(exchange.slots_wanted for exchange in sums),
                chunk_sizes=tuple(len(nodes_by_chunk[c]) for c in chunks)
                if len(chunks) > 1
                else (),
                recomputed=_recomputed(candidate, chunks),
                forward_s=costs.compute[index].forward_s,
                backward_s=costs.compute[index].backward_s,
                sum_wait_s=waits_s.get(index, 0),
            )
        )
    return stages


def _recomputed(candidate: PlanCandidate, chunks: Container[int]) -> tuple[str, ...]:
    pairs = zip(candidate.staged.graph.operators, candidate.staged.chunk_of.tolist(), strict=True)
    layers = (op.layer for op, chunk in pairs if op.recomputed_bytes and chunk in chunks)
    return tuple(filter(None, dict.fromkeys(layers)))


def _samples_a_second(candidate: PlanCandidate) -> float | None:
    return 1 / candidate.sample_time_s if candidate.sample_time_s > 1e-100 else None


def _baseline_result(candidate: PlanCandidate | None) -> BaselineResult | None:
    if candidate is None:
        return None
    return BaselineResult(
        stages=candidate.shape.stages,
        replicas=candidate.shape.replicas,
        micro_batches=candidate.shape.micro_batches,
        max_load=1e3 * candidate.costs.max_load_s,
        step_time_s=candidate.timeline.step_time_s,
        samples_a_second=_samples_a_second(candidate),
        micro_batch_size=candidate.staged.graph.micro_batch_size,
        schedule=candidate.shape.schedule,
        recomputed_layers=len(_recomputed(candidate, range(len(candidate.staged.chunks)))),
    )
