"""Reads and validates a job's description, from a file, the command line or the API."""

import itertools
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from netfold.errors import InputError
from netfold.files import Document, Duration, FileModel, Size, read_json, read_yaml
from netfold.units import parse_deadline

MAX_WORKERS = 4096
MAX_JOB_CHARACTERS = 2**16
MAX_DURATION_S = 10 * 365 * 86400
# This validation context skips the size limit, since a stored job has grown by its defaults.
STORED_JOB = {"accepted": True}
_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_YEAR = 2200
_MAX_FILE_BYTES = 2**20

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SET_BY_KEY = {
    "NETFOLD_JOB": "name",
    "NETFOLD_WEIGHT": "weight",
    "NETFOLD_DEADLINE": "deadline",
    "NETFOLD_STEPS": "steps",
    "NETFOLD_MIN_SLOTS": "min_slots",
    "NETFOLD_MAX_SLOTS": "max_slots",
    "WORLD_SIZE": "workers",
}
_SET_BY_NETFOLD = {"NETFOLD_CONTROLLER", "NETFOLD_TOKEN", "NETFOLD_ATTEMPT", "NETFOLD_JOB_ID"}
_SET_BY_NETFOLD |= {"RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}


def _text(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL, which no command can be given")
    if re.search(r"[\ud800-\udfff]", text):
        raise ValueError("is not UTF-8 text")
    return text


def _name(name: str) -> str:
    if not name.strip() or re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", name):
        raise ValueError("a name is one line of text, with no control characters")
    return name.strip()


def _command(command: str | list[str]) -> str | list[str]:
    if not (command and (command if isinstance(command, str) else command[0]).strip()):
        raise ValueError("is empty; give a line for the shell, or a program and its arguments")
    return command


def _environment(environment: dict[str, str]) -> dict[str, str]:
    for name in environment:
        if not _VARIABLE.fullmatch(name):
            raise ValueError(f"{name[:80]!r} is not the name of a variable")
        if name in _SET_BY_KEY:
            raise ValueError(f"netfold sets {name}; use the key {_SET_BY_KEY[name]!r}")
        if name in _SET_BY_NETFOLD:
            raise ValueError(f"netfold sets {name}; leave it out")
    return environment


def _deadline(text: str) -> str:
    """Converts a date and time to UTC here, since the controller may be in another zone."""
    with suppress(OverflowError):
        due_s = parse_deadline(text, 0)
        is_duration = due_s != parse_deadline(text, MAX_DURATION_S)
        if is_duration and due_s > MAX_DURATION_S:
            raise ValueError(f"{text!r} is more than ten years; write a date as 2030-01-31T18:00")
        if is_duration:
            return text
        if (moment := _EPOCH + timedelta(seconds=due_s)).year <= _MAX_YEAR:
            return moment.isoformat()
    raise ValueError(f"{text!r} is out of the range of dates")


def _hosts(hosts: list[str]) -> list[str]:
    runs = [host for host, _ in itertools.groupby(hosts)]
    if len(runs) != len(set(runs)):
        raise ValueError("the ranks of one host must be consecutive")
    return hosts


def _count_characters(data: object) -> int:
    """Returns the size of nested data, and stops counting once it is past the limit."""
    count, values = 0, [data]
    while values and count <= MAX_JOB_CHARACTERS:
        value = values.pop()
        count += len(value) + 1 if isinstance(value, str | list | dict) else 1
        if isinstance(value, list | dict):
            values += itertools.chain(*value.items()) if isinstance(value, dict) else value
    return count


def _reject_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, found true or false")
    return value


_TextOrNumber = WithJsonSchema({"type": ["string", "number"]})
_Text = Annotated[str, AfterValidator(_text)]
_Word = Annotated[_Text, WithJsonSchema({"type": ["string", "number", "boolean"]})]
_FAIL_FAST = Field(fail_fast=True)  # Listing every wrong item would take long.
_Number = BeforeValidator(_reject_bool)
_Host = Annotated[str, Field(pattern=r"^\w[\w.-]{0,63}$")]


class JobSpec(FileModel):
    """A job's spec is its validated description, as the controller receives and stores it."""

    version: int = Field(default=1, ge=1, le=1)
    name: Annotated[str, Field(max_length=200), AfterValidator(_name), _TextOrNumber]
    command: Annotated[_Text | Annotated[list[_Word], _FAIL_FAST], AfterValidator(_command)] = (
        Field(
            description="A line for /bin/sh, or a program and its arguments. Each worker runs it."
        )
    )
    workers: Annotated[int, Field(ge=1, le=MAX_WORKERS), _Number]
    environment: Annotated[dict[str, _Word], AfterValidator(_environment)] = Field(
        default_factory=dict
    )
    folder: _Text | None = Field(default=None, description="Where the command runs.")
    gpus: Annotated[int, Field(ge=0, le=256), _Number] = Field(
        default=0, description="GPUs for each worker."
    )
    priority: Annotated[int, Field(ge=-1000, le=1000), _Number] = Field(
        default=0, description="Within a tenant, higher priorities start first."
    )
    weight: Annotated[float, Field(ge=0.001, le=1000), _Number] = Field(
        default=1, description="The job's weight in its tenant's share of switch memory."
    )
    time_limit_s: Annotated[Duration, Field(gt=0, le=MAX_DURATION_S), _TextOrNumber] | None = Field(
        default=None, alias="time_limit", description="The limit for each attempt, such as 90m."
    )
    retries: Annotated[int, Field(ge=0, le=100), _Number] = Field(
        default=0, description="How many times a failed job is run again."
    )
    steps: Annotated[int, Field(ge=1, lt=10**15), _Number] | None = Field(
        default=None, description="The total number of steps, which a deadline needs."
    )
    min_slots: Annotated[int, Field(ge=0, le=2**24), _Number] = 0
    max_slots: Annotated[int, Field(ge=0, le=2**24), _Number] | None = None
    deadline: Annotated[str, AfterValidator(_deadline), _TextOrNumber] | None = Field(
        default=None, description="A time from submission, such as 90m, or a date and time."
    )
    step_bytes: Annotated[Size, _TextOrNumber] | None = Field(
        default=None, description="The bytes summed in a step, such as 100MB, for a dry run."
    )
    compute_s: Annotated[Duration, Field(le=MAX_DURATION_S), _TextOrNumber] | None = Field(
        default=None, alias="compute_time", description="A step's compute time, for a dry run."
    )
    hosts: Annotated[list[_Host], _FAIL_FAST, AfterValidator(_hosts)] = Field(
        default_factory=list, description="Each rank's host. By default the queue chooses."
    )
    launcher: Literal["torchrun", "plain"] = Field(
        default="torchrun", description="`plain` sets torchrun's variables without loading torch."
    )

    @model_validator(mode="before")
    @classmethod
    def _is_not_too_large(cls, data: Any, info: ValidationInfo) -> Any:
        """This runs first, because YAML aliases can repeat a megabyte a million times."""
        if info.context != STORED_JOB and _count_characters(data) > MAX_JOB_CHARACTERS:
            raise ValueError("the job is larger than the limit of 64 KiB; move text to a script")
        return data

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.max_slots is not None and self.min_slots > self.max_slots:
            raise ValueError(f"min_slots is {self.min_slots}, more than max_slots")
        if self.hosts and len(self.hosts) != self.workers:
            raise ValueError(f"workers is {self.workers}, but {len(self.hosts)} ranks have hosts")
        return self

    @property
    def arguments(self) -> list[str]:
        return ["/bin/sh", "-c", self.command] if isinstance(self.command, str) else self.command


class JobFile(JobSpec):
    """A job file describes one job for `netfold submit`."""

    plan: _Text | None = Field(
        default=None, description="A file from `netfold plan`. It gives `workers` and `hosts`."
    )


def job_schema() -> dict[str, Any]:
    """Returns the JSON Schema of a job file."""
    schema = JobFile.model_json_schema()
    schema["required"].remove("workers")
    schema["anyOf"] = [{"required": ["workers"]}, {"required": ["plan"]}]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema


def load_job_spec(path: str | Path | None, given: Mapping[str, Any]) -> JobSpec:
    """Builds a spec from a job file, from keys that override the file's, or from both.

    A path in the file is relative to the file's folder, and a path in `given` to the current
    folder. Raises InputError, naming the file, the line and the key.
    """
    document = Document({}, "the job")
    if path:
        is_json = Path(path).suffix.lower() == ".json"
        document = read_json(path, _MAX_FILE_BYTES) if is_json else read_yaml(path)
    if not isinstance(document.data, dict):
        return document.parse(JobFile)  # This raises, and says what is wrong.
    data = _with_aliases(document.data, document) | _with_aliases(given, document)
    if isinstance(own := document.data.get("environment"), dict):
        data["environment"] = own | dict(given.get("environment", {}))
    if data.get("environment") is None:
        data.pop("environment", None)

    def resolve(key: str) -> Path:
        base = Path(path).parent if path and key not in given else Path()
        try:
            return (base / Path(str(data.get(key) or "")).expanduser()).resolve()
        except (RuntimeError, ValueError) as error:
            raise document.error([key], f"cannot find it: {error}") from None

    if isinstance(data.get("plan"), str):
        from netfold.mapper.pipeline.plan import host_of_each_rank

        if "hosts" in data:
            raise document.error(["hosts"], "the plan gives the hosts; leave one of them out")
        data["hosts"] = host_of_each_rank(resolve("plan"))
        data.setdefault("workers", len(data["hosts"]))
    try:
        job = Document(data, document.source, document.text).parse(JobFile)
    except InputError as error:
        raise _without_file_position(error, given) from None
    environment = {"PATH": _search_path()} | job.environment
    fields = job.model_dump(exclude={"plan"})
    fields |= {"folder": str(resolve("folder")), "environment": environment}
    return Document(fields, document.source).parse(JobSpec)


def _with_aliases(data: Mapping[str, Any], document: Document) -> dict[str, Any]:
    aliases = {name: field.alias for name, field in JobFile.model_fields.items() if field.alias}
    for name, alias in aliases.items():
        if name in data and alias in data:
            raise document.error([name], f"{alias!r} is given twice")
    return {aliases.get(key, key): value for key, value in data.items()}


def _without_file_position(error: InputError, given: Mapping[str, Any]) -> InputError:
    """Drops the file and line from an error about a value that did not come from the file."""
    for key in given.keys() - {"environment"}:
        _, found, cause = str(error).partition(f": {key}: ")
        if found:
            return InputError(f"{key}: {cause}")
    return error


def _search_path() -> str:
    """Returns the submitter's PATH. If no environment is active, netfold's Python comes first."""
    path = os.environ.get("PATH", os.defpath)
    is_active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    return path if is_active else f"{Path(sys.executable).parent}{os.pathsep}{path}"
