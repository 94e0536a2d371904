"""The partitioner on published graphs, beside the best loads known for contiguous stages."""

from collections.abc import Iterator

from netfold.mapper import load_graph, plan_pipeline
from netfold_lab.benchmarks.mapper.reporting import (
    CLOCK_COLUMNS,
    Clock,
    data_folder,
    print_markdown,
)

BEST_KNOWN_MS = {
    "operator-bert-l-3-inference": 27.9186,
    "operator-bert-l-3-training": 65.3031,
    "operator-bert-l-6-inference": 29.5795,
    "operator-bert-l-12-inference": 147.4780,
    "operator-bert-l-12-training": 437.9976,
    "operator-resnet50-training": 255.1944,
    "layer-bert24-inference": 17.7899,
    "layer-bert24-training": 41.7458,
    "layer-resnet50-training": 78.6318,
    "layer-inceptionv3-inference": 51.5519,
    "layer-inceptionv3-training": 122.7616,
    "layer-gnmt-inference": 32.9107,
}


def on_own_devices() -> Iterator[list[object]]:
    for name, best_ms in BEST_KNOWN_MS.items():
        clock = Clock()
        plan = plan_pipeline(load_graph(data_folder("dnn-partitioning") / f"{name}.json")).plan
        usual = [choice.max_load if choice else float("nan") for choice in plan.usual.values()]
        loads = (f"{ms:.4f}" for ms in (best_ms, plan.max_load, plan.lower_bound, *usual))
        yield [name, *loads, *clock.read()]


def pipedream_profiles() -> Iterator[list[object]]:
    for path in sorted(data_folder("pipedream-profiles").glob("*.txt")):
        clock = Clock()
        plan = plan_pipeline(load_graph(path)).plan
        yield [path.stem, len(plan.stages), plan.replicas, f"{plan.step_time_s:.3f}", *clock.read()]


if __name__ == "__main__":
    loads = ["Best known", "Plan", "Lower bound", "Even", "PipeDream"]
    print_markdown(["Graph", *loads, *CLOCK_COLUMNS], on_own_devices())
    print_markdown(
        ["Profile", "Stages", "Replicas", "Step s", *CLOCK_COLUMNS], pipedream_profiles()
    )
