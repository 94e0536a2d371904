"""Makes a rank's own tensors of a model that is on the meta device, one layer at a time."""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

import torch

Initializer = Callable[[torch.nn.Module], object]

_LAYER = re.compile(r"(?:^|.*?\.)\d+(?=\.)")


def named_tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Returns every parameter and buffer, and a tied one under each of its names."""
    parameters = model.named_parameters(remove_duplicate=False)
    return dict([*parameters, *model.named_buffers(remove_duplicate=False)])


def is_unset(tensor: torch.Tensor) -> bool:
    """Returns whether a tensor from `materialize` has an element that nothing has written."""
    if tensor.is_floating_point():
        return bool(tensor.isnan().any())
    return tensor.dtype != torch.bool and bool((tensor == _filler(tensor)).any())


def materialize(
    model: torch.nn.Module, wanted: Collection[str], initialize: Initializer | None, seed: int
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields the wanted tensors with their first values, and leaves the model as it was.

    Each module is initialized after its children, as by `Module.apply`, with random numbers that
    depend on its name and the seed alone.
    """
    tensors, aliases = named_tensors(model), defaultdict(list)
    for name, tensor in tensors.items():
        aliases[tensor].append(name)
    on_meta = [name for name in wanted if tensors[name].is_meta]
    yield from ((name, tensors[name]) for name in wanted if not tensors[name].is_meta)
    by_layer, involved = defaultdict(list), set[str]()
    for name in on_meta:
        layer = _LAYER.match(name) if len(aliases[tensors[name]]) == 1 else None
        by_layer[layer[0] if layer else ""].append(name)
        for parts in (alias.split(".") for alias in aliases[tensors[name]]):
            involved.update(".".join(parts[:length]) for length in range(len(parts)))

    def put(name: str, value: torch.Tensor) -> None:
        for path, _, attribute in (alias.rpartition(".") for alias in aliases[tensors[name]]):
            setattr(model.get_submodule(path), attribute, value)

    def visit(path: str, inherited: Initializer) -> Iterator[tuple[str, torch.Tensor]]:
        module = model.get_submodule(path)
        # A Hugging Face model knows how to initialize each of the modules in it.
        initializer: Initializer = initialize or getattr(module, "_init_weights", inherited)
        try:
            for name in by_layer[path]:
                put(name, _unset_like(tensors[name]))
            for child, _ in module.named_children():
                if (inner := f"{path}.{child}".lstrip(".")) in involved:
                    yield from visit(inner, initializer)
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                torch.default_generator.manual_seed(seed + zlib.crc32(path.encode()))
                initializer(module)
            for name in by_layer[path]:
                where, _, attribute = name.rpartition(".")
                yield name, getattr(model.get_submodule(where), attribute)
        finally:
            for name in by_layer[path]:
                put(name, tensors[name])

    if on_meta:
        yield from visit("", _reset)


def _reset(module: torch.nn.Module) -> None:
    if reset := getattr(module, "reset_parameters", getattr(module, "_reset_parameters", None)):
        reset()


def _filler(tensor: torch.Tensor) -> float:
    if tensor.is_floating_point() or tensor.is_complex():
        return float("nan")
    return 0 if tensor.dtype == torch.bool else torch.iinfo(tensor.dtype).max


def _unset_like(tensor: torch.Tensor) -> torch.Tensor:
    made = torch.full_like(tensor, _filler(tensor), device="cpu")
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(made, tensor.requires_grad) if is_parameter else made
