"""Reads tables that have a header: ITP's, sacct's, `netfold history --csv`, or any other CSV."""

import math
import reprlib
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TypeVar

from netfold.dates import DateOrder, date_order_of
from netfold.errors import InputError
from netfold.files import other_form, suggestion
from netfold.jobs.spec import MAX_WORKERS
from netfold_controller.simulator.traces import sacct
from netfold_controller.simulator.traces.columns import Column, find_columns
from netfold_controller.simulator.traces.notation import (
    DecimalMark,
    Notation,
    decimal_mark_of,
)
from netfold_controller.simulator.traces.table import FOOTER, Row, TraceTable
from netfold_controller.simulator.traces.trace import (
    FORMS,
    NEVER_RAN,
    ClusterTrace,
    TraceJob,
    make_trace,
)

Value = TypeVar("Value")

_MISSING_VALUES = {"", "-", "n/a", "na", "#n/a", "nan", "null", "none", "unknown", "unlimited"}
_MISSING_VALUES |= {"partition_limit", "invalid"}
_TEXT_FIELDS = {"job", "model", "tenant", "tres", "state"}
_UNFINISHED = {"pending", "running", "suspended", "queued", "waiting"}
_MAX_DURATION_S = 1e9
_MAX_TIMESTAMP_S = 1e11  # This is past any date, so a larger number is in a smaller unit.


class _LeftOutError(Exception):
    """The row is valid, but is not a job to simulate."""


def read_with_header(
    table: TraceTable,
    mapping: Mapping[str, str],
    decimal: DecimalMark | None,
    date_order: DateOrder | None,
) -> ClusterTrace:
    """Reads a job from each row, and counts the rows that it leaves out.

    Raises InputError if a required column is missing, or if a cell is wrong or ambiguous.
    """
    columns = _choose_columns(table, mapping)
    rows = [row for row in table.rows() if row.cells != table.first.cells]
    if table.separator == "|":
        read = [column.position for column in columns.values()]
        rows = sacct.rejoin_free_text(table.first.cells, rows, read)
    positions = [column.position for field, column in columns.items() if field not in _TEXT_FIELDS]
    cells = [row.cell(position) for row in rows for position in positions]
    if is_slurm := "tres" in columns:
        columns.pop("priority", None)  # Slurm's priority is a score that grows as a job waits.
    notation = Notation(
        decimal or decimal_mark_of(cells, table.separator),
        date_order or date_order_of(cells),
        short_clocks=is_slurm,
    )
    reader = _RowReader(table, columns, notation)
    jobs, left_out = [], Counter[str]()
    ids = [
        row.cell(columns["job"].position) if is_slurm and "job" in columns else "" for row in rows
    ]
    steps = sacct.are_steps(ids, lambda job, row: reader.runs_within(rows[job], rows[row]))
    for row, is_step in zip(rows, steps, strict=True):
        try:
            jobs.append(reader.job(row, is_step))
        except _LeftOutError as reason:
            left_out[str(reason)] += 1
    _refuse_day_numbers(table, columns["submit"], [job.submit_s for job in jobs])
    form = "sacct" if is_slurm else "csv"
    return make_trace(table.source, form, jobs, left_out, reader.rounded_up)


def _choose_columns(table: TraceTable, mapping: Mapping[str, str]) -> dict[str, Column]:
    header = table.first
    found, place = find_columns(header.cells, mapping), f"{table.source}:{header.line}"
    for field, heading in mapping.items():
        if field not in found:
            hint = suggestion(heading, (reprlib.repr(cell)[1:-1] for cell in header.cells))
            raise InputError(f"{place}: there is no column {heading!r} for {field}; {hint}")
    for field, (first, *others) in found.items():
        if others:
            cause = f"this and column {first.position + 1} both give {field}; rename one"
            raise table.error(header, others[0].position, others[0].heading, cause)
    has = {
        "submit": "submit" in found,
        "workers": "workers" in found or "tres" in found,
        "duration": "duration" in found or "steps" in found or {"start", "end"} <= found.keys(),
    }
    if missing := [field for field, is_there in has.items() if not is_there]:
        if len(header.cells) == 1:
            raise other_form(table.source, "trace", FORMS)
        headings = ", ".join(map(reprlib.repr, header.cells[:20]))
        raise InputError(
            f"{place}: no column for {' or '.join(missing)} among {headings};"
            f" name it with --column {missing[0]}=HEADING. For Slurm, run"
            " sacct --parsable2 --format JobID,Submit,Start,End,Elapsed,AllocTRES,State"
        )
    return {field: columns[0] for field, columns in found.items()}


def _refuse_day_numbers(table: TraceTable, submit: Column, times: list[float]) -> None:
    """A spreadsheet that loses a date's format leaves the days since 1900, such as 46095.375."""
    are_recent_days = all(40_000 < time < 55_000 for time in times)
    if submit.unit_s is None and are_recent_days and any(time % 1 for time in times):
        raise table.error(
            table.first,
            submit.position,
            submit.heading,
            "these may be a spreadsheet's dates, in days; format them as dates,"
            " or end the heading of each column of times with _days or _s",
        )


class _RowReader:
    """A row reader converts rows to jobs, and checks that all their times are on one clock."""

    def __init__(self, table: TraceTable, columns: dict[str, Column], notation: Notation) -> None:
        self._table, self._columns, self._notation = table, columns, notation
        self._row = table.first
        self._clock: tuple[str, int] | None = None  # the kind and the line of the first time
        self.rounded_up = 0

    def runs_within(self, job: Row, row: Row) -> bool:
        """Says whether `row` starts while `job` runs. Without times, the job's state decides."""
        self._row = row
        own_start_s = self._timestamp_s("start")
        self._row = job
        start_s, end_s = self._timestamp_s("start"), self._timestamp_s("end")
        if end_s is None and start_s is not None and (duration_s := self._duration_s("duration")):
            end_s = start_s + duration_s
        if own_start_s is None or start_s is None or end_s is None:
            return self._text("state").casefold() not in sacct.REQUEUING_STATES
        return start_s <= own_start_s < end_s

    def job(self, row: Row, is_step: bool) -> TraceJob:
        self._row = row
        self._check_shape()
        if is_step:
            raise _LeftOutError("a step of a job")
        if self._text("state").casefold() in _UNFINISHED:
            raise _LeftOutError("not finished")
        if not (gpus := self._gpus()):
            raise _LeftOutError("no GPU")
        if (submit_s := self._timestamp_s("submit")) is None:
            raise self._error("submit", "the time of submission is missing")
        duration_s, steps = self._job_duration_s(), self._number("steps", 0, 1e15)
        if duration_s == 0 or not (duration_s or steps):
            raise _LeftOutError(NEVER_RAN)
        weight, max_slots = self._number("weight", 1e-6, 1e6), self._integer("max_slots", 0, 1e9)
        tail_share = self._number("tail_share", 0, 1)
        self.rounded_up += bool(gpus % 1)
        return TraceJob(
            submit_s=submit_s,
            workers=math.ceil(gpus),
            name=self._text("job"),
            duration_s=duration_s,
            deadline_s=self._deadline_s(submit_s),
            model=self._text("model"),
            batch=self._number("batch", 0, 1e9),
            steps=steps,
            step_bytes=self._number("step_bytes", 0, 1e15),
            compute_s=self._duration_s("compute"),
            overlap_s=self._duration_s("overlap") or 0,
            tail_share=1 if tail_share is None else tail_share,
            link_bps=self._number("link_bps", 0, 1e15),
            round_trip_s=self._duration_s("round_trip"),
            weight=weight or 1,
            min_slots=self._integer("min_slots", 0, 1e9) or 0,
            max_slots=max_slots,
            tenant=self._text("tenant"),
            priority=self._integer("priority", -1e18, 1e18) or 0,
            time_limit_s=self._duration_s("time_limit"),
        )

    def _check_shape(self) -> None:
        cells, header = self._row.cells, self._table.first.cells
        if self._row.is_footer:
            raise _LeftOutError(FOOTER)
        if any(cells[len(header) :]):
            cause = f"the row has {len(cells)} cells and the header {len(header)}"
            hint = f"quote a cell that holds {self._table.separator!r}"
            if self._table.separator == "|":
                hint = "it is not clear which cell holds a bar; run sacct without that column"
            raise self._table.error(self._row, len(header), "no heading", f"{cause}; {hint}")
        # These are never empty, so a row that lacks one was cut short.
        for field in ("submit", "workers", "tres", "duration"):
            if field in self._columns and self._columns[field].position >= len(cells):
                raise self._error(field, "the row ends before this column")

    def _gpus(self) -> float | None:
        if "workers" in self._columns:
            return self._number("workers", 0, MAX_WORKERS)
        if (gpus := sacct.gpus_in(tres := self._text("tres"))) > MAX_WORKERS:
            raise self._error("tres", f"more than the limit of {MAX_WORKERS} GPUs")
        return gpus or 0.5 * sacct.shares_a_gpu(tres)  # How large a part makes no difference.

    def _job_duration_s(self) -> float | None:
        if self._raw("end").casefold() == "unknown":  # sacct then gives the time so far.
            raise _LeftOutError("not finished")
        if (duration_s := self._duration_s("duration")) is not None:
            return duration_s
        start_s, end_s = self._timestamp_s("start"), self._timestamp_s("end")
        if start_s is None or end_s is None:
            return None
        if end_s < start_s:
            raise self._error("end", "the job ends before it starts")
        return round(end_s - start_s, 6)

    def _deadline_s(self, submit_s: float) -> float | None:
        if (due_s := self._timestamp_s("deadline")) is None:
            return self._duration_s("deadline_after")
        if due_s < submit_s:
            raise self._error(
                "deadline",
                "the deadline is before the submission; if it counts from there,"
                f" give --column 'deadline_after={self._columns['deadline'].heading}'",
            )
        return round(due_s - submit_s, 6)

    def _raw(self, field: str) -> str:
        return self._row.cell(self._columns[field].position) if field in self._columns else ""

    def _text(self, field: str) -> str:
        text = self._raw(field)
        return "" if field != "job" and text.casefold() in _MISSING_VALUES else text

    def _error(self, field: str, cause: object) -> InputError:
        column = self._columns[field]
        return self._table.error(self._row, column.position, column.heading, cause)

    def _read(self, field: str, convert: Callable[[str, float], Value]) -> Value | None:
        if not (text := self._text(field)):
            return None
        try:
            return convert(text, self._columns[field].unit_s or 1)
        except ValueError as error:
            raise self._error(field, error) from None

    def _within(
        self, field: str, value: float | None, minimum: float, maximum: float
    ) -> float | None:
        if value is not None and not minimum <= value <= maximum:
            found = reprlib.repr(self._text(field))
            raise self._error(field, f"expected from {minimum:g} to {maximum:g}, found {found}")
        return value

    def _number(self, field: str, minimum: float, maximum: float) -> float | None:
        value = self._read(field, lambda text, _: self._notation.number(text))
        return self._within(field, value, minimum, maximum)

    def _integer(self, field: str, minimum: float, maximum: float) -> int | None:
        if (value := self._number(field, minimum, maximum)) is None:
            return None
        if not value.is_integer():
            raise self._error(field, f"expected a whole number, found {self._text(field)!r}")
        return int(value)

    def _duration_s(self, field: str) -> float | None:
        return self._within(field, self._read(field, self._notation.duration_s), 0, _MAX_DURATION_S)

    def _timestamp_s(self, field: str) -> float | None:
        if not (timestamp := self._read(field, self._notation.timestamp_s)):
            return None
        at_s, kind = timestamp
        first_kind, line = self._clock = self._clock or (kind, self._row.line)
        if kind != first_kind:
            raise self._error(field, f"this is {kind}, but row {line} starts with {first_kind}")
        if abs(at_s) > _MAX_TIMESTAMP_S:
            raise self._error(field, "too late for seconds; end the heading with its unit, as _ms")
        return at_s
