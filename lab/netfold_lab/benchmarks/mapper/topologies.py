"""Simulated plans beside the usual choices: on many topologies, and with switch memory."""

import random
from collections.abc import Iterator

from netfold.mapper import Graph, PlanOptions, load_graph, plan_pipeline
from netfold.topology import Topology, load_topology, topology_from_json
from netfold_lab.benchmarks.mapper.reporting import (
    CLOCK_COLUMNS,
    Clock,
    data_folder,
    print_markdown,
)

SETTINGS = "rate=10Gbit/s,memory=32GiB"
SMALL = ["leaf-spine:4x4", "fat-tree:4", "mesh:4x4", "torus:4x4"]
LARGE = ["leaf-spine:8x8,devices=8,bus=20GB/s", "torus:8x8x8"]


def profile(name: str) -> Graph:
    return load_graph(data_folder("pipedream-profiles") / f"{name}.txt")


def random_topology(seed: int) -> Topology:
    """Sixteen hosts on a random tree of five switches, with links of 2.5 to 40 Gbit/s."""
    rng = random.Random(seed)
    ends = [[f"s{n}", f"s{rng.randrange(n)}"] for n in range(1, 5)]
    ends += [[f"h{n}", f"s{rng.randrange(5)}"] for n in range(16)]
    links = [{"ends": pair, "rate": f"{rng.choice([2.5, 10, 10, 40])}Gbit"} for pair in ends]
    nodes = {"defaults": {"memory": "32GiB"}, "hosts": "h0..h15", "switches": "s0..s4"}
    return topology_from_json(nodes | {"links": links})


def compared(model: str, label: str, topology: Topology, options: PlanOptions) -> list[object]:
    clock = Clock()
    plan = plan_pipeline(profile(model), topology, options).plan
    speed = plan.samples_a_second or 0.0
    gains = (
        f"{speed / choice.samples_a_second:.2f}" if choice and choice.samples_a_second else "no fit"
        for choice in plan.usual.values()
    )
    shape, gap = f"{len(plan.stages)} x {plan.replicas}", plan.max_load / plan.lower_bound - 1
    return [model, label, shape, *gains, f"{gap:.0%}", *clock.read()]


def small() -> Iterator[list[object]]:
    topologies = {shape: load_topology(f"{shape},{SETTINGS}") for shape in SMALL}
    topologies |= {f"random {seed}": random_topology(seed) for seed in range(3)}
    for model in ("gnmt", "vgg16", "resnet50"):
        for label, topology in topologies.items():
            yield compared(model, label, topology, PlanOptions(budget_s=3))


def large() -> Iterator[list[object]]:
    for shape in LARGE:
        topology = load_topology(f"{shape},{SETTINGS}")
        for model, stages in (("gnmt", None), ("nasnetalarge", None), ("resnet101", 16)):
            yield compared(model, shape.partition(",")[0], topology, PlanOptions(stages=stages))


def with_switch_memory() -> Iterator[list[object]]:
    for slots in (0, 128, 512):
        topology = load_topology(f"star:8,rate=25Gbit/s,slots={slots}")
        plan = plan_pipeline(profile("gnmt"), topology, PlanOptions(budget_s=1)).plan
        used = ", ".join(str(stage.slots) for stage in plan.stages)
        yield [slots, f"{len(plan.stages)} x {plan.replicas}", used, f"{plan.step_time_s:.3f}"]


if __name__ == "__main__":
    gains = ["Over data parallel", "Over even", "Over PipeDream"]
    columns = ["Model", "Topology", "Stages x replicas", *gains, "Mapping's gap", *CLOCK_COLUMNS]
    print_markdown(["Slots", "Stages x replicas", "Slots used", "Step s"], with_switch_memory())
    print_markdown(columns, large())
    print_markdown(columns, small())
