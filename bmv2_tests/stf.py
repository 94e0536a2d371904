"""Reads p4c's packet tests, whose format is called STF, as P4Runtime updates and frames."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from finsy.proto import p4r

from netfold_switch.p4runtime.bytestrings import encode_number


@dataclass
class PacketTest:
    steps: list = field(default_factory=list)  # an update, or a port and a frame to send into it
    expected: dict = field(default_factory=lambda: defaultdict(list))  # patterns of hex, by port

    def is_met_by(self, received):
        """`received` lists each port's frames in order. A port that expects "" may get any."""
        for port in {*received, *self.expected}:
            frames, patterns = received.get(port, []), self.expected[port]
            if patterns != [""] and not (
                len(frames) == len(patterns)
                and all(re.match(p, frame.hex()) for p, frame in zip(patterns, frames, strict=True))
            ):
                return False
        return True


def read_stf(text, p4info):
    test, nodes, groups = PacketTest(), [], defaultdict(list)
    for line in text.splitlines():
        match line.partition("#")[0].split():
            case ["packet", port, *digits]:
                test.steps.append((int(port), bytes.fromhex("".join(digits))))
            case ["expect", port, *digits]:
                test.expected[int(port)].append("".join(digits).lower().replace("*", "."))
            case ["add", *words]:
                test.steps.append(_update(table_entry=_table_entry(" ".join(words), p4info)))
            case ["mirroring_add", session, port]:
                replicas = [{"egress_port": int(port)}]
                entry = {"clone_session_entry": {"session_id": int(session), "replicas": replicas}}
                test.steps.append(_update(packet_replication_engine_entry=entry))
            case ["mc_node_create", instance, *ports]:
                nodes.append([{"egress_port": int(p), "instance": int(instance)} for p in ports])
            case ["mc_node_associate", group, node]:
                kind = p4r.Update.MODIFY if groups[group] else p4r.Update.INSERT
                groups[group] += nodes[int(node)]
                entry = {"multicast_group_id": int(group), "replicas": groups[group]}
                test.steps.append(
                    _update(kind, packet_replication_engine_entry={"multicast_group_entry": entry})
                )
            case [] | ["wait"] | ["mc_mgrp_create", _]:
                pass
            case _:
                raise ValueError(f"this STF command is unknown: {line}")
    return test


def _update(kind=p4r.Update.INSERT, **entity):
    return p4r.Update(type=kind, entity=entity)


def _find(items, name, name_of=lambda item: item.preamble.name):
    """STF may leave out the start of a name, and writes an index as $0."""
    wanted = "." + re.sub(r"\$(\d+)", r"[\1]", name)
    for item in items:
        if f".{name_of(item)}".endswith(wanted):
            return item
    raise ValueError(f"the P4Info has no {name}")


def _table_entry(text, p4info):
    name, priority, keys, action_name, arguments = re.fullmatch(
        r"(\S+) (?:(\d+) )?(.*?) ?([\w.]+)\((.*)\)", text
    ).groups()
    table = _find(p4info.tables, name)
    entry = p4r.TableEntry(table_id=table.preamble.id)
    for key, value in (word.rsplit(":", 1) for word in keys.split()):
        declared = _find(table.match_fields, key, lambda each: each.name)
        given, number = entry.match.add(field_id=declared.id), int(value.replace("*", "0"), 0)
        if declared.match_type == declared.TERNARY:
            ignored = int(re.sub(r"\w", "0", value).replace("*", "f"), 16)
            given.ternary.value = encode_number(number)
            given.ternary.mask = encode_number(2**declared.bitwidth - 1 & ~ignored)
            entry.priority = int(priority or 0) + 1
        elif declared.match_type == declared.LPM:
            given.lpm.value, given.lpm.prefix_len = encode_number(number), declared.bitwidth
        else:
            given.exact.value = encode_number(number)
    allowed = {reference.id for reference in table.action_refs}
    action = _find([each for each in p4info.actions if each.preamble.id in allowed], action_name)
    entry.action.action.action_id = action.preamble.id
    for parameter, value in re.findall(r"(\w+):(\w+)", arguments):
        param_id = _find(action.params, parameter, lambda each: each.name).id
        entry.action.action.params.add(param_id=param_id, value=encode_number(int(value, 0)))
    return entry
