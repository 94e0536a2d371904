"""The entries of leases.p4, which admit a lease's packets to its region."""

from collections.abc import Iterator

from netfold_controller.memory.leases import Lease, Member, Region
from netfold_controller.switches.entries import SwitchEntry, table_entry
from netfold_controller.switches.results import multicast_id
from netfold_controller.switches.targets import Limits

TABLE = "leases.members"


def entries(lease: Lease, region: Region, limits: Limits) -> Iterator[SwitchEntry]:
    """Yields an entry for each member of the region, and one for the switch's parent."""

    def key(member: Member) -> dict[str, int]:
        return {
            "lease": lease.id,
            "rank": member.rank,
            "port": member.port,
            "secret": member.secret,
        }

    ports = [member.port for member in region.members]
    home_pipe = {"home": limits.home_port(ports)} if limits.pipes > 1 else {}
    for index, member in enumerate(region.members):
        yield table_entry(
            TABLE,
            key(member),
            "admit",
            base=region.base,
            starts=lease.starts,
            cells=lease.cells,
            own_bit=1 << index,
            all_ranks=(1 << len(region.members)) - 1,
            results=multicast_id(lease, region),
            **home_pipe,
        )
    if region.parent:
        yield table_entry(TABLE, key(region.parent), "relay", results=multicast_id(lease, region))
