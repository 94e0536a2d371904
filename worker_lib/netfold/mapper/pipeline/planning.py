"""The pipeline mapper's entry point."""

from dataclasses import dataclass, replace

from netfold.errors import InputError
from netfold.mapper.graph import Graph
from netfold.mapper.network import UNSHAPED_BPS
from netfold.mapper.pipeline.baselines import DATA_PARALLEL, FSDP
from netfold.mapper.pipeline.options import PlanOptions, default_micro_batches
from netfold.mapper.pipeline.own_devices import plan_on_own_devices
from netfold.mapper.pipeline.plan import Plan
from netfold.mapper.pipeline.plan_builder import build_plan
from netfold.mapper.pipeline.planner import Planner, PlannerResult
from netfold.mapper.pipeline.simulation import StepTimeline
from netfold.topology import Topology, load_topology
from netfold.units import format_rate

DEFAULT_TOPOLOGY = "star:8,rate=25Gbit/s"


@dataclass(frozen=True)
class PipelineResult:
    """A plan, and the simulated step that `draw_plan` shows."""

    plan: Plan
    timeline: StepTimeline | None = None  # None for a graph on its own devices


def plan_pipeline(
    graph: Graph, topology: Topology | None = None, options: PlanOptions | None = None
) -> PipelineResult:
    """Cuts the graph into pipeline stages and gives each replica of each stage a device.

    With no topology it uses the graph's own devices, or else `DEFAULT_TOPOLOGY`. Raises
    `InputError` if the graph does not fit, or the options contradict each other.
    """
    options, notes = options or PlanOptions(), []
    if topology is None:
        if graph.own_devices:
            return PipelineResult(plan_on_own_devices(graph, options))
        topology = load_topology(DEFAULT_TOPOLOGY)
        notes.append(f"No topology was given, so this is for {DEFAULT_TOPOLOGY}.")
    if len(topology.islands) > 1:
        topology = topology.largest_island
        notes.append(f"A job stays on one island, so this is for that of {topology.tree.root}.")
    if graph.own_devices:
        options = replace(options, replicas=options.replicas or 1)
        notes.append("The graph has no parameter sizes: replicas are not chosen, and sum for free.")
    if any(link.rate_bps is None for link in topology.links):
        notes.append(f"Links with no rate are taken to carry {format_rate(UNSHAPED_BPS)}.")
    result = _best_over_sizes(graph, topology, options)
    if graph.own_devices:
        del result.baselines[DATA_PARALLEL], result.baselines[FSDP]
    return PipelineResult(build_plan(result, notes), result.candidate.timeline)


def _best_over_sizes(graph: Graph, topology: Topology, options: PlanOptions) -> PlannerResult:
    """Plans the same batch with each size of micro-batch. Each baseline gets its best size too."""
    sizes = {each.micro_batch_size: each for each in (graph, *graph.larger)}
    if options.micro_batch_size:
        if options.micro_batch_size not in sizes:
            raise InputError(
                f"the graph has micro-batches of {', '.join(map(str, sizes))}, and not of"
                f" {options.micro_batch_size}; profile the model with that size"
            )
        graph = sizes[options.micro_batch_size]
    # With the micro-batches fixed, another size would make another batch.
    if options.micro_batch_size or (options.micro_batches and not options.batch):
        sizes = {graph.micro_batch_size: graph}
    devices = sum(len(host.devices) for host in topology.hosts)
    samples = default_micro_batches(devices) * graph.micro_batch_size
    options = replace(options, budget_s=options.budget_s / len(sizes))
    results, errors = [], []
    for size, sized in sizes.items():
        try:
            results.append(Planner(sized, topology, options, max(1, samples // size)).plan())
        except InputError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    usual = {
        name: min(
            filter(None, (result.baselines[name] for result in results)),
            key=lambda candidate: candidate.sample_time_s,
            default=None,
        )
        for name in results[0].baselines
    }
    return replace(min(results, key=lambda each: each.candidate.sample_time_s), baselines=usual)
