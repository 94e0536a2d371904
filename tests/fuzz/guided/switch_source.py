"""Writes a programmed switch out as source, so that clang can instrument the compiled P4.

`program.ll` is what the switch gives LLVM, except that its addresses are read from variables.
`program.h` gives those variables their registers and tables, and lists the leases' senders.
"""

import ctypes
import re
from dataclasses import replace
from unittest.mock import patch

from finsy.proto import p4r

from bmv2_tests.leases import FIXED_ENTRIES, entries_of, frame_from, make_lease
from netfold_controller.memory.leases import Loan
from netfold_controller.switches import sharing
from netfold_lab.scapy_layer import Netfold
from netfold_switch import native
from netfold_switch.compiler import program as compiler
from tests.seeded.switch import InProcessSwitch

_REGION_SLOTS = 8


def _leases(limits):
    """One has blocks of several slots, and one has a parent and ends where the registers do."""
    leases = [
        make_lease(2, 0, _REGION_SLOTS),
        make_lease(3, 64, _REGION_SLOTS, min(7, limits.max_cells)),
        make_lease(2, limits.slots - _REGION_SLOTS, _REGION_SLOTS, parent=True),
    ]
    if limits.sharing:
        leases.append(replace(make_lease(2, 0, _REGION_SLOTS), loan=Loan(leases[0].id, seat=1)))
    return leases


def _entries(leases, limits):
    yield from FIXED_ENTRIES
    if limits.sharing:
        yield sharing.entry(leases[0])
    for lease in leases:
        yield from entries_of(lease, limits, grows_packets=lease is leases[0])


def _array(kind, values):
    return f"({kind}[]){{{', '.join(f'{value}u' for value in [*values, 0])}}}"


def _table_statements(table, arguments):
    exact, key_words, parameter_words, size = map(int, arguments)
    variable = f"at_{table.handle}"
    yield f"{variable} = table_new({exact}, {key_words}, {parameter_words}, {size});"
    for match in table._entries:
        entry = table.entry(match)
        start = ctypes.addressof(entry) + ctypes.sizeof(entry)
        words = (ctypes.c_uint64 * (parameter_words + 2 * key_words)).from_address(start)
        given = variable, int(not match), f"{entry.action}u", entry.priority, parameter_words
        yield f"set_entry({', '.join(map(str, given))}, {key_words}, {_array('uint64_t', words)});"


def _sender_statements(lease):
    region = lease.regions[0]
    yield f"add_region({region.base}, {lease.slots});"
    for sender in filter(None, [*region.members, region.parent]):
        fields = {"lease": lease.id, "rank": sender.rank, "secret": sender.secret}
        frame = frame_from(sender, bytes(Netfold(**fields, lanes=[1] * 64 * lease.cells)))
        yield f"add_sender({sender.port}, {_array('uint8_t', frame)}, {len(frame)});"


def _header(switch, table_calls, leases, limits):
    compiled = switch._compiled
    resources, loaded = compiled.resources, compiled.native
    registers = [array for array, _ in resources.registers.values()]
    counters, tables = resources.counters.values(), resources.tables.values()
    addresses = [array.address for array in (*registers, *counters)] + [t.handle for t in tables]
    functions = [name for name in loaded.FUNCTIONS if getattr(loaded, name)]
    numbers = [name for name, _ in loaded._fields_ if name not in loaded.FUNCTIONS]
    fields = [f".{name} = (void *){name}" for name in functions]
    fields += [f".{name} = {getattr(loaded, name)}" for name in numbers]

    body = [f"pipeline_load(pipeline, &(struct program){{{', '.join(fields)}}});"]
    body += (f"at_{a.address} = new_register({a.size}, {a.stride_bytes});" for a in registers)
    body += (f"at_{a.address} = calloc({a.size}, {a.stride_bytes});" for a in counters)
    for table, call in zip(tables, table_calls, strict=True):
        body += _table_statements(table, call.args)
    for group, replicas in switch.pipeline._groups.items():
        body.append(f"set_group({group}, {_array('uint8_t', replicas)}, {len(replicas)});")
    body += (statement for lease in leases for statement in _sender_statements(lease))
    declarations = [f"static const size_t slots_per_pipe = {limits.slots};"]
    declarations += [f"void {name}(void);" for name in functions]
    declarations += [f"void *at_{address};" for address in addresses]
    return "\n".join([*declarations, "static void program_switch(void) {", *body, "}"])


def _relocated(module):
    for function in module.functions:
        if not function.is_declaration:
            function.attributes.add("sanitize_address")
    address = re.compile(r"inttoptr i64 (\d+) to ptr")
    text = str(module)
    variables = (f"@at_{number} = external global ptr" for number in set(address.findall(text)))
    return "\n".join([address.sub(r"load ptr, ptr @at_\1", text), *variables])


def write(program, folder):
    with (
        patch.object(compiler, "_compile", wraps=compiler._compile) as compiling,
        patch.object(native.library, "table_new", wraps=native.library.table_new) as making,
    ):
        switch = InProcessSwitch(program.json_path.read_bytes(), program, loops_back=True)
    leases = _leases(program.limits)
    for entry in _entries(leases, program.limits):
        switch.write(p4r.Update.INSERT, entry)
    (folder / "program.ll").write_text(_relocated(*compiling.call_args.args))
    (folder / "program.h").write_text(
        _header(switch, making.call_args_list, leases, program.limits)
    )
