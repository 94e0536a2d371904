"""Parses and formats sizes, rates and durations.

Every parser raises InputError, with examples of the right form, for text that it cannot read.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress

from netfold.dates import date_order_of, needs_order, parse_date
from netfold.errors import InputError

_QUANTITY = re.compile(r"\s*(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)\s*([^\d\s.,]*)\s*", re.IGNORECASE)
# 4.000 is refused too, because in some locales the point separates thousands.
_FRACTIONAL_BYTES = re.compile(r"\d*\.(000|0*[1-9]\d*)")
_DECIMAL = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_BINARY = {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_BYTES = {
    prefix + suffix: factor
    for prefix, factor in (_DECIMAL | _BINARY).items()
    for suffix in ("", "b")
}
_BITS_PER_SECOND = {
    prefix + suffix: factor
    for prefix, factor in (_DECIMAL | _BINARY).items()
    for suffix in ("", "bit", "bps", "b/s", "b/sec", "bit/s", "bit/sec", "bits/s", "bits/sec")
}
# Options, files and traces all take their units of time from this table.
SECONDS_PER_UNIT: dict[str, float] = {
    spelling: seconds
    for seconds, spellings in {
        1e-9: "ns nanoseconds",
        1e-6: "us usec \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s microseconds",
        1e-3: "ms msec millis milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        7 * 86400: "week weeks",
    }.items()
    for spelling in spellings.split()
}


def _parse(text: str, units: Mapping[str, float], expected: str) -> float:
    match = _QUANTITY.fullmatch(text)
    if match and match[2].lower() in units:
        value = float(match[1]) * units[match[2].lower()]
        if math.isfinite(value):
            return value
    raise InputError(f"{text!r} is not {expected}")


def parse_size_bytes(text: str) -> int:
    if _FRACTIONAL_BYTES.fullmatch(text.strip()):
        raise InputError(f"{text!r} is not a size in whole bytes; write it as 4096 or 1.5GB")
    return round(_parse(text, _BYTES, "a size; write it as 4096, 25MiB or 1.5GB"))


def parse_rate_bps(text: str) -> float:
    """Parses a rate. A capital B means bytes, so 1GB/s is 8Gbit/s."""
    rate = _parse(text, _BITS_PER_SECOND, "a rate; write it as 100Mbit/s, 25Gbit or 10GB/s")
    if re.search(r"B(/S|PS)", text):
        raise InputError(f"{text!r} could be bits or bytes; write it as 10Gbit/s or 10GB/s")
    return rate * 8 if re.search(r"B(/s|ps)", text) else rate


def parse_link_rate_bps(text: str) -> float:
    """Parses a rate, and refuses one below 1 kbit/s, which most likely lacks its unit."""
    if (rate_bps := parse_rate_bps(text)) < 1000:
        raise InputError(f"{text!r} is too slow for a link; give its unit, as in 1Gbit/s")
    return rate_bps


def parse_duration_s(text: str) -> float:
    """Parses a duration. A bare number is seconds."""
    return _parse(text, SECONDS_PER_UNIT | {"": 1}, "a duration; write it as 200us, 30s, 90m or 2h")


def parse_deadline(text: str, start_at: float) -> float:
    """Converts a duration after `start_at`, or a date and time, to seconds since the epoch."""
    try:
        return start_at + parse_duration_s(text)
    except InputError:
        pass
    order = date_order_of([text := text.strip()])
    with suppress(ValueError):
        if date := parse_date(text, order):
            return date.timestamp()
    doubt = "; its day and month could be either way round" * (needs_order(text) and not order)
    raise InputError(f"{text!r} is not a deadline like 90m or 2030-01-31T18:00{doubt}")


def _format(value: float, steps: list[tuple[float, str]]) -> str:
    factor, unit = next((step for step in steps if abs(value) >= step[0]), steps[-1])
    scaled = value / factor
    return f"{scaled:.0f} {unit}" if abs(scaled) >= 100 else f"{scaled:.3g} {unit}"


def format_size(size_bytes: float) -> str:
    return _format(size_bytes, [(2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")])


def format_rate(rate_bps: float) -> str:
    return _format(rate_bps, [(1e9, "Gbit/s"), (1e6, "Mbit/s"), (1e3, "kbit/s"), (1, "bit/s")])


def format_duration(duration_s: float) -> str:
    if duration_s == 0:
        return "0 s"
    units = ("h", "min", "s", "ms", "\N{MICRO SIGN}s")
    return _format(duration_s, [(SECONDS_PER_UNIT[unit], unit) for unit in units])
