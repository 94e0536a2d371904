"""A layer that is recomputed keeps only its inputs, and runs forward again in the backward pass."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from netfold.mapper.graph import Graph, Operator, Times


def savings_by_layer(graph: Graph) -> dict[str, float]:
    """Returns the bytes that recomputing each layer saves, for those where it saves any."""
    savings: dict[str, float] = {}
    for operator, kept_bytes in zip(graph.operators, _kept_bytes(graph), strict=True):
        if operator.layer:
            saved = operator.saved_bytes - kept_bytes
            savings[operator.layer] = savings.get(operator.layer, 0) + saved
    return {layer: saved for layer, saved in savings.items() if saved > 0}


def evenly_spread(layers: Iterable[str], share: float) -> set[str]:
    return {
        layer for n, layer in enumerate(layers) if math.ceil((n + 1) * share) > math.ceil(n * share)
    }


def recomputing(graph: Graph, layers: Collection[str]) -> Graph:
    """Returns the graph with the costs that it has if these layers are recomputed."""
    if not layers:
        return graph
    operators = (
        _recomputed(operator, kept_bytes) if operator.layer in layers else operator
        for operator, kept_bytes in zip(graph.operators, _kept_bytes(graph), strict=True)
    )
    return replace(graph, operators=tuple(operators))


def _kept_bytes(graph: Graph) -> list[float]:
    """Returns the bytes that each operator is the first to take from outside its layer."""
    kept = [0.0] * len(graph.operators)
    for producer, consumers in zip(graph.operators, graph.consumers, strict=True):
        layers = ((index, graph.operators[index].layer) for index in consumers)
        outside = (index for index, layer in layers if layer and layer != producer.layer)
        if (first := next(outside, None)) is not None:
            kept[first] += producer.output_bytes
    return kept


def _recomputed(operator: Operator, kept_bytes: float) -> Operator:
    def again(times: Times | None) -> Times | None:
        return times and Times(times.forward_s, times.backward_s + times.forward_s)

    return replace(
        operator,
        accelerator=again(operator.accelerator),
        cpu=again(operator.cpu),
        saved_bytes=kept_bytes,
        recomputed_bytes=operator.saved_bytes,
    )
