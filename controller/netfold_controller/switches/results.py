"""The entries of results.p4, which address each copy of a result."""

from collections.abc import Iterator

from netfold_controller.memory.leases import Lease, Region
from netfold_controller.switches.entries import MulticastGroup, SwitchEntry, table_entry

TABLE = "results.members"


def multicast_id(lease: Lease, region: Region) -> int:
    """Returns the id of a region's multicast group.

    Owned regions never overlap, so the number of any slot in one is unique. The owner takes the
    first, and each borrower that of its seat. One is added because 0 means no group.
    """
    return region.base + (lease.loan.seat if lease.loan else 0) + 1


def entries(lease: Lease, region: Region) -> Iterator[SwitchEntry]:
    """Yields the region's multicast group, and an entry for each member."""
    replicas = sorted((member.port, member.rank) for member in region.members)
    yield MulticastGroup(multicast_id(lease, region), tuple(replicas))
    for member in region.members:
        yield table_entry(
            TABLE,
            {"lease": lease.id, "rank": member.rank},
            "deliver",
            mac=member.mac,
            address=member.address,
            port=member.udp_port,
            secret=member.secret,
        )
