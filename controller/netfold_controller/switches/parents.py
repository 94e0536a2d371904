"""The other half of parents.p4."""

from collections.abc import Iterator

from netfold_controller.memory.leases import Lease, Region
from netfold_controller.switches.entries import Entry, table_entry

TABLE = "parents.leases"


def entries(lease: Lease, region: Region) -> Iterator[Entry]:
    if parent := region.parent:
        yield table_entry(TABLE, {"lease": lease.id}, "ascend", **vars(parent))
