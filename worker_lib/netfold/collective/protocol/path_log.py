"""What a rank tells its user of the path that the group takes, and why."""

from collections import deque

from netfold.collective.protocol.messages import LeaseOffer


class PathLog:
    """Describes the current path, and queues one warning for each period on the ring."""

    def __init__(self) -> None:
        self.description = ""
        self.warnings: deque[str] = deque(maxlen=8)
        self.remark = ""  # on the collectives that take the ring although there is a lease
        self._warned = False

    def note_shards_on_ring(self, switch_is_selective: bool) -> None:
        if switch_is_selective:
            self.remark = "sharded collectives take the host ring whenever that is as quick"
        else:
            self.remark = "sharded collectives take the host ring: the switch's program lacks them"

    def note_switch(self, offer: LeaseOffer, beside_ring: bool) -> None:
        self._warned = False
        how = "lent it another group's" if offer.borrowed else "granted"
        self.description = (
            f"through the switch at {offer.host}:{offer.port}: the controller {how}"
            f" {2 * offer.window * offer.span} slots, and every rank reaches it"
        )
        if offer.borrowed:
            self.description += "; the ring takes over while those slots are busy"
        elif beside_ring:
            self.description += "; the ring sums a share of each large tensor"

    def note_ring(self, reason: str) -> None:
        """An empty reason means that the ranks are only between two leases."""
        if reason or not self.description:
            self.description = f"on the host ring: {reason or 'a lease is on its way'}"
        if reason and not self._warned:
            self.warnings.append(reason)
            self._warned = True
