"""Multicast groups and clone sessions (section 9.5)."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from finsy.proto import p4r
from grpc import StatusCode

from netfold_switch.native import CLONE_SESSIONS, DROP_PORT, FIRST_CLONE_SESSION
from netfold_switch.p4runtime.status import P4RuntimeError, invalid, not_found, unimplemented
from netfold_switch.pipeline import SwitchPipeline

_MAX_INSTANCE = 2**16 - 1


class _Kind(NamedTuple):
    name: str
    id_field: str
    max_id: int
    first_group: int  # among the pipeline's groups


_KINDS = {
    "multicast_group_entry": _Kind("multicast group", "multicast_group_id", 2**16 - 1, 0),
    "clone_session_entry": _Kind(
        "clone session", "session_id", CLONE_SESSIONS - 1, FIRST_CLONE_SESSION
    ),
}


class ReplicationEntries:
    """Checks the entries of the packet replication engine, and keeps them in the pipeline."""

    def __init__(self, pipeline: SwitchPipeline) -> None:
        self._pipeline = pipeline
        self._written: dict[_Kind, dict[int, p4r.PacketReplicationEngineEntry]] = {
            kind: {} for kind in _KINDS.values()
        }

    def write(self, update_type: int, entry: p4r.PacketReplicationEngineEntry) -> None:
        kind, number, group = _unpack(entry)
        written = self._written[kind]
        if not 0 < number <= kind.max_id:
            raise invalid(f"a {kind.name}'s id is from 1 to {kind.max_id}")
        if update_type == p4r.Update.INSERT and number in written:
            raise P4RuntimeError(StatusCode.ALREADY_EXISTS, f"{kind.name} {number} exists")
        if update_type != p4r.Update.INSERT and number not in written:
            raise not_found(f"there is no {kind.name} {number}")
        if update_type == p4r.Update.DELETE:
            self._pipeline.set_group(kind.first_group + number, [])
            del written[number]
            return
        session = entry.clone_session_entry
        if session.packet_length_bytes or session.class_of_service:
            raise unimplemented("a clone session's length or class of service")
        replicas = [(int.from_bytes(r.port) or r.egress_port, r.instance) for r in group.replicas]
        if len(set(replicas)) < len(replicas):
            raise invalid(f"a {kind.name} has the same replica twice")
        if any(port >= DROP_PORT or instance > _MAX_INSTANCE for port, instance in replicas):
            raise invalid("a replica's port or instance is out of range")
        self._pipeline.set_group(kind.first_group + number, replicas)
        written[number] = entry

    def read(self, query: p4r.PacketReplicationEngineEntry) -> Iterator[p4r.Entity]:
        kind, wanted, _ = _unpack(query)
        written = self._written[kind]
        if wanted and wanted not in written:
            raise not_found(f"there is no {kind.name} {wanted}")
        for number in [wanted] if wanted else written:
            yield p4r.Entity(packet_replication_engine_entry=written[number])


def _unpack(entry: p4r.PacketReplicationEngineEntry) -> tuple[_Kind, int, Any]:
    field = entry.WhichOneof("type") or "multicast_group_entry"
    kind, group = _KINDS[field], getattr(entry, field)
    return kind, getattr(group, kind.id_field), group
