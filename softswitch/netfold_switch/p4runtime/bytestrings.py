"""Numbers as P4Runtime sends them (section 8.4)."""

from grpc import StatusCode

from netfold_switch.p4runtime.status import P4RuntimeError


def decode_number(octets: bytes, bits: int, name: str) -> int:
    """Decodes a bytestring, which has at least one byte and any leading zeros."""
    number = int.from_bytes(octets)
    if not octets or number >> bits:
        raise P4RuntimeError(StatusCode.OUT_OF_RANGE, f"{name} does not fit bit<{bits}>")
    return number


def encode_number(number: int) -> bytes:
    """Returns the shortest bytestring, which is the one that a read must give."""
    return number.to_bytes(max(1, -(-number.bit_length() // 8)))
