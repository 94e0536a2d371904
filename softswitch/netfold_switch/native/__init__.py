"""The C half of the switch: tables, externs, the traffic managers and the packet loop."""

import ctypes
from ctypes import POINTER, c_bool, c_double, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64
from ctypes import c_void_p as pointer
from enum import IntEnum
from importlib.resources import as_file, files

DROP_PORT = 511
FIRST_CLONE_SESSION, CLONE_SESSIONS = 2**16, 2**15
ARCHITECTURES = ("v1model", "tna")
HASH_ALGORITHMS = ("csum16", "xor16", "identity", "crc16", "crc32")
HASH_BYTES = 32  # of `struct hash`


class InstanceType(IntEnum):
    """The clones and later passes among the instance types of v1model.c."""

    INGRESS_CLONE = 1
    EGRESS_CLONE = 2
    RECIRCULATED = 4
    RESUBMITTED = 6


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


class PacketStruct(ctypes.Structure):
    """Matches `struct packet` in packet.h."""

    _fields_ = (
        ("frame", pointer),
        ("origin", pointer),
        ("now_us", c_uint64),
        ("frame_bytes", c_uint32),
        ("port", c_uint32),
        ("instance", c_uint32),
        ("instance_type", c_uint32),
        ("payload", pointer),
        ("payload_bytes", c_uint32),
        ("length_bytes", c_uint32),
        ("truncation", c_uint32),
        ("egress_port", c_uint32),
        ("group", c_uint32),
        ("bypass_egress", c_uint32),
        ("clone_session", c_uint32),
        ("clone_list", c_uint32),
        ("resubmit_list", c_uint32),
        ("recirculate_list", c_uint32),
    )


class ProgramStruct(ctypes.Structure):
    """Matches `struct program` in packet.h."""

    FUNCTIONS = ("ingress", "egress", "deparse_ingress", "deparse", "inherit", "copy_egress_fields")
    _fields_ = (
        *((name, pointer) for name in FUNCTIONS),
        ("state_bytes", c_size_t),
        ("growth_bytes", c_size_t),
        ("architecture", c_uint32),
        ("ports_per_pipe", c_uint32),
        ("recirculation_port", c_uint32),
    )


class BucketStruct(ctypes.Structure):
    """Matches `struct bucket` in externs.c."""

    _fields_ = (("per_s", c_double), ("burst", c_double), ("tokens", c_double))


class MeterStruct(ctypes.Structure):
    """Matches `struct meter` in externs.c."""

    _fields_ = (
        ("is_configured", c_uint64),
        ("filled_us", c_uint64),
        ("committed", BucketStruct),
        ("peak", BucketStruct),
    )


class PortStruct(ctypes.Structure):
    """Matches `struct port` in outbox.h."""

    _fields_ = (
        ("number", c_int32),
        ("socket", c_int32),
        ("datagrams", c_bool),
        ("offload", c_bool),
        ("loss", c_double),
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
    "pipeline_set_group": (None, pointer, c_uint32, pointer, c_size_t),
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
