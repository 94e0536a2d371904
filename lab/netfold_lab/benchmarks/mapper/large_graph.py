"""The time and memory that learning takes on a published graph of more than 1,000 nodes."""

from netfold.mapper import PlaceOptions, load_graph, place_operators
from netfold_lab.benchmarks.mapper.reporting import (
    CLOCK_COLUMNS,
    Clock,
    data_folder,
    print_markdown,
)

if __name__ == "__main__":
    clock = Clock()
    graph = load_graph(data_folder("pipedream-profiles") / "nasnetalarge.txt")
    placement = place_operators(graph, options=PlaceOptions("learned")).placement
    latencies = (f"{result.latency:.1f}" for result in placement.methods.values())
    row = [graph.name, len(graph.operators), *latencies, *clock.read()]
    print_markdown(["Graph", "Nodes", *placement.methods, *CLOCK_COLUMNS], [row])
