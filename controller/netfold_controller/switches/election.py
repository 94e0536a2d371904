"""Chooses election ids, so that a controller takes its switches back and never takes another's.

A client that loses power leaves its stream open on the switch, which goes on treating it as the
primary until gRPC's keepalive ends it, by default two hours later. Only a higher id wins before
then. So each bid is higher than the last, and its low bits name the store that the controller runs
from. A live stream with other low bits belongs to some other controller, and is left alone.
"""

import secrets
from contextlib import suppress
from dataclasses import dataclass

from netfold_controller.store import Store, StoreError

_IDENTITIES = 2**32
# Tools such as the P4 tutorials' client bid below this. netfold's first release bid this.
_LOWEST_CONTROLLER_ID = 10


def new_identity() -> int:
    return _LOWEST_CONTROLLER_ID + 1 + secrets.randbelow(_IDENTITIES // 2)


def stored_identity(store: Store) -> int:
    """Returns the store's identity, which it is given on first use."""
    if known := store.setting("election_identity"):
        return int(known)
    identity = new_identity()
    with suppress(StoreError):  # A full disk must not keep the controller from its switches.
        store.save_setting("election_identity", str(identity))
    return identity


@dataclass
class Candidate:
    """Holds one controller's bids for one switch."""

    identity: int
    last_bid: int = 0

    def bid(self, highest: int, is_held: bool) -> int | None:
        """Returns an id above the switch's `highest`, or None if another controller holds it."""
        # If a twin that was restored from a backup has outbid this process, the twin wins.
        is_ours = highest % _IDENTITIES == self.identity and not 0 < self.last_bid < highest
        if is_held and not is_ours and highest >= _LOWEST_CONTROLLER_ID:
            return None
        term = max(highest, self.last_bid) // _IDENTITIES + 1
        self.last_bid = term * _IDENTITIES + self.identity
        return self.last_bid
