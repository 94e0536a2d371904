"""Why there is no plan."""

from collections.abc import Iterable

import numpy as np

from netfold.errors import InputError
from netfold.mapper.graph import Graph
from netfold.units import format_size


def require_a_device_for_each(graph: Graph, least_times_s: np.ndarray) -> None:
    if len(stranded := np.flatnonzero(np.isinf(least_times_s))):
        operator = graph.operators[stranded[0]]
        kind = "a CPU" if operator.cpu else "an accelerator"
        raise InputError(
            f"{graph.name}: node {operator.id!r} runs only on {kind}, and there is none"
        )


def does_not_fit(graph: Graph, fits: Iterable[tuple[float, float] | None]) -> InputError:
    """Each fit is the bytes that the fullest device would need, and the bytes that it holds."""
    if not (known := [fit for fit in fits if fit and fit[0] > fit[1]]):
        return InputError(
            f"{graph.name}: no such pipeline gives each node a device that can run it; "
            f"add devices, or allow other numbers of stages and replicas"
        )
    needed, held = min(known, key=lambda fit: fit[0] - fit[1])
    return InputError(
        f"{graph.name} does not fit, by {format_size(needed - held)}: in the best split found, a "
        f"device needs {format_size(needed)} and holds {format_size(held)}; add devices or memory, "
        f"or use a smaller micro-batch"
    )
