"""Reads YAML and JSON into models, with errors that name the file, the line and the cause."""

import json
import re
import reprlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from netfold.errors import InputError
from netfold.files.fields import FROM_FILE
from netfold.files.syntax_hints import json_hint
from netfold.files.text import MAX_DATA_BYTES, read_text
from netfold.files.yaml_tree import MAX_DEPTH, YamlError, YamlNode, compose

MAX_YAML_BYTES = 2**20
_MAX_LOCATED_BYTES = 4 * 2**20  # In more JSON than this, finding a key's line takes too long.

Location = Sequence[str | int]
Model = TypeVar("Model", bound=BaseModel)

_EXPECTED = {
    "model_type": "keys and values",
    "dict_type": "keys and values",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "text",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
}


@dataclass(frozen=True)
class Document:
    """A document holds parsed data and its origin, so that an error can point into the file.

    Without `text`, errors name the key but not the line.
    """

    data: Any
    source: str
    text: str = ""

    def parse(self, model: type[Model]) -> Model:
        """Validates the data as `model`, and raises InputError for the first mistake.

        If the model has a `version` field, its default is the newest version that is accepted.
        """
        if self.data is None:
            raise InputError(f"{self.source}: the file is empty")
        self._check_version(model)
        try:
            return model.model_validate(self.data, context=FROM_FILE)
        except ValidationError as error:
            # Of the members of a union, the one that got furthest is the one that was meant.
            problems = [self._explain(details) for details in error.errors()[:20]]
            first = problems[0][0]
            related = [problem for problem in problems if problem[0][: len(first)] == first]
            location, cause = max(related, key=lambda problem: len(problem[0]))
            raise self.error(location, cause) from None

    def has_key(self, *keys: str) -> bool:
        """Says whether the data is a mapping with one of these keys, in any letter case."""
        return isinstance(self.data, dict) and any(str(key).lower() in keys for key in self.data)

    def require_at_most(self, count: int, *keys: str) -> None:
        """Raises InputError if the section that `keys` lead to has more than `count` items.

        Call it before `parse`, which would be slow on a section that is far too large.
        """
        section = self.data
        for key in keys:
            section = section.get(key) if isinstance(section, dict) else None
        if isinstance(section, list | dict) and len(section) > count:
            cause = f"{len(section):,} {keys[-1]} are more than the limit of {count:,}"
            raise InputError(f"{self.source}: {cause}")

    def error(self, location: Location, cause: str) -> InputError:
        """Builds the error for a mistake that the caller found at a location such as `("links",
        3)`.
        """
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
        path = "".join(c if c.isprintable() else repr(c)[1:-1] for c in path[:200])
        parts = [self.source + self._line_suffix(location), path.removeprefix("."), cause]
        return InputError(": ".join(part for part in parts if part))

    @cached_property
    def _tree(self) -> YamlNode | None:
        with suppress(YamlError):
            return compose(self.text) if 0 < len(self.text) <= _MAX_LOCATED_BYTES else None
        return None

    def _line_suffix(self, location: Location) -> str:
        if (node := self._tree) is None:
            return ""
        for step in location:
            node = node.children.get(step, node)
        return f":{node.line}"

    def _check_version(self, model: type[BaseModel]) -> None:
        field = model.model_fields.get("version")
        if field is None or not isinstance(self.data, dict) or "version" not in self.data:
            return
        version = str(self.data["version"]).removesuffix(".0")
        if not (version.isdecimal() and len(version) < 10 and int(version) > 0):
            raise self.error(["version"], f"expected a whole number, such as {field.default}")
        if int(version) > field.default:
            cause = f"{version} is newer than this netfold reads ({field.default}); upgrade netfold"
            raise self.error(["version"], cause)

    def _explain(self, details: ErrorDetails) -> tuple[Location, str]:
        kind, location = details["type"], details["loc"]
        if kind == "missing":
            missing = location[-1]
            what = f"the key {missing!r}" if isinstance(missing, str) else f"item {missing + 1}"
            return self._within_data(location[:-1]), f"{what} is missing"
        if kind == "unknown_key":
            return self._within_data((*location, details["ctx"]["key"])), details["msg"]
        if kind == "value_error":
            return self._within_data(location), str(details["ctx"]["error"])[:500]
        found = _described(details["input"])
        rule = details["msg"].removeprefix("Input ").replace(" after validation", "")
        rule = f"expected {_EXPECTED[kind]}" if kind in _EXPECTED else rule[0].lower() + rule[1:]
        return self._within_data(location), f"{rule}, found {found}"

    def _within_data(self, location: Location) -> Location:
        """Leaves out the steps that pydantic adds, such as the names of a union's members."""
        steps, value = [], self.data
        for step in location:
            in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
            if in_list or (isinstance(value, dict) and step in value):
                steps.append(step)
                value = value[step]
        return steps


def _described(value: object) -> str:
    """A section is named and not shown, since it may be the whole file."""
    if value and isinstance(value, dict):
        return "keys and values"
    if value and isinstance(value, list):
        return f"a list of {len(value):,}"
    return "nothing" if value is None else reprlib.repr(value)


def read_yaml(path: str | Path) -> Document:
    """Reads a YAML file. Raises InputError if it is unreadable, too large or malformed."""
    return parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))


def read_json(path: str | Path, max_bytes: int = MAX_DATA_BYTES) -> Document:
    """Reads a JSON file. Raises InputError if it is unreadable, too large or malformed."""
    return parse_json(read_text(path, max_bytes), str(path))


def is_json(text: str, source: str) -> bool:
    """Returns whether a file that may be JSON or YAML was meant as JSON."""
    return source.lower().endswith(".json") or bool(re.match(r'\s*\{\s*"', text))


def parse_json_or_yaml(text: str, source: str) -> Document:
    return parse_json(text, source) if is_json(text, source) else parse_yaml(text, source)


def parse_yaml(text: str, source: str) -> Document:
    """Parses YAML. Raises InputError, which names `source` and the line, if it is malformed."""
    if len(text) > MAX_YAML_BYTES:
        raise InputError(f"{source}: larger than the limit of 1 MiB for YAML")
    try:
        return Document(compose(text).value, source, text)
    except YamlError as error:
        raise InputError(f"{source}:{error.line}: {error.cause}") from None


def parse_json(text: str, source: str) -> Document:
    """Parses JSON. Raises InputError if it is malformed, repeats a key or nests too deeply."""
    # JSON without tabs is valid YAML, so the YAML parser can find the line of an error.
    as_yaml = text.replace("\t", " ")

    def refuse_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            if len(text) <= MAX_YAML_BYTES:
                parse_yaml(as_yaml, source)  # This raises an error that names both lines.
            [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{source}: {repeated!r} is given twice")
        return mapping

    too_deep = InputError(f"{source}: nested more than {MAX_DEPTH} deep")
    try:
        data = json.loads(text, object_pairs_hook=refuse_duplicate_keys) if text.strip() else None
    except json.JSONDecodeError as error:
        place = f"{source}:{error.lineno}:{error.colno}"
        cause = error.msg.lower() + json_hint(text, error.pos)
        raise InputError(f"{place}: not valid JSON: {cause}") from None
    except RecursionError:
        raise too_deep from None
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{source}: holds a number of thousands of digits") from None
    if _is_too_deep(data):
        raise too_deep
    return Document(data, source, as_yaml)


def _is_too_deep(data: Any) -> bool:
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        containers = (item for item in level if isinstance(item, dict | list))
        level = [x for item in containers for x in (item.values() if type(item) is dict else item)]
    return bool(level)
