"""Finds the column of each field, by its heading or by the user's mapping."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netfold.errors import InputError
from netfold.files import suggestion
from netfold_controller.simulator.traces.notation import TRACE_UNITS_S

# Each field's headings are listed best first, without case, spaces or punctuation.
HEADINGS = {
    "job": "jobid job id jobidraw name jobname",
    "submit": "submit submissiontime submittime submitted submittedat submission arrival"
    " arrivaltime arrivedat",
    "workers": "workers numgpu numgpus gpus gpu ngpus gpucount gpunum ranks",
    "tres": "alloctres reqtres allocgres reqgres",
    "duration": "duration elapsedraw elapsed runtime",
    "start": "start starttime started startedat",
    "end": "end endtime endedat finished finishedat finishtime",
    "deadline": "deadline deadlineat",
    "deadline_after": "deadlineafter",
    "model": "model modelname",
    "batch": "batch batchsize globalbatchsize",
    "steps": "steps numiteration numiterations iterations totalsteps",
    "step_bytes": "stepbytes gradientbytes",
    "compute": "compute computetime",
    "overlap": "overlap",
    "tail_share": "tailshare",
    "link_bps": "linkbps",
    "round_trip": "roundtrip",
    "weight": "weight",
    "min_slots": "minslots",
    "max_slots": "maxslots",
    "tenant": "tenant account user",
    "priority": "priority",
    "time_limit": "timelimit",
    "state": "state",
}


class Column(NamedTuple):
    position: int
    heading: str
    unit_s: float | None  # the unit that the heading names, as in `Runtime (min)`


def parse_mapping(settings: Sequence[str]) -> dict[str, str]:
    """Parses settings such as `workers=GPU count`. Raises InputError for a malformed one."""
    mapping = {}
    for setting in settings:
        field, equals, heading = (part.strip() for part in setting.partition("="))
        field = field.lower()
        if not (equals and heading) or field in mapping:
            raise InputError(f"--column {setting!r}: give each field once, as in workers=GPUs")
        if field not in HEADINGS:
            raise InputError(
                f"--column: there is no field {field!r}; {suggestion(field, HEADINGS)}"
            )
        mapping[field] = heading
    return mapping


def _words(heading: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", heading)  # RuntimeMinutes
    return re.findall(r"[^\W_]+", spaced.casefold())


def _unit_s(words: Sequence[str]) -> float | None:
    """Finds a unit: a symbol as the last word, or a full word anywhere, as in `Hours used`."""
    if len(words) > 1 and words[-1] in TRACE_UNITS_S:
        return TRACE_UNITS_S[words[-1]]
    return next(
        (TRACE_UNITS_S[word] for word in words if len(word) > 2 and word in TRACE_UNITS_S), None
    )


def find_columns(header: Sequence[str], mapping: Mapping[str, str]) -> dict[str, list[Column]]:
    """Returns the columns that have each field's best heading. More than one is a conflict."""
    by_name: dict[str, list[Column]] = {}
    for position, heading in enumerate(header):
        if not heading:
            continue
        *stem, last = words = _words(heading) or [heading]
        column = Column(position, heading, _unit_s(words))
        by_name.setdefault("".join(words), []).append(column)
        if stem and last in TRACE_UNITS_S:
            name = "".join(stem[:-1] if stem[-1] == "in" else stem)  # Runtime in hours
            by_name.setdefault(name, []).append(column)
    found = {
        f: by_name.get("".join(_words(heading)) or heading, []) for f, heading in mapping.items()
    }
    taken = {column for columns in found.values() for column in columns}
    for field, names in HEADINGS.items():
        if field not in mapping:
            free = (by_name[n] for n in names.split() if n in by_name)
            found[field] = next((columns for columns in free if taken.isdisjoint(columns)), [])
    return {field: columns for field, columns in found.items() if columns}
