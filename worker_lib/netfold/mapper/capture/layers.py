"""Finds a model's layers: the numbered modules, such as `model.layers.3`, that people cut at."""

from collections import Counter

from torch import fx

from netfold.mapper.capture.program import ExportedModel, owner

_MAX_SHARE = 1 / 8  # A numbered module with more of the operators is a stack of layers.


def layer_of_each_call(program: ExportedModel) -> dict[fx.Node, str | None]:
    """Returns None for an operator outside every numbered module, such as an embedding."""
    paths = {node: _numbered_modules(owner(node)) for node in program.calls}
    sizes = Counter(path for nested in paths.values() for path in nested)

    def layer(nested: list[str]) -> str | None:
        small = (path for path in nested if sizes[path] <= _MAX_SHARE * len(paths))
        return next(small, nested[-1] if nested else None)

    return {node: layer(nested) for node, nested in paths.items()}


def _numbered_modules(node: fx.Node) -> list[str]:
    """Returns the paths of those that the node is in, outermost first."""
    modules = list(node.meta.get("nn_module_stack", {}).values())
    parts = modules[-1][0].split(".") if modules else []
    return [".".join(parts[: index + 1]) for index, part in enumerate(parts) if part.isdecimal()]
