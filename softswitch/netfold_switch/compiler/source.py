"""Reads a device config, and brings the JSON of earlier releases of p4c up to today's."""

import json
from typing import Any

from google.protobuf import empty_pb2, message, unknown_fields

from netfold_switch.compiler.layout import Json
from netfold_switch.errors import UnsupportedError

TNA_FORMAT_VERSION = 1

_DEVICE_DATA = 3  # the field of p4.tmp.P4DeviceConfig that holds the JSON
_OPTIONAL_SECTIONS = ("field_lists", "checksums", "calculations", "meter_arrays", "errors")
_UNSUPPORTED_SECTIONS = {
    "parse_vsets": "parser value sets",
    "learn_lists": "digests",
    "extern_instances": "user-defined externs",
}
_QUEUE_METADATA = ("enq_qdepth", "deq_qdepth", "priority")  # This switch has no queues.
_LATER_METADATA = {
    "mcast_grp": 16,
    "egress_rid": 16,
    "checksum_error": 1,
    "parser_error": 32,
    "enq_timestamp": 32,
    "ingress_global_timestamp": 48,
    "egress_global_timestamp": 48,
}
_CORE_ERRORS = (
    "NoError",
    "PacketTooShort",
    "NoMatch",
    "StackOutOfBounds",
    "HeaderTooShort",
    "ParserTimeout",
    "ParserInvalidArgument",
)


def read_source(device_config: bytes) -> Json:
    """Returns the program's JSON, or raises UnsupportedError for what the switch would not run."""
    source = json.loads(_unwrapped(device_config))
    for section in _OPTIONAL_SECTIONS:
        source.setdefault(section, [])
    if source.setdefault("architecture", "v1model") == "v1model":
        _reject_unsupported(source)
        _add_later_declarations(source)
    elif source["version"] != TNA_FORMAT_VERSION:
        raise UnsupportedError(f"version {source['version']} of the format of TNA programs")
    return source


def _unwrapped(device_config: bytes) -> bytes:
    """The P4 tutorials' client sends the JSON inside a P4DeviceConfig, as BMv2 once required."""
    try:
        fields: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(device_config))
    except message.DecodeError:
        return device_config
    return next((f.data for f in fields if f.field_number == _DEVICE_DATA), device_config)


def _reject_unsupported(source: Json) -> None:
    if any("action_ids" not in t for control in source["pipelines"] for t in control["tables"]):
        raise UnsupportedError("the JSON of p4c-bm, the compiler that p4c has replaced")
    if any(header["name"] == "intrinsic_metadata" for header in source["headers"]):
        raise UnsupportedError("a header intrinsic_metadata, as P4_14 programs declare")
    for section, construct in _UNSUPPORTED_SECTIONS.items():
        if source.get(section):
            raise UnsupportedError(f"{construct}, such as {source[section][0]['name']}")
    code = json.dumps(
        [source[part] for part in ("actions", "pipelines", "parsers", "calculations")]
    )
    for name in _QUEUE_METADATA:
        if json.dumps(["standard_metadata", name]) in code:
            raise UnsupportedError(f"queues, as standard_metadata.{name} needs")


def _add_later_declarations(source: Json) -> None:
    """Declares the metadata and errors that v1model has gained since the program was compiled."""
    types = {kind["name"]: kind for kind in source["header_types"]}
    headers = {header["name"]: header for header in source["headers"]}
    fields = types[headers["standard_metadata"]["header_type"]]["fields"]
    declared = {field[0] for field in fields}
    fields += [[name, bits] for name, bits in _LATER_METADATA.items() if name not in declared]
    codes = dict(source["errors"])
    for name in _CORE_ERRORS:
        codes.setdefault(name, max(codes.values(), default=-1) + 1)
    source["errors"] = list(codes.items())
