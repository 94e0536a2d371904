"""Reads traces of jobs, and tells their formats apart by their content."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from netfold.dates import DateOrder
from netfold.errors import InputError
from netfold.files import mentions_key, other_form, parse_json, read_text
from netfold_controller.simulator.traces.columns import find_columns
from netfold_controller.simulator.traces.history import read_history
from netfold_controller.simulator.traces.notation import DecimalMark
from netfold_controller.simulator.traces.philly import is_philly, read_philly
from netfold_controller.simulator.traces.table import find_table
from netfold_controller.simulator.traces.trace import FORMS, ClusterTrace, TraceJob
from netfold_controller.simulator.traces.with_header import read_with_header

__all__ = ["ClusterTrace", "TraceJob", "load_trace"]

# This also matches below a code fence or a comment, so that the error speaks of JSON.
_JSON = re.compile(r'\s*+((```|//).*+\s*+)*+(\[\s*+)?(\{\s*+["}]|\])')


def load_trace(
    path: str | Path,
    columns: Mapping[str, str] | None = None,
    decimal: DecimalMark | None = None,
    date_order: DateOrder | None = None,
) -> ClusterTrace:
    """Reads a trace in any supported format. `columns` maps fields to the headings that hold them.

    Raises InputError, with the row and the column, if the file is malformed or ambiguous.
    """
    text, mapping = read_text(path), columns or {}
    if _JSON.match(text):
        if ":" in text and not mentions_key(text, "jobs", "arrived_at"):
            raise other_form(str(path), "trace", FORMS)
        return read_history(parse_json(text, str(path)))

    def score(cells: Sequence[str]) -> float:
        """Ranks a row as the header by the fields that it names, and then by its filled cells."""
        if is_philly(cells):
            return 2
        filled = sum(map(bool, cells))
        return (len(find_columns(cells, mapping)) if filled > 2 else 0) + filled / (filled + 1)

    if not (table := find_table(text, str(path), score)):
        raise InputError(f"{path}: the file is empty, or has no table in its first 100 lines")
    if is_philly(table.first.cells):
        return read_philly(table, decimal)
    return read_with_header(table, mapping, decimal, date_order)
