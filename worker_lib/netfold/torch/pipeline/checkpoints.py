"""Saves and loads a pipeline through `torch.distributed.checkpoint`, under the model's own keys.

A checkpoint has `model`, which is the plain model's state dict, and `optimizer`, in the form that
torch calls flattened: `state.NAME.KEY` and `param_groups.NAME.KEY` for each parameter. Neither
depends on the plan. It is written beside its folder and renamed, so a crash leaves the last one.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint import filesystem, state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata

from netfold.errors import InputError, NetfoldError

VERSION = 1
_METADATA = ".metadata"  # torch writes it last


class Checkpointer:
    """Every rank calls each method together, with a folder that they all can reach."""

    def __init__(
        self, module: torch.nn.Module, shapes: Mapping[str, torch.Size], world: dist.ProcessGroup
    ) -> None:
        """`module` has this rank's tensors, and `shapes` has every key of the whole model."""
        self._module, self._shapes, self._world = module, shapes, world

    def save(self, folder: Path, optimizer: torch.optim.Optimizer | None, extra: object) -> None:
        draft = _beside(folder, "partial")
        state = {
            "model": self._module.state_dict(),
            "netfold": {"version": VERSION, "extra": (extra,)},
        }
        if optimizer:
            state["optimizer"] = {
                f"{kind}.{name}.{key}": value
                for name, parameter, group in self._optimized(optimizer)
                for kind, values in (
                    ("state", optimizer.state.get(parameter, {})),
                    ("param_groups", group),
                )
                for key, value in values.items()
                if key not in ("params", "param_names")
            }
        self._on_first_rank(lambda: _prepare(folder, draft))
        try:
            state_dict_saver.save(state, checkpoint_id=draft, process_group=self._world)
        except CheckpointException as error:
            raise NetfoldError(f"{draft}: cannot write it: {_first_cause(error)}") from error
        self._on_first_rank(lambda: _replace(folder, draft))

    def load(self, folder: Path, optimizer: torch.optim.Optimizer | None) -> Any:
        # A crash between the two renames of a save leaves the last checkpoint under this name.
        if not folder.exists() and _beside(folder, "replaced").exists():
            folder = _beside(folder, "replaced")
        stored = _read_metadata(folder).state_dict_metadata
        _require_same_model(folder, stored, self._shapes)
        own = {key: None for key in ("version", "extra") if f"netfold.{key}" in stored}
        self._read(folder, {"netfold": own})
        if (own.get("version") or 0) > VERSION:
            raise InputError(f"{folder}: it is from a newer netfold; upgrade netfold")
        flat = self._room_for(optimizer, folder, stored) if optimizer else {}
        self._read(folder, {"model": self._module.state_dict(), "optimizer": flat})
        if optimizer:
            self._restore(optimizer, flat)
        return (own.get("extra") or [None])[0]

    def _read(self, folder: Path, state: dict[str, Any]) -> None:
        try:
            state_dict_loader.load(state, checkpoint_id=folder, process_group=self._world)
        except CheckpointException as error:
            raise InputError(f"{folder}: it is damaged: {_first_cause(error)}") from error

    def _optimized(
        self, optimizer: torch.optim.Optimizer
    ) -> Iterator[tuple[str, torch.Tensor, dict[str, Any]]]:
        names: dict[torch.Tensor, str] = {p: name for name, p in self._module.named_parameters()}
        for group in optimizer.param_groups:
            yield from ((names[p], p, group) for p in group["params"] if p in names)

    def _room_for(
        self, optimizer: torch.optim.Optimizer, folder: Path, stored: Mapping[str, object]
    ) -> dict[str, Any]:
        """A new optimizer has no state yet, so the checkpoint says what there is to load."""
        keys: dict[str, list[str]] = {}
        for key in stored:
            prefix, _, last = key.rpartition(".")
            keys.setdefault(prefix, []).append(last)
        flat: dict[str, Any] = {}
        misfit = ""
        for name, parameter, _ in self._optimized(optimizer):
            if lacking := optimizer.defaults.keys() - keys.get(
                f"optimizer.param_groups.{name}", ()
            ):
                misfit = f"it is not of this kind of optimizer, since {name} has no {min(lacking)}"
            for prefix in (f"state.{name}", f"param_groups.{name}"):
                for key in keys.get(f"optimizer.{prefix}", ()):
                    flat[f"{prefix}.{key}"] = _room(stored[f"optimizer.{prefix}.{key}"], parameter)
        if misfit := first_of_any_rank(misfit, self._world):
            raise InputError(f"{folder}: {misfit}")
        return flat

    def _restore(self, optimizer: torch.optim.Optimizer, flat: Mapping[str, Any]) -> None:
        loaded: dict[str, dict[str, Any]] = {}
        for key, value in flat.items():
            prefix, _, last = key.rpartition(".")
            loaded.setdefault(prefix, {})[last] = value
        names: dict[torch.Tensor, str] = {p: name for name, p in self._module.named_parameters()}
        state: dict[str, Any] = optimizer.state_dict() | {"state": {}}
        for group, numbered in zip(optimizer.param_groups, state["param_groups"], strict=True):
            for parameter, number in zip(group["params"], numbered["params"], strict=True):
                numbered |= loaded.get(f"param_groups.{names.get(parameter)}", {})
                if own := loaded.get(f"state.{names.get(parameter)}"):
                    state["state"][number] = own
        optimizer.load_state_dict(state)

    def _on_first_rank(self, action: Callable[[], None]) -> None:
        failure = ""
        try:
            if self._world.rank() == 0:
                action()
        except (OSError, InputError) as error:
            failure = str(error)
        if failure := first_of_any_rank(failure, self._world):
            raise InputError(failure)


def first_of_any_rank(text: str, world: dist.ProcessGroup) -> str:
    """Returns the first text that is not empty, so that every rank can raise the same error."""
    texts = [""] * world.size()
    dist.all_gather_object(texts, text, world)
    return next(filter(None, texts), "")


def _beside(folder: Path, suffix: str) -> Path:
    return folder.with_name(f"{folder.name}.{suffix}")


def _prepare(folder: Path, draft: Path) -> None:
    if folder.exists() and not (folder / _METADATA).exists() and any(folder.iterdir()):
        raise InputError(f"{folder}: it holds other files than a checkpoint's; give a new folder")
    for file in (*draft.glob("*.distcp"), *draft.glob(f"{_METADATA}*")):
        file.unlink()


def _replace(folder: Path, draft: Path) -> None:
    previous = _beside(folder, "replaced")
    if folder.exists():
        shutil.rmtree(previous, ignore_errors=True)
        folder.rename(previous)
    draft.rename(folder)
    for file in previous.glob("*"):  # What the user has put beside the last checkpoint stays.
        if file.suffix != ".distcp" and file.name != _METADATA:
            file.rename(folder / file.name)
    shutil.rmtree(previous, ignore_errors=True)


def _read_metadata(folder: Path) -> Metadata:
    if not (folder / _METADATA).exists():
        is_cut = any(folder.glob("*.distcp")) or _beside(folder, "partial").exists()
        cause = "its save was cut short" if is_cut else "there is no checkpoint here"
        raise InputError(f"{folder}: {cause}")
    try:
        metadata = filesystem.FileSystemReader(folder).read_metadata()
    except Exception as error:
        raise InputError(f"{folder / _METADATA}: it is damaged: {error!r}") from error
    ends: dict[str, int] = {}
    for item in metadata.storage_data.values():
        ends[item.relative_path] = max(ends.get(item.relative_path, 0), item.offset + item.length)
    for name, end in sorted(ends.items()):
        if (size := (folder / name).stat().st_size if (folder / name).exists() else 0) < end:
            raise InputError(f"{folder / name}: it is cut short, at {size:,} of {end:,} bytes")
    return metadata


def _require_same_model(
    folder: Path, stored: Mapping[str, object], shapes: Mapping[str, torch.Size]
) -> None:
    theirs = {
        key.removeprefix("model."): getattr(item, "size", None)
        for key, item in stored.items()
        if key.startswith("model.")
    }
    for key in {**shapes, **theirs}:
        if key not in shapes or key not in theirs:
            cause = f"{'it lacks' if key in shapes else 'this model has no'} {key}"
        elif theirs[key] != shapes[key]:
            cause = f"its {key} has the shape {list(theirs[key] or ())}, not {[*shapes[key]]}"
        else:
            continue
        raise InputError(f"{folder}: it is a checkpoint of another model: {cause}")


def _room(stored: object, parameter: torch.Tensor) -> torch.Tensor | None:
    if not isinstance(stored, TensorStorageMetadata):
        return None
    if stored.size == parameter.shape:  # Such state is sharded as its parameter is.
        return torch.zeros_like(parameter, dtype=stored.properties.dtype)
    return torch.zeros(stored.size, dtype=stored.properties.dtype)


def _first_cause(error: CheckpointException) -> str:
    rank, (cause, _) = min(error.failures.items())
    return f"on rank {rank}, {cause}"
