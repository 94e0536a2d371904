"""The other half of results.p4."""

from collections.abc import Iterator

from netfold_controller.memory.leases import Lease, Region
from netfold_controller.switches.entries import Entry, MulticastGroup, table_entry

TABLE = "results.members"


def multicast_id(region: Region) -> int:
    """Regions never overlap, so their bases need no second allocator. 0 means no group."""
    return region.base + 1


def entries(lease: Lease, region: Region) -> Iterator[Entry]:
    replicas = sorted((member.port, member.rank) for member in region.members)
    yield MulticastGroup(multicast_id(region), tuple(replicas))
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
