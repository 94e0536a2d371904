"""Exports a model as the program that a plan or a placement was made for."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from netfold.errors import InputError
from netfold.mapper.capture.program import ExportedModel
from netfold.mapper.capture.stand_ins import main_dtype, parse_dtype, standing_in, without_data
from netfold.mapper.graph import ModelInput


@dataclass(frozen=True)
class ExportRecipe:
    """Exports a model as it is, or else with stand-ins for its tensors on `device`."""

    inputs: Sequence[ModelInput]
    device: str | None = None
    dtype: torch.dtype | None = None

    def export(self, model: torch.nn.Module) -> ExportedModel:
        if not self.device:
            return ExportedModel(model, example_inputs(model, self.inputs))
        make = without_data(self.device)
        with standing_in(model, make, self.dtype):
            shapes = example_inputs(model, self.inputs, "meta")
            return ExportedModel(model, [make(tensor, tensor.dtype) for tensor in shapes])


def example_inputs(
    model: torch.nn.Module, specs: Sequence[ModelInput], device: str | None = None
) -> list[torch.Tensor]:
    where = device or next(model.parameters(), torch.empty(0)).device
    inputs = []
    for spec in specs:
        if not isinstance(dtype := getattr(torch, spec.dtype, None), torch.dtype):
            raise InputError(f"an input has the unknown type {spec.dtype!r}")
        inputs.append(torch.zeros(spec.shape, dtype=dtype, device=where))
    return inputs


def recipes_for(
    model: torch.nn.Module, inputs: Sequence[ModelInput], dtype: str | None
) -> list[ExportRecipe]:
    """Lists the ways in which `netfold profile` may have exported the model, likeliest first."""
    own = main_dtype(model.parameters())
    is_meta = any(parameter.is_meta for parameter in model.parameters())
    wanted = parse_dtype(dtype) if dtype else own
    recipes = [ExportRecipe(inputs, "cpu" if is_meta else None)] if wanted == own else []
    if dtype and (wanted != own or own != torch.float32):
        recipes.append(ExportRecipe(inputs, "cpu", wanted))
    if not dtype:  # The first release estimated on the meta device, and loaded all as float32.
        recipes.append(ExportRecipe(inputs, "meta"))
        if own != torch.float32:
            recipes += [ExportRecipe(inputs, device, torch.float32) for device in ("cpu", "meta")]
    return recipes


def matching_program(
    model: torch.nn.Module, recipes: Sequence[ExportRecipe], fingerprint: str | None, what: str
) -> tuple[ExportedModel, ExportRecipe]:
    """Exports the model, and raises `InputError` unless it is the one that `what` was made for."""
    if fingerprint is None:
        raise InputError(f"{what} cannot be run: its graph is not from `netfold profile`")
    cause = ""
    for recipe in recipes:
        try:
            if (program := recipe.export(model)).fingerprint() == fingerprint:
                return program, recipe
        except InputError as error:
            cause = cause or f" ({error})"
    raise InputError(
        f"{what} is for another model: this {type(model).__name__} differs from it in its "
        f"operators, its shapes or its training mode; profile it again{cause}"
    )
