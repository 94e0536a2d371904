"""Parses a trace's numbers, dates and durations, and refuses those that are ambiguous."""

import math
import re
import reprlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from string import ascii_letters
from typing import Literal

from netfold.dates import DAY_AND_MONTH, DateOrder, needs_order, parse_date
from netfold.units import SECONDS_PER_UNIT

DecimalMark = Literal["point", "comma"]

# A heading such as `Submit (UTC)` marks a column of seconds.
TRACE_UNITS_S = SECONDS_PER_UNIT | {"utc": 1}
_TERM = re.compile(r"([\d.,]++)\s*+([^\W\d]++)\s*+")
_SPACING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1.200 may be 1200 or 1.2.
_NUMBERS = {
    "point": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?(e[+-]?\d+)?", re.I),
    "comma": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?(e[+-]?\d+)?", re.I),
}
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")


@dataclass(frozen=True)
class Notation:
    """A notation is the way in which one file writes its values.

    Its methods raise ValueError, with the cause, for text that is wrong or ambiguous.
    """

    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    short_clocks: bool = False  # whether 12:30 is known to be minutes and seconds

    def number(self, text: str) -> float:
        if text.isdecimal() and len(text) < 30:
            return float(text)
        bare = _SPACING.sub("", text)
        if not self.decimal and _AMBIGUOUS.fullmatch(bare):
            raise ValueError(
                f"{text!r} may or may not have a thousands separator;"
                " give --decimal point or --decimal comma"
            )
        if _NUMBERS[self.decimal or "point"].fullmatch(bare):
            is_comma = self.decimal == "comma"
            plain = bare.replace(".", "").replace(",", ".") if is_comma else bare.replace(",", "")
            with suppress(ValueError):
                if math.isfinite(value := float(plain)):
                    return value
        among = f" among numbers with a decimal {self.decimal}" if looks_numeric(text) else ""
        raise ValueError(f"expected a number, found {reprlib.repr(text)}{among}")

    def duration_s(self, text: str, unit_s: float) -> float:
        """Parses a number in the column's unit, `1h 30m`, or `[days-]hours:minutes:seconds`."""
        if looks_numeric(text):
            return self.number(text) * unit_s
        if not (clock := _CLOCK.fullmatch(text)):
            terms = _TERM.findall(text.lower()) if re.fullmatch(f"({_TERM.pattern})+", text) else []
            if terms and all(unit in TRACE_UNITS_S for _, unit in terms):
                return sum(self.number(count) * TRACE_UNITS_S[unit] for count, unit in terms)
            found = reprlib.repr(text)
            raise ValueError(f"expected a duration such as 90, 90m or 1:30:00, found {found}")
        if clock[2] is None and not self.short_clocks:
            raise ValueError(f"{text!r} could be hours or minutes; write it as H:MM:SS")
        parts = (float((part or "0").replace(",", ".")) for part in clock.groups())
        units_s = (SECONDS_PER_UNIT[unit] for unit in ("d", "h", "min", "s"))
        return sum(part * unit for part, unit in zip(parts, units_s, strict=True))

    def timestamp_s(self, text: str, unit_s: float) -> tuple[float, str]:
        """Parses a time, and names its kind, since times of different kinds share no clock."""
        if looks_numeric(text) or _CLOCK.fullmatch(text):
            return self.duration_s(text, unit_s), "a number"
        date = self._date(text)
        if date.tzinfo:
            return date.timestamp(), "a date with a time zone"
        return date.replace(tzinfo=UTC).timestamp(), "a date with no time zone"

    def _date(self, text: str) -> datetime:
        if date := parse_date(text, self.date_order):
            return date
        if needs_order(text) and not self.date_order:
            raise ValueError(
                f"{text!r} could start with the day or the month; give --dates dmy or --dates mdy"
            )
        raise ValueError(
            f"expected seconds or a date such as 2026-01-31 14:00:00, found {reprlib.repr(text)}"
        )


def looks_numeric(text: str) -> bool:
    return text.isdecimal() or bool(
        re.fullmatch(r"[+-]?[\d.,][\d.,\s'\u2019]*(e[+-]?\d+)?", text, re.I)
        and not DAY_AND_MONTH.match(text)
    )


def decimal_mark_of(cells: Iterable[str], separator: str) -> DecimalMark | None:
    """Infers the decimal mark from the unambiguous cells, or else from the separator."""
    votes, has_commas = {"point": 0, "comma": 0}, False
    for cell in cells:
        if "." in cell or "," in cell:
            bare = _SPACING.sub("", cell).rstrip(ascii_letters + " ")
            fits = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(bare)]
            has_commas |= bool(fits) and "," in cell
            if len(fits) == 1:
                votes[fits[0]] += 1
    if any(votes.values()):
        return "point" if votes["point"] >= votes["comma"] else "comma"
    return "point" if separator == "," and not has_commas else None
