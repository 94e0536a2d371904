"""Finds a model and inputs for it, from `module:function` or from a Hugging Face name."""

import importlib
import inspect
import runpy
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from netfold.errors import InputError, NetfoldError
from netfold.files import suggestion
from netfold.mapper.capture.stand_ins import cast, parse_dtype

Example = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]

_TEXT_BATCH, _TEXT_LENGTH, _IMAGE_SIDE = 1, 128, 224


def load_model(
    name: str,
    batch: int | None = None,
    length: int | None = None,
    with_weights: bool = True,
    dtype: torch.dtype | str | None = None,
) -> Example:
    """Returns a model and the inputs of one micro-batch.

    `name` is `module:function`, `file.py:function`, or a Hugging Face name or folder. `batch`,
    `length`, in tokens or pixels a side, and `dtype` apply to Hugging Face models only. By default
    such a model has the type in its config. Without weights, the model and its inputs are on the
    meta device. A name that gives no model raises `InputError`.
    """
    if ":" not in name:
        return _from_hugging_face(name, batch or _TEXT_BATCH, length, with_weights, dtype)
    if batch or length:
        raise InputError(f"{name} makes its own inputs, so batch and length do not apply")
    with nullcontext() if with_weights else torch.device("meta"):
        return _from_function(name)


def _from_function(name: str) -> Example:
    where, _, function = name.rpartition(":")
    is_file = where.endswith(".py")
    sys.path.append(str(Path(where).parent.resolve() if is_file else Path.cwd()))
    try:
        names = runpy.run_path(where) if is_file else vars(importlib.import_module(where))
        if not callable(names.get(function)):
            functions = (key for key, value in names.items() if callable(value))
            raise InputError(
                f"{where} has no function {function!r}; {suggestion(function, functions)}"
            )
        result = names[function]()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed: {type(error).__name__}: {error}") from error
    match result:
        case (torch.nn.Module() as model, torch.Tensor() as tensor):
            return model, (tensor,)
        case (torch.nn.Module() as model, [*inputs]) if all(map(torch.is_tensor, inputs)):
            return model, tuple(inputs)
    raise InputError(f"{name} must return a module and its input tensors: `return model, (x,)`")


def _from_hugging_face(
    name: str, batch: int, length: int | None, with_weights: bool, dtype: torch.dtype | str | None
) -> Example:
    if name.endswith(".py"):
        raise InputError(f"{name}: name the function that makes the model, as in {name}:build")
    try:
        import transformers
    except ImportError:
        raise NetfoldError("Hugging Face models need: pip install 'netfold[models]'") from None
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        architecture = (config.architectures or ["AutoModel"])[0]
        kind: Any = getattr(transformers, architecture, transformers.AutoModel)
        chosen = parse_dtype(dtype or config.dtype or torch.float32)
        if with_weights:
            model = kind.from_pretrained(name, dtype=chosen)
        else:
            with torch.device("meta"):
                model = (getattr(kind, "from_config", None) or kind._from_config)(
                    config, dtype=chosen
                )
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name}: not module:function, and Hugging Face says: {cause}") from error
    inputs = _inputs_for(model, name, batch, length)
    return model.train(), tuple(t.to(model.device, cast(t, chosen)) for t in inputs)


def _inputs_for(model: Any, name: str, batch: int, length: int | None) -> list[torch.Tensor]:
    config, random = model.config, torch.Generator().manual_seed(0)
    arguments = list(inspect.signature(model.forward).parameters)
    has_decoder = getattr(config, "is_encoder_decoder", False)
    takes_both = arguments[1:3] == ["attention_mask", "decoder_input_ids"]
    if model.main_input_name == "input_ids" and (takes_both or not has_decoder):
        maximum = getattr(config, "max_position_embeddings", sys.maxsize)
        if length and length > maximum:
            raise InputError(f"{name} takes {maximum} tokens at most, not {length}")
        shape = (batch, length or min(_TEXT_LENGTH, maximum))
        tokens = torch.randint(config.get_text_config().vocab_size, shape, generator=random)
        return [tokens, torch.ones_like(tokens), tokens.flip(1)] if has_decoder else [tokens]
    if model.main_input_name == "pixel_values" and not has_decoder:
        side = length or getattr(config, "image_size", _IMAGE_SIDE)
        return [
            torch.randn(batch, getattr(config, "num_channels", 3), side, side, generator=random)
        ]
    raise InputError(
        f"{name} takes more than tokens or pixels; write a function that returns the model and "
        f"its inputs, and give it as module:function"
    )
