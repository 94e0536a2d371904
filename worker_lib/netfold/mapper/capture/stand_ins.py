"""Swaps a model's tensors for a moment, to export it in another type or without its weights."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch._subclasses import FakeTensorMode

from netfold.errors import InputError

Make = Callable[[torch.Tensor, torch.dtype], torch.Tensor]

_FLOATS = {name: getattr(torch, name) for name in ("float32", "bfloat16", "float16", "float64")}
_SHORT_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "half": "float16"}


def parse_dtype(name: str | torch.dtype) -> torch.dtype:
    word = str(name).strip().lower().removeprefix("torch.")
    if not (dtype := _FLOATS.get(_SHORT_NAMES.get(word, word))):
        raise InputError(f"{name!r} is not a type to train in; choose from {', '.join(_FLOATS)}")
    found: torch.dtype = dtype
    return found


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def main_dtype(weights: Iterable[torch.Tensor]) -> torch.dtype:
    """Returns the floating type of most of the elements."""
    sizes = Counter({torch.float32: 0})
    for weight in weights:
        sizes[weight.dtype] += weight.numel() * (weight.dtype in _FLOATS.values())
    return sizes.most_common(1)[0][0]


def without_data(device: torch.device | str) -> Make:
    """Returns a maker of fake tensors, for which torch exports what it would for real ones."""
    mode = FakeTensorMode(allow_non_fake_inputs=True)

    def make(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if str(device) == "meta":
            return torch.empty_like(tensor, dtype=dtype, device=device)
        with mode:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype, device=device)

    return make


def with_data(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return tensor.detach().to(dtype)


def cast(tensor: torch.Tensor, dtype: torch.dtype | None) -> torch.dtype:
    return dtype if dtype and tensor.is_floating_point() else tensor.dtype


@contextmanager
def standing_in(model: torch.nn.Module, make: Make, dtype: torch.dtype | None) -> Iterator[None]:
    """Within the block, the model has tensors from `make`, and in `dtype` if that is given.

    Running statistics and buffers that are not saved, such as rotary frequencies, keep their type,
    since half precision is too coarse for them. Tied tensors stay tied.
    """

    @cache
    def stand_in(tensor: torch.Tensor, new_dtype: torch.dtype) -> torch.Tensor:
        made = make(tensor, new_dtype)
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return torch.nn.Parameter(made, tensor.requires_grad) if is_parameter else made

    originals = []
    try:
        for module in model.modules():
            keeps_types = getattr(module, "track_running_stats", False)
            for table in (module._parameters, module._buffers, vars(module)):
                for name, tensor in list(table.items()):
                    is_attribute = table is vars(module)
                    if isinstance(tensor, torch.Tensor) and (tensor.is_meta or not is_attribute):
                        stays = keeps_types or name in module._non_persistent_buffers_set
                        originals.append((table, name, tensor))
                        table[name] = stand_in(tensor, cast(tensor, None if stays else dtype))  # type: ignore[assignment]
        yield
    finally:
        for table, name, tensor in originals:
            table[name] = tensor  # type: ignore[assignment]
