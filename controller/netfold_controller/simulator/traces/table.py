"""Finds the table in a file of separated values, however a spreadsheet saved it."""

import csv
import io
import itertools
import re
import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from netfold.errors import InputError

FOOTER = "a total or a remark"
_TOTALS = {"total", "totals", "grand total", "sum"}
_PROMPTS = ("$", "#", "%", ">")
_has_words = re.compile(r"[^\W\d]{2}").search
# The separator is the one under which a row names the most fields. Libraries that guess a dialect
# go by the shape of the rows, and refuse files that this reads: csv.Sniffer is misled by titles,
# and CleverCSV by a title above a column of lists, such as node1;node2;node3.
_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 100
_MAX_LINE_CHARACTERS, _MAX_COLUMNS = 2**16, 500


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, index: int) -> str:
        """Returns a cell, or an empty string, since a spreadsheet may drop trailing empty cells."""
        return self.cells[index] if index < len(self.cells) else ""

    @property
    def is_footer(self) -> bool:
        """Returns whether the row holds totals or prose, as people leave under a table."""
        first, *rest = self.cells
        if not any(rest):
            return " " in first or first.startswith(("#", "```")) or first.endswith(_PROMPTS)
        return first.casefold().rstrip(":") in _TOTALS and not any(map(_has_words, rest))


@dataclass(frozen=True)
class TraceTable:
    """A trace table is the text of a file, with its separator and its first row."""

    source: str
    text: str
    separator: str
    first: Row  # the header, if it has one

    def rows(self) -> Iterator[Row]:
        """Yields the rows that are not blank. Raises InputError for an unbalanced quote."""
        try:
            yield from _rows(self.text, self.separator, self.first.line)
        except _BrokenRowError as error:
            raise InputError(f"{self.source}:{error}") from None

    def error(self, row: Row, column: int, heading: str, cause: object) -> InputError:
        place = f"row {row.line}, column {column + 1} ({reprlib.repr(heading)[1:-1]})"
        return InputError(f"{self.source}:{row.line}: {place}: {cause}")


class _BrokenRowError(Exception):
    pass


def find_table(
    text: str, source: str, score: Callable[[Sequence[str]], float]
) -> TraceTable | None:
    """Returns the table that starts at the earliest best-scoring row, under any separator.

    Returns None if the first lines are all blank. Raises InputError if one of them is too long or
    has too many columns.
    """
    top = "".join(itertools.islice(io.StringIO(text), _MAX_TITLE_ROWS))
    candidates = []
    for number, line in enumerate(top.split("\n"), 1):
        if len(line) > _MAX_LINE_CHARACTERS:
            limit = f"the limit of {_MAX_LINE_CHARACTERS:,} characters"
            raise InputError(f"{source}:{number}: the line is longer than {limit}")
        for separator in _SEPARATORS:
            try:
                cells = [cell.strip() for cell in next(_reader(line, separator, False), [])]
            except csv.Error:
                continue
            if sum(map(bool, cells)) > _MAX_COLUMNS:
                raise InputError(
                    f"{source}:{number}: more than the limit of {_MAX_COLUMNS} columns"
                )
            if any(cells):
                candidates.append(TraceTable(source, text, separator, Row(number, cells)))
    return max(candidates, key=lambda table: score(table.first.cells), default=None)


def _reader(text: str, separator: str, strict: bool) -> "csv._reader":  # type: ignore[name-defined]
    # sacct quotes nothing, so a quote in a job's name is just a character.
    is_bare = separator == "|" and '"' not in text.partition("\n")[0]
    return csv.reader(
        io.StringIO(text),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if is_bare else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=strict,
    )


def _rows(text: str, separator: str, first_line: int) -> Iterator[Row]:
    reader = _reader(text.split("\n", first_line - 1)[-1], separator, True)
    line = first_line
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise _BrokenRowError(f"{line}: row {line}: {error}; check its quotes") from None
