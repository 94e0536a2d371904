"""The match tables of the running program."""

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from netfold_switch import native
from netfold_switch.compiler.layout import Json, Layout, Storage, words_of
from netfold_switch.errors import UnsupportedError
from netfold_switch.native import library

_NO_ACTION = 2**32 - 1


class Match(NamedTuple):
    """A value and a mask for each key field, or for a range its first and last values.

    Of two matching entries, the higher priority wins.
    """

    values: tuple[int, ...]
    masks: tuple[int, ...]
    priority: int


def _pack(numbers: Sequence[int], widths: Sequence[int]) -> bytes:
    pairs = zip(numbers, widths, strict=True)
    return b"".join((n % 2**bits).to_bytes(8 * words_of(bits), "little") for n, bits in pairs)


def prefix_mask(bits: int, length: int) -> int:
    return (1 << bits) - (1 << bits - length)


class MatchTable:
    """Owns a table in C, which the compiled program looks up.

    A caller must hold the pipeline's lock while it changes the table. A kind of table that this
    switch lacks raises UnsupportedError.
    """

    def __init__(self, table: Json, actions: dict[int, Json], layout: Layout) -> None:
        kinds = {part["match_type"] for part in table["key"]}
        if unknown := kinds - {"exact", "lpm", "ternary", "optional", "range"}:
            raise UnsupportedError(f"{unknown.pop()} matches, as in the table {table['name']}")
        if table["type"] != "simple":
            raise UnsupportedError(f"action profiles, as in the table {table['name']}")
        if table.get("support_timeout"):
            raise UnsupportedError(f"idle time-outs, as in the table {table['name']}")
        self.key_bits = [layout.field(*part["target"]).storage.bits for part in table["key"]]
        self.key_words = sum(map(words_of, self.key_bits))
        self.range_words = 0  # has a bit for each word of the key that is a range
        for position in (n for n, part in enumerate(table["key"]) if part["match_type"] == "range"):
            if self.key_bits[position] > 64 or self.key_words > 64:
                raise UnsupportedError(f"a range of over 64 bits, as in the table {table['name']}")
            self.range_words |= 1 << sum(map(words_of, self.key_bits[:position]))
        self.action_ids = {actions[i]["name"]: i for i in table["action_ids"]}
        self._parameter_bits = {
            i: [Storage.of(parameter["bitwidth"]).bits for parameter in actions[i]["runtime_data"]]
            for i in table["action_ids"]
        }
        words = max(sum(map(words_of, widths)) for widths in self._parameter_bits.values())
        self.meter_offset = ctypes.sizeof(native.EntryStruct) + 8 * words
        self.has_meters = bool(table.get("direct_meters"))
        if self.has_meters:
            words += ctypes.sizeof(native.MeterStruct) // 8
        self.handle = library.table_new(
            kinds <= {"exact"}, self.key_words, words, table["max_size"]
        )
        if not self.handle:
            raise MemoryError
        weakref.finalize(self, library.table_free, self.handle).atexit = False

        self._entries: dict[Match | None, Any] = {None: library.table_default(self.handle)}
        self.declared_default = table.get("default_entry")
        self.reset_default()
        for entry in table.get("entries", []):
            match = self._declared_match(entry, ordered=not kinds <= {"exact", "lpm"})
            self._set_declared(match, entry["action_entry"])

    def _declared_match(self, entry: Json, ordered: bool) -> Match:
        values, masks, priority = [], [], 0
        for part, bits in zip(entry["match_key"], self.key_bits, strict=True):
            if "start" in part:
                values.append(int(part["start"], 16))
                masks.append(int(part["end"], 16))
                continue
            values.append(int(part["key"], 16))
            length = part.get("prefix_length", bits)
            masks.append(int(part["mask"], 16) if "mask" in part else prefix_mask(bits, length))
            priority += part.get("prefix_length", 0)
        # In the JSON, unlike in P4Runtime, the lower number wins.
        return Match(tuple(values), tuple(masks), -entry["priority"] if ordered else priority)

    def _set_declared(self, match: Match | None, call: Json) -> None:
        self.set(match, call["action_id"], [int(text, 16) for text in call["action_data"]])

    def reset_default(self) -> None:
        """Restores the default action that the program declares, or none."""
        self._entries[None].contents.action = _NO_ACTION
        if self.declared_default:
            self._set_declared(None, self.declared_default)

    def set(self, match: Match | None, action_id: int, arguments: Sequence[int]) -> None:
        """Inserts or changes an entry. A match of None stands for the default entry."""
        parameters = _pack(arguments, self._parameter_bits[action_id])
        if match and match not in self._entries:
            key, mask = _pack(match.values, self.key_bits), _pack(match.masks, self.key_bits)
            if not (inserted := library.table_insert(self.handle, key, mask, match.priority)):
                raise MemoryError
            self._entries[match] = inserted
        entry = self.entry(match)
        entry.action = action_id
        words = ctypes.addressof(entry) + ctypes.sizeof(entry)
        ctypes.memmove(words, parameters, len(parameters))

    def remove(self, match: Match) -> None:
        library.table_remove(self.handle, self._entries.pop(match))

    def entry(self, match: Match | None) -> native.EntryStruct:
        """Returns the entry in C, with its counters. A match of None stands for the default."""
        found: native.EntryStruct = self._entries[match].contents
        return found

    def meter(self, match: Match) -> native.MeterStruct:
        """Returns an entry's direct meter. The table must have one."""
        address = ctypes.addressof(self.entry(match)) + self.meter_offset
        return native.MeterStruct.from_address(address)
