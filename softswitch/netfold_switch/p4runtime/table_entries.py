"""Table entries, and their direct counters and meters (sections 9.1, 9.3 and 9.4)."""

from collections.abc import Iterator

from finsy.proto import p4i, p4r
from grpc import StatusCode

from netfold_switch.p4runtime.arrays import check_meter_config, configure_meter, meter_config
from netfold_switch.p4runtime.bytestrings import decode_number, encode_number
from netfold_switch.p4runtime.status import P4RuntimeError, invalid, not_found, unimplemented
from netfold_switch.pipeline import SwitchPipeline
from netfold_switch.tables import Match, MatchTable, prefix_mask

_KINDS = {
    p4i.MatchField.EXACT: "exact",
    p4i.MatchField.LPM: "lpm",
    p4i.MatchField.TERNARY: "ternary",
    p4i.MatchField.OPTIONAL: "optional",
    p4i.MatchField.RANGE: "range",
}
# The first byte of an id says what it stands for.
_DIRECT: dict[int, str] = {
    p4i.P4Ids.DIRECT_COUNTER: "direct_counter",
    p4i.P4Ids.DIRECT_METER: "direct_meter",
}


def _canonical(entry: p4r.TableEntry) -> p4r.TableEntry:
    """Returns the entry as a read gives it: with the shortest bytestrings, and nothing direct."""
    stored = p4r.TableEntry()
    stored.CopyFrom(entry)
    stored.ClearField("counter_data")
    stored.ClearField("meter_config")
    matches = [getattr(field, str(field.WhichOneof("field_match_type"))) for field in stored.match]
    for message in (*matches, *stored.action.action.params):
        for field, value in message.ListFields():
            if isinstance(value, bytes):
                setattr(message, field.name, encode_number(int.from_bytes(value)))
    return stored


class TableEntries:
    """Checks P4Runtime entries against the P4Info, and keeps them in one match table.

    An entry that is not valid raises P4RuntimeError and changes nothing.
    """

    def __init__(
        self,
        pipeline: SwitchPipeline,
        table: MatchTable,
        info: p4i.Table,
        actions: dict[int, p4i.Action],
    ) -> None:
        self._pipeline, self._table, self._info, self._actions = pipeline, table, info, actions
        self._name = info.preamble.name
        self._scopes = {reference.id: reference.scope for reference in info.action_refs}
        self._kinds = [_KINDS[field.match_type] for field in info.match_fields]
        self._written: dict[Match, p4r.TableEntry] = {}
        self.direct_resources = {_DIRECT.get(id_ >> 24) for id_ in info.direct_resource_ids}
        names = {actions[action_id].preamble.name for action_id in self._scopes}
        widths = [field.bitwidth for field in info.match_fields]
        if (
            widths != table.key_bits
            or not names <= table.action_ids.keys()
            or ("direct_meter" in self.direct_resources) != table.has_meters
        ):
            raise invalid(f"the P4Info and the JSON disagree on the table {self._name}")
        self._default = self._declared_default()

    def _declared_default(self) -> p4r.TableEntry:
        """Takes the action from the JSON, because p4c often leaves it out of the P4Info."""
        entry = p4r.TableEntry(table_id=self._info.preamble.id, is_default_action=True)
        declared = self._table.declared_default or {}
        for action in (self._actions[action_id] for action_id in self._scopes):
            if self._table.action_ids[action.preamble.name] == declared.get("action_id"):
                entry.action.action.action_id = action.preamble.id
                for parameter, text in zip(action.params, declared["action_data"], strict=False):
                    value = encode_number(int(text, 16) % 2**parameter.bitwidth)
                    entry.action.action.params.add(param_id=parameter.id, value=value)
        return entry

    def write(self, kind: int, entry: p4r.TableEntry) -> None:
        if entry.idle_timeout_ns:
            raise invalid(f"{self._name} has no idle time-outs")
        if entry.HasField("counter_data"):
            self._require_direct("direct_counter")
        config = entry.meter_config if entry.HasField("meter_config") else None
        if config is not None:
            self._require_direct("direct_meter")
            check_meter_config(config)
        if entry.is_default_action:
            self._write_default(kind, entry)
            return
        if self._info.is_const_table:
            raise P4RuntimeError(StatusCode.PERMISSION_DENIED, f"{self._name} has constant entries")
        match = self._match(entry)
        call = None
        if kind != p4r.Update.DELETE:
            call = self._action_call(entry, wrong_scope=p4i.ActionRef.DEFAULT_ONLY)
        if kind != p4r.Update.INSERT:
            self._require(match)
        elif match in self._written:
            raise P4RuntimeError(StatusCode.ALREADY_EXISTS, f"{self._name} has this entry already")
        elif len(self._written) >= self._info.size:
            raise P4RuntimeError(StatusCode.RESOURCE_EXHAUSTED, f"{self._name} is full")
        with self._pipeline.locked():
            if call:
                self._table.set(match, *call)
                self._written[match] = _canonical(entry)
                if self._table.has_meters:
                    configure_meter(self._table.meter(match), config)
            else:
                self._table.remove(match)
                del self._written[match]
        if call and entry.HasField("counter_data"):
            self.write_direct(p4r.DirectCounterEntry(table_entry=entry, data=entry.counter_data))

    def _write_default(self, kind: int, entry: p4r.TableEntry) -> None:
        if kind != p4r.Update.MODIFY or entry.match or entry.priority:
            raise invalid("a default entry can only be modified, and has no match or priority")
        if self._info.const_default_action_id:
            raise P4RuntimeError(
                StatusCode.PERMISSION_DENIED, f"{self._name}'s default is constant"
            )
        call = (
            self._action_call(entry, p4i.ActionRef.TABLE_ONLY) if entry.HasField("action") else None
        )
        with self._pipeline.locked():
            if call:
                self._table.set(None, *call)
            else:
                self._table.reset_default()
        self._default = _canonical(entry) if call else self._declared_default()

    def _require_direct(self, kind: str) -> None:
        if kind not in self.direct_resources:
            raise invalid(f"{self._name} has no {kind.replace('_', ' ')}")

    def _require(self, match: Match) -> Match:
        if match not in self._written:
            raise not_found(f"{self._name} has no such entry")
        return match

    def _match(self, entry: p4r.TableEntry) -> Match:
        given = {field.field_id: field for field in entry.match}
        known = {field.id for field in self._info.match_fields}
        if len(given) < len(entry.match) or not given.keys() <= known:
            raise invalid(f"a match field is given twice, or is not one of {self._name}'s")
        parts = [
            _match_field(field, kind, given.get(field.id))
            for field, kind in zip(self._info.match_fields, self._kinds, strict=True)
        ]
        ordered = not {"ternary", "optional", "range"}.isdisjoint(self._kinds)
        if ordered != (entry.priority > 0) or entry.priority < 0:
            raise invalid(f"an entry of {self._name} {'needs a' if ordered else 'has no'} priority")
        values, masks = tuple(value for value, _ in parts), tuple(mask for _, mask in parts)
        return Match(values, masks, entry.priority or sum(mask.bit_count() for mask in masks))

    def _action_call(self, entry: p4r.TableEntry, wrong_scope: int) -> tuple[int, list[int]]:
        call = entry.action.action
        if call.action_id not in self._scopes:
            raise invalid(f"the entry needs one of {self._name}'s actions")
        action = self._actions[call.action_id]
        if self._scopes[call.action_id] == wrong_scope:
            message = f"{action.preamble.name} cannot be used in this kind of entry"
            raise P4RuntimeError(StatusCode.PERMISSION_DENIED, message)
        given = {parameter.param_id: parameter.value for parameter in call.params}
        if len(given) < len(call.params) or given.keys() != {p.id for p in action.params}:
            raise invalid(f"{action.preamble.name} needs each of its parameters once")
        arguments = [decode_number(given[p.id], p.bitwidth, p.name) for p in action.params]
        return self._table.action_ids[action.preamble.name], arguments

    def _select(self, query: p4r.TableEntry) -> list[tuple[Match | None, p4r.TableEntry]]:
        if query.is_default_action:
            return [(None, self._default)]
        if self._info.is_const_table and query.table_id:
            raise unimplemented("reading constant entries")
        if not query.match:
            return [(m, e) for m, e in self._written.items() if query.priority in (0, e.priority)]
        match = self._match(query)
        return [(match, self._written[match])] if match in self._written else []

    def _counts(self, match: Match | None) -> p4r.CounterData:
        entry = self._table.entry(match)
        return p4r.CounterData(packet_count=entry.packets, byte_count=entry.bytes)

    def read(self, query: p4r.TableEntry) -> Iterator[p4r.Entity]:
        for match, entry in self._select(query):
            entity = p4r.Entity(table_entry=entry)
            if query.HasField("counter_data") and "direct_counter" in self.direct_resources:
                entity.table_entry.counter_data.CopyFrom(self._counts(match))
            if query.HasField("meter_config") and (config := self._meter_config(match)):
                entity.table_entry.meter_config.CopyFrom(config)
            yield entity

    def _meter_config(self, match: Match | None) -> p4r.MeterConfig | None:
        return meter_config(self._table.meter(match)) if match and self._table.has_meters else None

    def read_direct(
        self, query: p4r.DirectCounterEntry | p4r.DirectMeterEntry
    ) -> Iterator[p4r.Entity]:
        is_counter = isinstance(query, p4r.DirectCounterEntry)
        self._require_direct("direct_counter" if is_counter else "direct_meter")
        if query.table_entry.match:
            self._require(self._match(query.table_entry))
        for match, entry in self._select(query.table_entry):
            key = _canonical(entry)
            key.ClearField("action")
            if is_counter:
                counter = p4r.DirectCounterEntry(table_entry=key, data=self._counts(match))
                yield p4r.Entity(direct_counter_entry=counter)
            else:
                meter = p4r.DirectMeterEntry(table_entry=key, config=self._meter_config(match))
                yield p4r.Entity(direct_meter_entry=meter)

    def write_direct(self, update: p4r.DirectCounterEntry | p4r.DirectMeterEntry) -> None:
        key = update.table_entry
        if isinstance(update, p4r.DirectMeterEntry):
            self._require_direct("direct_meter")
            meter = self._table.meter(self._require(self._match(key)))
            with self._pipeline.locked():
                configure_meter(meter, update.config if update.HasField("config") else None)
            return
        self._require_direct("direct_counter")
        match = None if key.is_default_action else self._require(self._match(key))
        entry = self._table.entry(match)
        with self._pipeline.locked():
            entry.packets, entry.bytes = update.data.packet_count, update.data.byte_count


def _match_field(field: p4i.MatchField, kind: str, given: p4r.FieldMatch | None) -> tuple[int, int]:
    """Returns a field's part of a Match. Only omitting it means "don't care" (section 9.1.1)."""
    if given is None and kind != "exact":
        return 0, 2**field.bitwidth - 1 if kind == "range" else 0
    if given is None or not given.HasField(kind):  # type: ignore[arg-type]
        raise invalid(f"{field.name} needs a match of kind {kind}")
    if kind == "range":
        ends = (given.range.low, given.range.high)
        low, high = (decode_number(end, field.bitwidth, field.name) for end in ends)
        if low > high or high - low == 2**field.bitwidth - 1:
            raise invalid(f"{field.name} has a range that is empty, or that holds every value")
        return low, high
    value = decode_number(getattr(given, kind).value, field.bitwidth, field.name)
    length = given.lpm.prefix_len if kind == "lpm" else field.bitwidth
    if not 0 < length <= field.bitwidth:
        raise invalid(f"{field.name} cannot have a prefix of {length} bits")
    mask = prefix_mask(field.bitwidth, length)
    if kind == "ternary":
        mask = decode_number(given.ternary.mask, field.bitwidth, field.name)
    if not mask or value & ~mask:
        raise invalid(f"{field.name} has an empty mask, or a value with bits outside it")
    return value, mask
