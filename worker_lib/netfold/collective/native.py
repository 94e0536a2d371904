"""The C half of the worker. Each structure here mirrors the one of its name in a header."""

import ctypes
from ctypes import (
    POINTER,
    c_bool,
    c_double,
    c_int,
    c_size_t,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum
from pathlib import Path
from weakref import finalize

from netfold import collective
from netfold.errors import NetfoldError

Element = IntEnum(
    "Element",
    "float32 float16 bfloat16 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64",
    start=0,
)


WalkKind = IntEnum("WalkKind", "WHOLE BY_SHARD INTERLEAVED PAIRED", start=0)


class Shard(ctypes.Structure):
    _fields_ = (
        ("source", c_void_p),
        ("target", c_void_p),
        ("length", c_uint64),
        ("member", c_uint32),
    )


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("length", c_uint64),
        ("element", c_uint32),
        ("words", c_uint32),
        ("lane_bits", c_uint32),
        ("rank", c_uint32),
        ("ranks", c_uint32),
        ("divisor", c_uint32),
        ("shards", c_void_p),
        ("shard_count", c_uint32),
        ("copies", c_bool),
        ("arrived", c_void_p),
        ("landed", c_void_p),
    )


class Walk(ctypes.Structure):
    _fields_ = (
        ("first", c_uint64),
        ("partner_first", c_uint64),
        ("depth", c_uint32),
        ("kind", c_uint32),
    )


class View(ctypes.Structure):
    _fields_ = (("tensor", POINTER(Tensor)), ("partner", POINTER(Tensor)), ("walk", Walk))


class Feed(ctypes.Structure):
    _fields_ = (("methods", c_void_p), ("source", c_void_p), ("raw", c_bool), ("shards", c_void_p))


class StreamConfig(ctypes.Structure):
    _fields_ = (
        ("lease", c_uint64),
        ("secret", c_uint64),
        ("key", c_uint64),
        ("member", c_uint32),
        ("members", c_uint32),
        ("words", c_uint32),
        ("window", c_uint32),
        ("lead", c_uint32),
        ("slots", c_uint32),
        ("span", c_uint32),
        ("short_asks", c_bool),
    )


class Throughput(ctypes.Structure):
    """Leaves out the fields that only C uses."""

    _fields_ = (("blocks_per_s", c_double), ("count", c_uint64), ("alerts", c_uint64))


class StreamStatus(ctypes.Structure):
    _fields_ = (
        ("state", c_uint32),
        ("frontier", c_uint32),
        ("provisional", c_uint32),
        ("shares_region", c_bool),
        ("holds_region", c_bool),
        ("runs", c_uint64),
        ("next_block", c_uint64),
        ("retransmits", c_uint64),
        ("bad_packets", c_uint64),
        ("failed_checks", c_uint64),
        ("progress_s", c_double),
        ("last_reply_s", c_double),
        ("timer_s", c_double),
        ("min_round_trip_s", c_double),
        ("round_trip_total_s", c_double),
        ("round_trips", c_uint64),
        ("throughput", Throughput),
    )


class PacketBuffer(ctypes.Structure):
    _fields_ = (("bytes", c_void_p), ("capacity", c_size_t), ("count", c_size_t))


class Batch(ctypes.Structure):
    _fields_ = (("header_only", PacketBuffer), ("full", PacketBuffer))


class HostStatus(ctypes.Structure):
    _fields_ = (
        ("tasks", c_uint64),
        ("waiting", c_uint32),
        ("misled", c_uint32),
        ("to_wake", c_uint64),
    )


class Ballot(ctypes.Structure):
    _fields_ = (
        ("salt", c_uint64),
        ("lease", c_uint64),
        ("partner", c_uint64),
        ("ring_share", c_double),
        ("min_split_bytes", c_double),
        ("order", c_uint32),
        ("divided", c_uint16),
        ("nonfinite", c_uint16),
    )


class Segment(ctypes.Structure):
    _fields_ = (
        ("host", c_void_p),
        ("walk", Walk),
        ("first", c_uint64),
        ("count", c_uint64),
        ("position", c_uint32),
        ("members", c_uint32),
        ("chunk_blocks", c_uint32),
        ("row_bytes", c_uint32),
        ("rows", c_void_p),
        ("row_spans", c_void_p),
        ("shard_spans", c_void_p),
    )


class RingStatus(ctypes.Structure):
    _fields_ = (
        ("state", c_uint32),
        ("agreed", c_uint32),
        ("received_bytes", c_uint64),
        ("sent_bytes", c_uint64),
    )


class Loop(ctypes.Structure):
    _fields_ = (
        ("stream", c_void_p),
        ("udp", c_void_p),
        ("ring", c_void_p),
        ("host", c_void_p),
        ("doorbells", c_void_p),
        ("seat", c_int),
        ("from_previous", c_int),
        ("to_next", c_int),
        ("interrupt", c_int),
    )


_BLOCKS = (POINTER(Tensor), c_uint64, c_size_t, c_void_p)
# These may take long, so they release the GIL.
_SLOW = {
    "scan_blocks": (None, *_BLOCKS),
    "encode_blocks": (None, *_BLOCKS, c_void_p),
    "add_blocks": (None, *_BLOCKS, c_void_p),
    "decode_blocks": (None, *_BLOCKS, c_void_p),
    "host_work": (c_bool, c_void_p),
    "loop_run": (c_bool, POINTER(Loop), c_uint64, c_double),
}
# These keep it, since a busy training thread would be slow to give it back.
_QUICK = {
    "sum_rows": (None, POINTER(Tensor), c_void_p, c_void_p),
    "reset_floating_point": (None,),
    "stream_new": (c_void_p, POINTER(StreamConfig)),
    "stream_free": (None, c_void_p),
    "stream_status": (POINTER(StreamStatus), c_void_p),
    "stream_restart": (None, c_void_p, c_uint32, c_uint32),
    "stream_limit_flight": (None, c_void_p, c_uint32),
    "stream_begin": (None, c_void_p, POINTER(Feed), c_uint64, c_uint64, c_uint64, c_double),
    "stream_chain": (None, c_void_p, POINTER(Feed), c_uint64, c_uint64),
    "stream_emit": (None, c_void_p, c_double, POINTER(Batch)),
    "stream_receive": (None, c_void_p, c_void_p, c_size_t, c_double),
    "stream_copy_result": (c_size_t, c_void_p, c_uint32, c_void_p),
    "stream_apply_replay": (None, c_void_p, c_void_p, c_size_t, c_uint32, c_double),
    "host_memory_bytes": (c_size_t,),
    "host_new": (c_void_p, c_void_p, c_uint32, c_uint32),
    "host_free": (None, c_void_p),
    "host_status": (POINTER(HostStatus), c_void_p),
    "host_attach": (None, c_void_p, POINTER(Tensor), POINTER(Tensor)),
    "host_publish": (None, c_void_p, c_uint64),
    "host_published": (c_uint64, c_void_p),
    "host_feed_new": (c_void_p, c_void_p),
    "host_feed_free": (None, c_void_p),
    "host_feed_open": (None, c_void_p, POINTER(Walk), c_uint64, c_uint64, c_uint32),
    "host_feed_close": (None, c_void_p),
    "ring_new": (c_void_p,),
    "ring_free": (None, c_void_p),
    "ring_status": (POINTER(RingStatus), c_void_p),
    "ring_begin_round": (None, c_void_p, POINTER(Segment), c_void_p),
    "ring_begin_sum": (None, c_void_p),
    "ring_advance": (None, c_void_p),
    "ring_outgoing": (c_size_t, c_void_p, c_void_p),
    "ring_incoming": (c_size_t, c_void_p, c_void_p),
    "ring_sent": (None, c_void_p, c_size_t),
    "ring_received": (None, c_void_p, c_size_t),
    "ring_doorbells": (None, c_void_p, c_void_p),
    "udp_new": (c_void_p, c_int, c_int),
    "udp_free": (None, c_void_p),
}


def load(path: Path) -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(path))
    for prototype, signatures in ((ctypes.CFUNCTYPE, _SLOW), (ctypes.PYFUNCTYPE, _QUICK)):
        for name, signature in signatures.items():
            setattr(loaded, name, prototype(*signature)((name, loaded)))
    return loaded


def _installed_path() -> Path:
    # An editable install keeps this package in two folders: the sources, and what was built.
    for folder in collective.__path__:
        if (path := Path(folder) / "libcollective.so").exists():
            return path
    raise NetfoldError("netfold's C code is not built; run `pip install .` in the checkout")


library = load(_installed_path())
TENSOR_FEED, SHARD_FEED, HOST_FEED = (
    ctypes.addressof(c_void_p.in_dll(library, f"{name}_feed"))
    for name in ("tensor", "shard", "host")
)


def allocate(owner: object, kind: str, *arguments: object) -> int:
    """Returns a handle from `KIND_new`, and has `KIND_free` called when `owner` is collected."""
    handle: int | None = getattr(library, f"{kind}_new")(*arguments)
    if not handle:
        raise MemoryError(f"no memory for a {kind}")
    finalize(owner, getattr(library, f"{kind}_free"), handle).atexit = False
    return handle
