"""A model as a graph of operators, with what each costs for one micro-batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import networkx as nx
from pydantic import Field

from netfold.errors import InputError
from netfold.files import Document, FileModel
from netfold.topology import Device, DeviceKind

MAX_OPERATORS = 50_000
MAX_EDGES = 500_000
MAX_SIZES = 8  # of a micro-batch, in one graph

NodeId = int | str
Amount = Annotated[float, Field(ge=0, le=1e18)]  # of time or of bytes, in a file
MakeError = Callable[[int | None, str], InputError]  # from a node's index and a cause
TensorShape = tuple[Annotated[int, Field(ge=0, lt=2**63)], ...]


@dataclass(frozen=True, slots=True)
class Times:
    """The durations of a forward and a backward pass over one micro-batch."""

    forward_s: float = 0.0
    backward_s: float = 0.0

    @property
    def total_s(self) -> float:
        return self.forward_s + self.backward_s


@dataclass(frozen=True, slots=True)
class Operator:
    """One node of a model's graph, with its times and sizes for one micro-batch."""

    id: NodeId
    inputs: tuple[NodeId, ...] = ()
    kind: str = ""
    accelerator: Times | None = Times()  # None if it cannot run there
    cpu: Times | None = Times()
    shape: tuple[int, ...] = ()
    output_bytes: float = 0.0
    gradient_bytes: float = 0.0  # that come back for its output
    parameter_bytes: float = 0.0  # trained, and read by no other operator
    tied: tuple[str, ...] = ()  # trained, and read by others too
    saved_bytes: float = 0.0  # held from a micro-batch's forward pass to its backward pass
    fixed_bytes: float = 0.0  # any other memory
    colocate: str | None = None  # operators with the same label share a device
    # Only dnn-partitioning graphs have these two.
    is_backward: bool = False
    transfer_s: float = 0.0  # to move its output into or out of an accelerator
    layer: str | None = None  # the module that people would cut at, or recompute as a whole
    flops: float = 0.0  # of its forward pass
    recomputed_bytes: float = 0.0  # what it would save, if a plan did not recompute it

    def times(self, kind: DeviceKind) -> Times | None:
        return self.cpu if kind == "cpu" else self.accelerator


class ModelInput(FileModel):
    """The shape and type of one input of the model, for one micro-batch."""

    shape: TensorShape
    dtype: str


@dataclass(frozen=True)
class Graph:
    """A model as the mapper sees it: operators with their costs, in topological order.

    `load_graph` and `profile_model` make one. The constructor checks nothing.
    """

    name: str
    operators: tuple[Operator, ...]
    tied_bytes: dict[str, float] = field(default_factory=dict)
    micro_batch_size: int = 1
    timing: str = "as given in the file"
    fingerprint: str | None = None  # of the exported program, if it came from one
    model_inputs: tuple[ModelInput, ...] = ()
    own_devices: tuple[Device, ...] = ()  # of a file that brings its own cost model
    dtype: str | None = None  # of most of its weights
    notes: tuple[str, ...] = ()  # on where its figures may be wrong
    larger: tuple["Graph", ...] = ()  # the same model, profiled with larger micro-batches

    @cached_property
    def producers(self) -> list[list[int]]:
        """Lists, for each operator, the indices of the operators that it reads."""
        index = {operator.id: i for i, operator in enumerate(self.operators)}
        return [sorted({index[name] for name in op.inputs}) for op in self.operators]

    @cached_property
    def consumers(self) -> list[list[int]]:
        consumers: list[list[int]] = [[] for _ in self.operators]
        for consumer, producers in enumerate(self.producers):
            for producer in producers:
                consumers[producer].append(consumer)
        return consumers

    def parameter_bytes(self, operators: Sequence[Operator]) -> float:
        """Returns the size of these operators' weights, counting each tied weight once."""
        tied = {name for operator in operators for name in operator.tied}
        own = sum(operator.parameter_bytes for operator in operators)
        return own + sum(self.tied_bytes[name] for name in sorted(tied))

    def bound_together(self, with_ties: bool = True) -> list[list[int]]:
        """Groups the operators into sets that must share a device.

        Operators with one `colocate` label always do; readers of a tied weight do if `with_ties`.
        """
        sets = nx.utils.UnionFind(range(len(self.operators)))
        first: dict[tuple[str, str], int] = {}
        for index, operator in enumerate(self.operators):
            labels = [("tie", name) for name in operator.tied if with_ties]
            if operator.colocate is not None:
                labels.append(("label", operator.colocate))
            sets.union(index, *(first.setdefault(label, index) for label in labels))
        return sorted(map(sorted, sets.to_sets()))


def node_errors(document: Document, *within: str | int) -> MakeError:
    """Returns a function that makes an error pointing at an entry of the file's `nodes`."""
    return lambda index, cause: document.error(
        (*within, "nodes") if index is None else (*within, "nodes", index), cause
    )


def in_dependency_order(
    operators: Sequence[Operator], make_error: MakeError
) -> tuple[Operator, ...]:
    """Sorts the operators topologically.

    For a cycle, a repeated or unknown id, or a graph over the limits, it raises the error that
    `make_error` builds from the operator's index and the cause.
    """
    if not 1 <= len(operators) <= MAX_OPERATORS:
        raise make_error(None, f"a graph has 1 to {MAX_OPERATORS:,} nodes, not {len(operators):,}")
    if sum(len(operator.inputs) for operator in operators) > MAX_EDGES:
        raise make_error(None, f"more than the limit of {MAX_EDGES:,} edges")
    index: dict[NodeId, int] = {}
    by_text: dict[str, int] = {}
    for i, operator in enumerate(operators):
        # As a key in JSON, the id 1 would be the id "1".
        if index.setdefault(operator.id, i) != i or by_text.setdefault(str(operator.id), i) != i:
            raise make_error(i, f"the id {operator.id!r} is used twice")
    edges: nx.DiGraph[int] = nx.empty_graph(len(operators), nx.DiGraph)
    for i, operator in enumerate(operators):
        for name in operator.inputs:
            if name not in index:
                raise make_error(i, f"{operator.id!r} reads the unknown node {name!r}")
            edges.add_edge(index[name], i)
    try:
        return tuple(operators[i] for i in nx.lexicographical_topological_sort(edges))
    except nx.NetworkXUnfeasible:
        component = max(nx.strongly_connected_components(edges), key=len)
        cycle = [
            edge[0] for edge in nx.find_cycle(edges, min(component) if len(component) > 1 else None)
        ]
        names = [repr(operators[i].id) for i in (*cycle, cycle[0])]
        shown = names if len(names) <= 12 else [*names[:6], "...", *names[-6:]]
        raise make_error(cycle[0], f"the graph has a cycle: {' -> '.join(shown)}") from None
