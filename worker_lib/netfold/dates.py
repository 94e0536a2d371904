"""Parses a date and time as people write it, and refuses one that is ambiguous or incomplete."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Literal, cast

DateOrder = Literal["dmy", "mdy"]

DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])\s?(\d\d?)\2\s?\d{2,4}\b")
# The parser reads GMT+2 as POSIX does, two hours behind. People mean two hours ahead.
_ZONE_BEFORE_OFFSET = re.compile(r"(GMT|UTC)\s?(?=[+-]\d)", re.IGNORECASE)


def needs_order(text: str) -> bool:
    """Says whether the date starts with two different numbers, for its day and its month."""
    return bool((match := DAY_AND_MONTH.match(text)) and int(match[1]) != int(match[3]))


def date_order_of(texts: Iterable[str]) -> DateOrder | None:
    """Infers whether the day or the month comes first, or returns None if no date shows it."""
    for text in texts:
        if match := DAY_AND_MONTH.match(text):
            if int(match[1]) > 12 or match[2] == ".":
                return "dmy"
            if int(match[3]) > 12:
                return "mdy"
    return None


def parse_date(text: str, order: DateOrder | None) -> datetime | None:
    """Returns None unless the text has a year, a month and a day that can be told apart."""
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if not order and needs_order(text):
        return None
    from dateutil import parser  # A rank loads this module, and needs nothing beyond NumPy.

    numeric, text = DAY_AND_MONTH.match(text), _ZONE_BEFORE_OFFSET.sub("", text[:100])
    day_first = bool(numeric) and order == "dmy"
    with suppress(ValueError, OverflowError, Warning), warnings.catch_warnings():
        warnings.simplefilter("error")  # The parser only warns of an unknown time zone.
        # The parser fills a missing part from its default, which shows as a difference.
        date, other = (
            parser.parse(text, default=datetime(2000 + n, n, n), dayfirst=day_first) for n in (1, 3)
        )
        if date == other and (not numeric or date.day == int(numeric[1 if day_first else 3])):
            date.utcoffset()  # This raises ValueError for an offset of a day or more.
            return cast(datetime, date)
    return None
