"""What all the ranks of a group must agree on before they sum anything."""

from dataclasses import dataclass

from netfold.collective.codec.numbers import NumberFormat
from netfold.collective.protocol.layout import Layout
from netfold.collective.protocol.ring import CHUNK_BYTES, SEGMENT_BYTES


@dataclass(frozen=True)
class GroupConfig:
    """These values are the same on every rank of a group."""

    layout: Layout
    key: int  # salts the check word
    timeout_s: float
    numbers: NumberFormat = NumberFormat()  # noqa: RUF009 (it is frozen)
    switch_only: bool = False
    segment_bytes: int = SEGMENT_BYTES
    chunk_bytes: int = CHUNK_BYTES

    @property
    def segment_blocks(self) -> int:
        return self.segment_bytes // self.numbers.block_bytes

    @property
    def chunk_blocks(self) -> int:
        return self.chunk_bytes // self.numbers.block_bytes
