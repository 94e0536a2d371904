"""The entries of sharing.p4, which say who owns a region and who borrows it."""

from netfold_controller.memory.leases import Lease
from netfold_controller.switches.entries import SwitchEntry, table_entry

TABLE = "sharing.roles"


def entry(lease: Lease) -> SwitchEntry:
    """Returns the entry of a lease whose region is shared. Any other lease needs none."""
    return table_entry(TABLE, {"lease": lease.id}, "borrow" if lease.loan else "own")
