"""Finds a policy by name, and checks what it decides."""

import importlib
import operator
import os
import runpy
from collections import Counter
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import yaml
from pydantic import create_model, field_validator

from netfold.errors import InputError, NetfoldError
from netfold.files import (
    Document,
    FileModel,
    parse_json_or_yaml,
    read_text,
    suggestion,
    write_file,
    write_json,
)
from netfold_controller.memory.policies.completion_time import Jct
from netfold_controller.memory.policies.deadline import Deadline
from netfold_controller.memory.policies.edf import Edf
from netfold_controller.memory.policies.policy import (
    Decision,
    Demand,
    Policy,
    Snapshot,
    max_borrowers,
    why_cannot_borrow,
)
from netfold_controller.memory.policies.shares import Fair, Fcfs, Static

BUILT_IN: dict[str, type[Policy]] = {
    "static": Static,
    "fcfs": Fcfs,
    "fair": Fair,
    "jct": Jct,
    "edf": Edf,
    "deadline": Deadline,
}
ENTRY_POINTS = "netfold.policies"
SUFFIXES = (".yaml", ".yml", ".json")
_MAX_FILE_BYTES = 2**20


class PolicyError(NetfoldError):
    """A policy raised, hung, or asked for what it cannot have."""


class PolicyChoice(FileModel):
    """A choice is a policy's name and parameters, from the command line or a policy file."""

    version: int = 1
    name: str = "deadline"
    parameters: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)

    @field_validator("parameters", mode="before")
    @classmethod
    def _allow_blank(cls, parameters: object) -> object:
        return {} if parameters is None else parameters

    def __str__(self) -> str:
        """Returns the form that `parse` reads."""
        return ",".join([self.name, *(f"{key}={value}" for key, value in self.parameters.items())])

    @classmethod
    def parse(cls, text: str) -> "PolicyChoice":
        """Reads `fair`, `fair,threshold=0.1`, `module:Name`, `file.py:Name`, or a policy file.

        It runs none of a user's code. Raises InputError if the text or the file is malformed.
        """
        # A parameter's value may end in .json too. Path.is_file would raise for a long value.
        if text.lower().endswith(SUFFIXES) and ("=" not in text or os.path.isfile(text)):  # noqa: PTH113
            return cls._read(Path(text))
        name, *settings = (part.strip() for part in text.split(","))
        parameters = {}
        for setting in settings:
            key, equals, value = (part.strip() for part in setting.partition("="))
            if not equals or key in parameters:
                raise InputError(f"policy {text!r}: give each parameter once, as name=value")
            parameters[key] = value
        return cls(name=name, parameters=parameters)._with_absolute_path(Path())

    @classmethod
    def _read(cls, path: Path) -> "PolicyChoice":
        """Also checks a built-in policy's parameters, while errors can still name their lines."""
        document = parse_json_or_yaml(read_text(path, _MAX_FILE_BYTES), str(path))
        choice = document.parse(cls)._with_absolute_path(path.parent)
        if "name" not in document.data:
            raise document.error([], "the key 'name' is missing")
        if choice.name in BUILT_IN:
            typed: Any = BUILT_IN[choice.name] | None
            document.parse(
                create_model("Typed", name=str, version=(int, 1), parameters=(typed, None))
            )
        return choice

    def _with_absolute_path(self, folder: Path) -> "PolicyChoice":
        """Normalizes the name, so that it means the same to a controller in another folder."""
        name = self.name.strip()
        source, _, attribute = name.rpartition(":")
        if name.lower() in BUILT_IN:
            name = name.lower()
        elif source.endswith(".py"):
            name = f"{(folder / Path(source).expanduser()).absolute()}:{attribute}"
        return self.model_copy(update={"name": name})

    def write(self, path: Path) -> None:
        """Writes a policy file, as JSON if the name ends in .json and otherwise as YAML."""
        data = self.model_dump(mode="json")
        if path.suffix.lower() == ".json":
            write_json(path, data)
        else:
            write_file(path, yaml.safe_dump(data, sort_keys=False))

    def load(self) -> Policy:
        """Builds the policy, which runs a user's code if the policy is theirs.

        Raises InputError if the policy cannot be found or loaded, or if a parameter is wrong.
        """
        return Document(self.parameters, f"policy {self.name}").parse(_find_class(self.name))


def _find_class(name: str) -> type[Policy]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    installed = {entry.name: entry for entry in entry_points(group=ENTRY_POINTS)}
    source, colon, attribute = name.rpartition(":")
    if name.endswith(".py"):
        raise InputError(f"policy {name}: name the class too, as in {name}:MyPolicy")
    if not colon and name not in installed:
        hint = suggestion(name, [*BUILT_IN, *installed])
        raise InputError(f"there is no policy {name!r} (one of your own is file.py:Name); {hint}")
    try:
        if not colon:
            found = installed[name].load()
        elif source.endswith(".py"):
            found = runpy.run_path(source).get(attribute)
        else:
            found = getattr(importlib.import_module(source), attribute, None)
    except (Exception, SystemExit) as error:
        raise InputError(f"policy {name}: cannot load it: {error!r}") from error
    if not (isinstance(found, type) and issubclass(found, Policy)) or found.__abstractmethods__:
        raise InputError(f"policy {name}: not a subclass of Policy with a `decide` method")
    return found


def decide(policy: Policy, name: str, snapshot: Snapshot) -> Decision:
    """Asks a policy for a decision. Raises PolicyError if it fails or breaks a limit."""
    try:
        decision = policy.decide(snapshot)
        slots = {str(id_): operator.index(count) for id_, count in decision.slots.items()}
        reasons = {str(id_): str(reason)[:200] for id_, reason in decision.reasons.items()}
        borrows = {str(id_): str(owner) for id_, owner in decision.borrows.items()}
    except Exception as error:
        raise PolicyError(f"policy {name} failed: {error!r}") from error
    groups = {group.id: group for group in snapshot.groups}
    used: Counter[str] = Counter()
    for group_id, count in slots.items():
        if group_id not in groups:
            raise PolicyError(f"policy {name} gave slots to {group_id!r}, which is no group's id")
        for switch in groups[group_id].switches:
            used[switch] += count
    for switch, count in used.items():
        if count > (capacity := snapshot.capacity[switch]):
            raise PolicyError(f"policy {name} gave out {count} slots on {switch}, of {capacity}")
    for group_id, count in slots.items():
        group = groups[group_id]
        if count and not group.min_slots <= count <= group.max_slots:
            raise PolicyError(
                f"policy {name} gave job {group.job!r} {count} slots;"
                f" it can take none, or from {group.min_slots} to {group.max_slots}"
            )
    checked = Decision(slots, reasons, decision.state, borrows)
    _check_borrows(checked, name, groups)
    return checked


def _check_borrows(decision: Decision, name: str, groups: Mapping[str, Demand]) -> None:
    for group_id, owner_id in decision.borrows.items():
        for id_ in (group_id, owner_id):
            if id_ not in groups:
                raise PolicyError(f"policy {name} has {id_!r} in `borrows`, which is no group's id")
        group, owner = groups[group_id], groups[owner_id]
        why = why_cannot_borrow(group, owner, decision.slots.get(owner_id, 0))
        if decision.slots.get(group_id):
            why = "it has slots of its own"
        if why:
            raise PolicyError(
                f"policy {name} let job {group.job!r} borrow from job {owner.job!r}, but {why}"
            )
    for owner_id, count in Counter(decision.borrows.values()).items():
        if count > (most := max_borrowers(decision.slots[owner_id])):
            raise PolicyError(
                f"policy {name} lent the region of job {groups[owner_id].job!r} to {count} groups;"
                f" it can take {most}"
            )
