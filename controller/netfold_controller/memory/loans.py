"""Decides which borrowers keep their leases, and on what terms the others get new ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.leases import Lease, Loan
from netfold_controller.memory.member_table import MemberTable


class Lending(NamedTuple):
    """A group that may borrow the region of the lease `owner`, on these terms."""

    group: GroupRecord
    owner: Lease
    loan: Loan


def plan_loans(
    borrowers: Iterable[GroupRecord],
    owned: Mapping[str, Lease],
    current: Mapping[str, Lease],
    recalled: Iterable[Lease],
    table: MemberTable,
) -> Iterator[Lending]:
    """Yields the loans that can be made of the `owned` leases, and counts them in `table`.

    A group keeps its present loan for as long as that owner's lease stands. A seat is not given out
    again while a lease that has it may still be on a switch.
    """
    taken: defaultdict[int, set[int]] = defaultdict(set)
    for lease in (*current.values(), *recalled):
        if lease.loan:
            taken[lease.loan.owner].add(lease.loan.seat)
    for group in borrowers:
        owner = owned.get(group.borrows_from or "")
        if not owner or owner.slots < 2 * group.tree.span:
            continue
        if refusal := table.refusal(group):
            group.refuse(refusal)
            continue
        loan = current[group.id].loan if group.id in current else None
        if not loan or loan.owner != owner.id:
            seat = next((n for n in range(1, owner.slots) if n not in taken[owner.id]), None)
            if seat is None:
                continue
            loan = Loan(owner.id, seat)
            taken[owner.id].add(seat)
        table.add(group)
        yield Lending(group, owner, loan)
