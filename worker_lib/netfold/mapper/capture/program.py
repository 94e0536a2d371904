"""A module as torch.export sees it, in the operators that a graph names."""

import contextlib
import hashlib
import io
import operator
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from netfold.errors import InputError
from netfold.mapper.capture.attention import scaled_dot_product_attention

_CHECKS = ("aten._assert_tensor_metadata.default",)  # it would pin each tensor to one device


class ExportedModel:
    """A model's `torch.export` graph, which shares the model's parameters.

    No operator changes a tensor in place, except for the updates of buffers at the end, so any
    topological order gives the same result. The constructor raises `InputError` for a model that
    cannot be exported, has data-dependent shapes or changes an input.
    """

    def __init__(self, model: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> None:
        exported = _export(model, tuple(inputs))
        self.module: fx.GraphModule = exported.module(check_guards=False)
        self.output_structure = exported.call_spec.out_spec
        graph = self.module.graph
        for node in list(graph.nodes):
            if str(node.target) in _CHECKS:
                graph.erase_node(node)
            elif node.target is torch.ops.aten.view.default:
                # A tensor may arrive from another device with other strides than it left with.
                node.target = torch.ops.aten.reshape.default
            elif node.target is torch.ops.aten.copy.default:
                node.target = copy
            elif node.target is torch.ops.aten.scaled_dot_product_attention.default:
                node.target = scaled_dot_product_attention
        graph.eliminate_dead_code()
        self.inputs: list[fx.Node] = graph.find_nodes(op="placeholder")
        self.outputs: list[Any] = pytree.tree_leaves(graph.output_node().args)
        self.calls: list[fx.Node] = [node for node in graph.nodes if node.op == "call_function"]
        self.operators = [node for node in self.calls if owner(node) is node]
        for node in self.calls:
            _require_fixed_shape(node, type(model).__name__)
            if node.target is torch.ops.aten.copy_.default and node.args[0] in self.inputs:
                name = type(model).__name__
                raise InputError(f"{name} changes an input in place; have it clone the input first")

    def state(self, node: fx.Node) -> Any:
        """Returns the parameter, buffer or constant that a `get_attr` node names."""
        return operator.attrgetter(str(node.target))(self.module)

    def example(self, node: fx.Node) -> Any:
        """Returns a value with the shape and type of the node's. Its data is meaningless."""
        return self.state(node) if node.op == "get_attr" else node.meta.get("val")

    def fingerprint(self) -> str:
        """Returns a hash of the operators, their edges and their shapes, but not of the weights."""
        lines = [
            f"{node.name} {kind_of(node)} {[n.name for n in node.all_input_nodes]} "
            f"{[(tuple(t.shape), t.dtype) for t in tensors_in(self.example(node))]}"
            for node in (*self.inputs, *self.calls)
        ]
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]

    def updated_buffers(self) -> set[fx.Node]:
        return {node.all_input_nodes[0] for node in self.calls if kind_of(node) == "copy_"}

    def require_updates_beside_reads(self, where: Mapping[Any, object], what: str) -> None:
        """Raises `InputError` if a buffer is updated in one place and read in another.

        `where` gives each operator's stage or device. The reader's copy would go stale.
        """
        for buffer in sorted(self.updated_buffers(), key=str):
            users = [user.name for user in buffer.users if user.op == "call_function"]
            if len({where[name] for name in users}) > 1:
                raise InputError(
                    f"{what} separates {' and '.join(users)}, which read and update "
                    f"{buffer.target}; keep them together"
                )

    def differentiable(self) -> set[fx.Node]:
        """Returns the nodes through which a gradient flows to some trained parameter."""
        found = set()
        for node in self.module.graph.nodes:
            if node.op == "get_attr":
                if getattr(self.state(node), "requires_grad", False):
                    found.add(node)
            elif found.intersection(node.all_input_nodes) and kind_of(node) not in (
                "detach",
                "copy_",
            ):
                tensors = tensors_in(self.example(node))
                if any(tensor.is_floating_point() or tensor.is_complex() for tensor in tensors):
                    found.add(node)
        return found


def copy(old: torch.Tensor, new: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    """Export turns a write into part of a tensor into `aten.copy`, which has no derivative."""
    return old.clone().copy_(new, non_blocking)


def owner(node: fx.Node) -> fx.Node:
    """Returns the operator that a node belongs to: a `getitem` is part of the one that it reads."""
    return owner(node.all_input_nodes[0]) if node.target is operator.getitem else node


def kind_of(node: fx.Node) -> str:
    return getattr(node.target, "__name__", node.op).partition(".")[0]


def tensors_in(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def bytes_in(value: object) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(value))


def arguments_on(device: torch.device | str, arguments: Any) -> Any:
    """Replaces the device that export recorded in the arguments of tensor constructors."""
    return fx.node.map_aggregate(
        arguments, lambda value: torch.device(device) if isinstance(value, torch.device) else value
    )


def _export(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> Any:
    try:
        with (
            _without_cache(model),
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stderr(io.StringIO()),  # on failure torch prints the graph so far
        ):
            return torch.export.export(model, inputs).run_decompositions({})
    except Exception as error:
        raise InputError(_explain(error, type(model).__name__)) from error


@contextlib.contextmanager
def _without_cache(model: torch.nn.Module) -> Iterator[None]:
    """A Hugging Face model would return its attention cache, which is no tensor."""
    with contextlib.ExitStack() as stack:
        for module in model.modules():  # An encoder and a decoder each have a copy of the config.
            config: Any = getattr(module, "config", None)
            if getattr(config, "use_cache", False):
                config.use_cache = False
                stack.callback(setattr, config, "use_cache", True)
        yield


def _explain(error: Exception, name: str) -> str:
    torch_folder = str(Path(torch.__file__).parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((torch_folder, __file__, "<"))
        and not frame.filename.endswith("contextlib.py")
    ]
    place = f" at {frames[-1].filename}:{frames[-1].lineno}, `{frames[-1].line}`" if frames else ""
    if "data-dependent" in str(error).lower():
        cause = "it branches on the value of a tensor"
        advice = "compute both sides and choose with torch.where, or use torch.cond"
    else:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        advice = "check that it runs on these inputs, and that forward uses only torch operators"
    return f"{name} cannot be exported{place}: {cause}; {advice}"


def _require_fixed_shape(node: fx.Node, name: str) -> None:
    symbolic = (torch.SymInt, torch.SymFloat, torch.SymBool)
    for value in pytree.tree_leaves(node.meta.get("val")):
        if any(isinstance(size, symbolic) for size in (value, *getattr(value, "shape", ()))):
            source = " ".join(node.meta.get("stack_trace", "").strip().split("\n")[-2:]).split()
            raise InputError(
                f"{name} cannot be split: the size or value of {kind_of(node)} depends on data "
                f"({' '.join(source)}); use a mask or padding of fixed size"
            )
