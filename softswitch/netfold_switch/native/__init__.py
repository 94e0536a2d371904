"""The C half of the switch: tables, replication and the packet loop."""

import ctypes
from ctypes import POINTER, c_bool, c_int, c_int32, c_int64, c_size_t, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as pointer
from importlib.resources import as_file, files

DROP_PORT = 511


class EntryStruct(ctypes.Structure):
    """Matches `struct entry` in tables.h. The action's parameters follow it in memory."""

    _fields_ = (
        ("packets", c_uint64),
        ("bytes", c_uint64),
        ("action", c_uint32),
        ("hit", c_uint32),
        ("priority", c_int64),
        ("next", pointer),
    )


class ProgramStruct(ctypes.Structure):
    """Matches `struct program` in pipeline.h."""

    _fields_ = (
        ("ingress", pointer),
        ("egress", pointer),
        ("state", pointer),
        ("saved_state", pointer),
        ("egress_state_bytes", c_size_t),
        ("growth_bytes", c_size_t),
    )


class PortStruct(ctypes.Structure):
    """Matches `struct port` in outbox.h."""

    _fields_ = (
        ("number", c_int32),
        ("socket", c_int32),
        ("datagrams", c_bool),
        ("offload", c_bool),
        ("loss", ctypes.c_double),
    )


with as_file(files(__name__) / "libdataplane.so") as _path:
    library = ctypes.CDLL(str(_path))

for _name, (_result, *_arguments) in {
    "table_new": (pointer, c_bool, c_size_t, c_size_t, c_size_t),
    "table_free": (None, pointer),
    "table_default": (POINTER(EntryStruct), pointer),
    "table_insert": (POINTER(EntryStruct), pointer, pointer, pointer, c_int64),
    "table_remove": (None, pointer, POINTER(EntryStruct)),
    "pipeline_new": (pointer,),
    "pipeline_free": (None, pointer),
    "pipeline_lock": (None, pointer),
    "pipeline_unlock": (None, pointer),
    "pipeline_load": (None, pointer, POINTER(ProgramStruct)),
    "pipeline_set_group": (None, pointer, c_uint16, pointer, c_size_t),
    "pipeline_inject": (
        c_size_t,
        pointer,
        pointer,
        c_size_t,
        c_uint32,
        c_uint64,
        pointer,
        c_size_t,
    ),
    "run_ports": (c_int, pointer, POINTER(PortStruct), c_size_t, c_int),
}.items():
    getattr(library, _name).restype = _result
    getattr(library, _name).argtypes = _arguments
