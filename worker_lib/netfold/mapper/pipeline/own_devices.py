"""Plans a dnn-partitioning graph on its own devices, under its own cost model.

An accelerator pays for its nodes and for each tensor that enters or leaves it. A CPU pays for its
nodes alone. There are no replicas, no links and no schedule.
"""

import numpy as np

from netfold.errors import InputError
from netfold.mapper.graph import Graph
from netfold.mapper.pipeline import baselines
from netfold.mapper.pipeline.feasibility import does_not_fit_error, require_runnable
from netfold.mapper.pipeline.options import PlanOptions
from netfold.mapper.pipeline.partition import (
    DeviceChoices,
    Partitioner,
    StageCost,
    build_unit_graph,
)
from netfold.mapper.pipeline.partition.dynamic_programming import load_bound_s
from netfold.mapper.pipeline.partition.refinement import StageLoads, stage_of_each_unit
from netfold.mapper.pipeline.plan import BaselineResult, Plan, PlannedStage, nodes_by_stage
from netfold.mapper.pipeline.stage_cost_model import operator_times_s

_EXACT_STEPS = 4e8


def plan_on_own_devices(graph: Graph, options: PlanOptions) -> Plan:
    """Returns the best partition found, or raises `InputError` if the graph does not fit."""
    scheduling = options.schedule, options.chunks, options.sharding, options.recompute
    if options.replicas or options.micro_batches or options.batch or any(scheduling):
        raise InputError(f"{graph.name}: replicas, batches and schedules need a topology; give one")
    kinds = dict.fromkeys(device.kind for device in graph.own_devices)
    pools = [[device for device in graph.own_devices if device.kind == kind] for kind in kinds]
    sizes = np.array([operator.fixed_bytes for operator in graph.operators])
    stage_costs = [
        StageCost(
            operator_times_s(graph, first.kind),
            sizes,
            first.capacity_bytes,
            touching_s=float(first.kind == "accelerator"),
            pool=pool,
        )
        for pool, (first, *_) in enumerate(pools)
    ]
    times_s = np.min([stage_cost.times_s for stage_cost in stage_costs], axis=0)
    require_runnable(graph, times_s)
    unit_graph = build_unit_graph(graph, [operator.transfer_s for operator in graph.operators])
    partitioner = Partitioner(unit_graph, times_s)
    if (options.stages or 1) > (maximum := min(len(graph.own_devices), unit_graph.size)):
        raise InputError(f"{graph.name} allows {maximum} stages at most, not {options.stages}")
    choices = DeviceChoices.from_pools(
        [len(p) for p in pools], lambda p, _: stage_costs[p], options.stages
    )
    best = partitioner.thorough(choices, len(graph.own_devices), _EXACT_STEPS)
    if best is None:
        raise does_not_fit_error(graph, [partitioner.tightest_fit(choices)])

    free = [iter(pool) for pool in pools]
    devices = [next(free[stage_cost.pool]) for stage_cost in best.stage_costs]
    loads_s = StageLoads(unit_graph, best.stage_costs)(
        stage_of_each_unit(unit_graph, best.stage_of)
    )
    stages = [
        PlannedStage(
            nodes=nodes,
            devices=(devices[stage].name,),
            device_kind=devices[stage].kind,
            load=1e3 * loads_s[stage],
            memory_bytes=round(sizes[best.stage_of == stage].sum()),
        )
        for stage, nodes in enumerate(nodes_by_stage(graph, best.stage_of))
    ]
    max_load = max(stage.load for stage in stages)
    counts = [options.stages] if options.stages else range(1, len(pools[0]) + 1)
    return Plan(
        graph=graph.name,
        stages=tuple(stages),
        max_load=max_load,
        lower_bound=max_load if best.is_optimal else min(max_load, 1e3 * load_bound_s(choices)),
        usual={
            name: _baseline(
                partitioner, stage_costs[0], byte_time_s, [n for n in counts if n <= len(pools[0])]
            )
            for name, byte_time_s in ((baselines.EVEN, None), (baselines.PIPEDREAM, 1.0))
        },
    )


def _baseline(
    partitioner: Partitioner, stage_cost: StageCost, byte_time_s: float | None, counts: list[int]
) -> BaselineResult | None:
    if np.isinf(stage_cost.times_s).any():
        return None
    unit_graph, choices = partitioner.unit_graph, []
    chain_partitioner = baselines.ChainPartitioner(
        partitioner.chain,
        stage_cost.times_s,
        byte_time_s,
        lambda _: stage_cost.memory_bytes,
        stage_cost.capacity_bytes,
    )
    for count in counts:
        if (stage_of := chain_partitioner.cut(count)) is not None:
            loads_s = StageLoads(unit_graph, (stage_cost,) * count)(
                stage_of_each_unit(unit_graph, stage_of)
            )
            choices.append(BaselineResult(stages=count, max_load=1e3 * loads_s.max()))
    return min(choices, key=lambda choice: choice.max_load, default=None)
