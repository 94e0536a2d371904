"""Cuts a program into chunks, each of which takes from the one before and gives to the next."""

import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import fx

from netfold.errors import InputError
from netfold.mapper.capture.layers import layer_of_each_call
from netfold.mapper.capture.program import ExportedModel, arguments_on, kind_of, owner
from netfold.mapper.graph import NodeId


@dataclass(frozen=True)
class Block:
    """A layer's operators, or those between two layers, as a function that holds no state.

    It takes a function to call in place of `linear`, and a value for each node that it `reads`.
    """

    function: fx.GraphModule
    reads: list[fx.Node]
    writes: list[fx.Node]
    layer: str | None
    own_weights: list[fx.Node]  # trained, and needed by no other block, not even as a view


@dataclass(frozen=True)
class Chunk:
    """The blocks that a stage runs for one micro-batch, with examples of what goes in and out."""

    blocks: list[Block]
    inputs: list[fx.Node]
    outputs: list[fx.Node]
    updates: dict[fx.Node, fx.Node]  # the new value of each buffer that training changes
    input_examples: tuple[torch.Tensor, ...]  # These also say whether each has a gradient.
    output_examples: tuple[torch.Tensor, ...]


class ChunkSplitter:
    """Cuts an exported model into the chunks of a plan.

    The first chunk takes the model's inputs, and the last gives its outputs, flattened. The
    constructor raises `InputError` if the chunks do not hold exactly the model's operators, in an
    order that can run.
    """

    def __init__(self, program: ExportedModel, nodes_by_chunk: Sequence[Sequence[NodeId]]) -> None:
        self.program, self._count = program, len(nodes_by_chunk)
        self._differentiable, self._layers = program.differentiable(), layer_of_each_call(program)
        by_name = {name: chunk for chunk, names in enumerate(nodes_by_chunk) for name in names}
        if mismatched := by_name.keys() ^ {node.name for node in program.operators}:
            first = min(mismatched, key=str)
            raise InputError(f"the plan and the model differ in the node {first!r}")
        program.require_updates_beside_reads(by_name, "the plan")
        self._chunk_of = {node: by_name[owner(node).name] for node in program.calls}
        self._chunk_of |= dict.fromkeys(program.inputs, -1)
        self._chunk_of[program.module.graph.output_node()] = self._count
        for node in program.calls:
            for read in node.all_input_nodes:
                if self._chunk_of.get(read, -1) > self._chunk_of[node]:
                    raise InputError(
                        f"the plan puts {node.name} before {read.name}, which it reads"
                    )

    def readers(self) -> dict[fx.Node, set[int]]:
        """Returns the chunks that read each parameter, buffer and constant."""
        return {
            node: {min(self._chunk_of[user], self._count - 1) for user in node.users}
            for node in self.program.module.graph.find_nodes(op="get_attr", sort=True)
        }

    def chunk(self, index: int, device: torch.device) -> Chunk:
        program = self.program
        inputs = self._crossing(index - 1) if index else program.inputs
        outputs = self._crossing(index) if index < self._count - 1 else program.outputs
        outputs = [node for node in outputs if isinstance(node, fx.Node)]
        own = [node for node in program.calls if self._chunk_of[node] == index]
        updates = (node.all_input_nodes for node in own if kind_of(node) == "copy_")
        runs = self._runs([node for node in own if kind_of(node) != "copy_"])
        return Chunk(
            [self._block(run, device) for run in runs],
            inputs,
            outputs,
            {nodes[0]: nodes[-1] for nodes in updates},
            self._examples(inputs),
            self._examples(outputs),
        )

    def _runs(self, nodes: list[fx.Node]) -> Iterator[list[fx.Node]]:
        """Outside the layers, a block ends with an operator that computes with a weight."""
        run: list[fx.Node] = []
        for node in nodes:
            if run and owner(node) is node:
                last, layer = owner(run[-1]), self._layers[node]
                has_used_weight = self._weights([last]) and not _is_view(last)
                if layer != self._layers[last] or (layer is None and has_used_weight):
                    yield run
                    run = []
            run.append(node)
        yield from [run] if run else []

    def _weights(self, nodes: Sequence[fx.Node]) -> list[fx.Node]:
        reads = dict.fromkeys(read for node in nodes for read in node.all_input_nodes)
        return [read for read in reads if read.op == "get_attr" and read in self._differentiable]

    def _block(self, nodes: list[fx.Node], device: torch.device) -> Block:
        graph, inside = fx.Graph(), set(nodes)
        reads = [*dict.fromkeys(r for n in nodes for r in n.all_input_nodes if r not in inside)]
        writes = [node for node in nodes if not inside.issuperset(node.users)]
        own = [w for w in self._weights(nodes) if len(w.users) == 1 and _stays_within(w, inside)]
        linear = graph.placeholder("linear_function")
        copies = {node: graph.placeholder(node.name) for node in reads}
        for node in nodes:
            copies[node] = copy = graph.node_copy(node, copies.__getitem__)
            copy.kwargs = arguments_on(device, copy.kwargs)
            if kind_of(node) == "linear" and node.args[1] in own:
                copy.target, copy.args = operator.call, (linear, *copy.args)
        graph.output(tuple(copies[node] for node in writes))
        function = fx.GraphModule(torch.nn.Module(), graph)
        return Block(function, reads, writes, self._layers[nodes[0]], own)

    def _crossing(self, boundary: int) -> list[fx.Node]:
        return [
            node
            for node in (*self.program.inputs, *self.program.calls)
            if self._chunk_of[node] <= boundary
            and any(self._chunk_of[u] > boundary for u in node.users)
        ]

    def _examples(self, nodes: Sequence[fx.Node]) -> tuple[torch.Tensor, ...]:
        examples = [(self.program.example(node), node in self._differentiable) for node in nodes]
        return tuple(
            torch.empty(value.shape, dtype=value.dtype, device="meta", requires_grad=has_gradient)
            for value, has_gradient in examples
        )


def chunks_beside_state(
    program: ExportedModel, holders: Mapping[fx.Node, Collection[int]], count: int
) -> list[list[str]]:
    """Puts each operator in the first chunk that has its inputs, and the tensors that it reads.

    That cuts another export of the same model, such as in eval mode, where its weights already are.
    Raises `InputError` if there is no such chunk.
    """
    chunk_of: dict[fx.Node, int] = {}
    chunks: list[list[str]] = [[] for _ in range(count)]
    for node in program.operators:
        reads = [owner(read) for read in node.all_input_nodes]
        allowed = set(range(max((chunk_of.get(read, 0) for read in reads), default=0), count))
        if not (allowed := allowed.intersection(*(holders[r] for r in reads if r in holders))):
            raise InputError(f"in eval mode, {node.name} reads weights that no one stage holds")
        chunk_of[node] = min(allowed)
        chunks[min(allowed)].append(node.name)
    return chunks


def _is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False) or kind_of(node) in ("_unsafe_view", "getitem")


def _stays_within(node: fx.Node, nodes: Collection[fx.Node]) -> bool:
    return all(
        user in nodes and (not _is_view(user) or _stays_within(user, nodes)) for user in node.users
    )
