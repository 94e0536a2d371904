"""Sets up a switch in memory, so that one frame can be traced through it."""

import itertools
from contextlib import suppress
from ipaddress import IPv4Address

import finsy
from finsy.proto import p4i, p4r
from scapy.error import Scapy_Exception
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader

from netfold.collective.wire import CELL_BYTES
from netfold.errors import InputError
from netfold_controller.memory.leases import Lease, Member, Region
from netfold_controller.network import Endpoint, Network, SwitchConfig
from netfold_controller.switches import entries, forwarder
from netfold_controller.switches.program import Program
from netfold_controller.switches.reconciler import lease_entries
from netfold_lab.inspection.reader import SwitchReader
from netfold_lab.scapy_layer import Netfold
from netfold_switch.errors import ProgramError
from netfold_switch.p4runtime.entities import Entities
from netfold_switch.p4runtime.status import P4RuntimeError
from netfold_switch.trace import PacketTracer

_SWITCH = SwitchConfig(address=IPv4Address("10.0.0.254"), udp_port=20046, p4runtime="")
_HOSTS = [Endpoint(address=IPv4Address(f"10.0.0.{port}")) for port in (1, 2)]
_MEMBERS = tuple(
    Member(rank, 100 + rank, rank + 1, host.mac_number, int(host.address), udp_port=5000)
    for rank, host in enumerate(_HOSTS)
)
_LEASE = Lease(1, "sample", slots=4, span=1, cells=1, regions=(Region("s1", 0, _MEMBERS, None),))


def sample_contribution(rank: int) -> tuple[int, bytes]:
    """Returns the port and the frame of a rank's contribution under the sample lease."""
    member, lanes = _MEMBERS[rank], [rank + 1] * (CELL_BYTES // 4)
    check = (rank + 1) * (2**32 + 1)  # The switch adds it up, and only a rank would test it.
    source, destination = (mac.to_bytes(6) for mac in (member.mac, _SWITCH.mac_number))
    return member.port, bytes(
        Ether(src=source, dst=destination)
        / IP(src=str(_HOSTS[rank].address), dst=str(_SWITCH.address))
        / UDP(sport=member.udp_port, dport=_SWITCH.udp_port)
        / Netfold(lease=_LEASE.id, rank=rank, secret=member.secret, check=check, lanes=lanes)
    )


def with_sample_lease(program: Program) -> PacketTracer:
    """Returns a switch that has a lease of two ranks, and has counted rank 0's contribution."""
    schema = finsy.P4Schema(program.p4info)
    wanted = [
        *forwarder.entries(Network(switches={"s1": _SWITCH}), "s1"),
        *lease_entries(_LEASE, _LEASE.regions[0], program.limits, grows_packets=True),
    ]
    entities = [entries.encode(entry, program.table_names, schema) for entry in wanted]
    tracer = _tracer(program.json_path.read_bytes(), program.p4info, entities)
    tracer.trace(*sample_contribution(0))
    return tracer


def copy_of(reader: SwitchReader) -> PacketTracer:
    """Returns a switch with a running one's program, entries and groups, and empty registers."""
    p4info = reader.config.p4info
    tables = [table for table in p4info.tables if table.match_fields and not table.is_const_table]
    rows = [p4r.TableEntry(table_id=table.preamble.id) for table in tables]
    rows += [
        p4r.TableEntry(table_id=table.preamble.id, is_default_action=True)
        for table in tables
        if not table.const_default_action_id
    ]
    schema = finsy.P4Schema(p4info)
    queries = [p4r.Entity(table_entry=row) for row in rows]
    queries += [
        finsy.P4MulticastGroupEntry().encode(schema),
        finsy.P4CloneSessionEntry().encode(schema),
    ]
    return _tracer(reader.config.p4_device_config, p4info, reader.read(queries))


def _tracer(device_config: bytes, p4info: p4i.P4Info, entities: list[p4r.Entity]) -> PacketTracer:
    try:
        tracer = PacketTracer(device_config)
        writer = Entities(tracer.pipeline, tracer.program, p4info)
        for entity in entities:
            kind = p4r.Update.MODIFY if entity.table_entry.is_default_action else p4r.Update.INSERT
            writer.write(p4r.Update(type=kind, entity=entity))
    except (ProgramError, P4RuntimeError) as error:
        raise InputError(f"the program cannot be traced: {error}") from None
    return tracer


def read_frame(given: str, number: int) -> bytes:
    """Returns a frame that is given in hex, or frame `number` of a capture, counting from 1."""
    with suppress(ValueError):
        return bytes.fromhex(given)
    try:
        with RawPcapReader(given) as capture:
            for frame, _ in itertools.islice(capture, number - 1, None):
                return bytes(frame)
    except (OSError, Scapy_Exception) as error:
        cause = getattr(error, "strerror", None) or "it is not a capture"
        raise InputError(f"{given}: {cause}; give a pcap file, or a frame in hex") from None
    raise InputError(f"{given}: it has fewer than {number} frames")
