"""The entries of indirect counters, meters and registers (sections 9.3, 9.4 and 9.7)."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from finsy.proto import p4r
from grpc import StatusCode

from netfold_switch.compiler.layout import Storage
from netfold_switch.native import BucketStruct, MeterStruct
from netfold_switch.p4runtime.bytestrings import decode_number, encode_number
from netfold_switch.p4runtime.status import P4RuntimeError, invalid
from netfold_switch.resources import ZeroedArray


class ArrayEntries(ABC):
    """One array of the program. An entry that has no index stands for all its elements."""

    KIND: ClassVar[str]  # P4Runtime calls the entity KIND_entry, and its id KIND_id.

    def __init__(self, array_id: int, array: ZeroedArray) -> None:
        self._id, self._array = array_id, array

    def write(self, entry: Any) -> None:
        for index in self._indexes(entry):
            self._store(self._address(index), entry)

    def read(self, query: Any) -> Iterator[p4r.Entity]:
        for index in self._indexes(query):
            entity = p4r.Entity()
            entry = getattr(entity, f"{self.KIND}_entry")
            setattr(entry, f"{self.KIND}_id", self._id)
            entry.index.index = index
            self._load(self._address(index), entry)
            yield entity

    @abstractmethod
    def _store(self, address: int, entry: Any) -> None: ...

    @abstractmethod
    def _load(self, address: int, entry: Any) -> None: ...

    def _address(self, index: int) -> int:
        return self._array.address + index * self._array.stride_bytes

    def _indexes(self, entry: Any) -> range:
        index = entry.index.index
        if not entry.HasField("index"):
            return range(self._array.size)
        if index < 0:
            raise invalid(f"a {self.KIND}'s index is not negative")
        if index >= self._array.size:
            raise P4RuntimeError(StatusCode.OUT_OF_RANGE, f"the {self.KIND} has no index {index}")
        return range(index, index + 1)


class CounterEntries(ArrayEntries):
    KIND = "counter"

    def _store(self, address: int, entry: Any) -> None:
        words = (ctypes.c_uint64 * 2).from_address(address)
        words[:] = [entry.data.packet_count, entry.data.byte_count]

    def _load(self, address: int, entry: Any) -> None:
        entry.data.packet_count, entry.data.byte_count = (ctypes.c_uint64 * 2).from_address(address)


class MeterEntries(ArrayEntries):
    KIND = "meter"

    def _store(self, address: int, entry: Any) -> None:
        config = entry.config if entry.HasField("config") else None
        configure_meter(MeterStruct.from_address(address), config)

    def _load(self, address: int, entry: Any) -> None:
        if config := meter_config(MeterStruct.from_address(address)):
            entry.config.CopyFrom(config)


class RegisterEntries(ArrayEntries):
    KIND = "register"

    def __init__(self, array_id: int, array: ZeroedArray, storage: Storage) -> None:
        super().__init__(array_id, array)
        self._bits, self._size_bytes = storage.bits, storage.size_bytes
        self._order: Any = "big" if storage.wide else "little"

    def _store(self, address: int, entry: Any) -> None:
        if entry.data.WhichOneof("data") != "bitstring":
            raise invalid("a register's data is a bitstring")
        number = decode_number(entry.data.bitstring, self._bits, "the register's data")
        ctypes.memmove(address, number.to_bytes(self._size_bytes, self._order), self._size_bytes)

    def _load(self, address: int, entry: Any) -> None:
        number = int.from_bytes(ctypes.string_at(address, self._size_bytes), self._order)
        entry.data.bitstring = encode_number(number)


def check_meter_config(config: p4r.MeterConfig) -> None:
    if not (0 <= config.cir <= config.pir and min(config.cburst, config.pburst) >= 0):
        raise invalid("a meter's numbers are not negative, and its pir is at least its cir")


def configure_meter(meter: MeterStruct, config: p4r.MeterConfig | None) -> None:
    """Fills the meter's buckets. A meter without a config marks every packet green."""
    if config is not None:
        check_meter_config(config)
        meter.committed = BucketStruct(config.cir, config.cburst, config.cburst)
        meter.peak = BucketStruct(config.pir, config.pburst, config.pburst)
    meter.is_configured = config is not None


def meter_config(meter: MeterStruct) -> p4r.MeterConfig | None:
    if not meter.is_configured:
        return None
    low, high = meter.committed, meter.peak
    return p4r.MeterConfig(
        cir=int(low.per_s), cburst=int(low.burst), pir=int(high.per_s), pburst=int(high.burst)
    )
