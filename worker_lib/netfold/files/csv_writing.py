"""CSV that a spreadsheet opens without running any of it."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path

from netfold.files.writing import write_file

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def write_csv(path: str | Path, rows: Iterable[Mapping[str, object]]) -> None:
    """The columns are the rows' keys, in the order in which they first appear."""
    rows = list(rows)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_text, columns))
    writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)
    write_file(path, text.getvalue())
