"""Heartbeats for a group that has no ranks, to load the controller without starting processes."""

from typing import Any

from netfold.controller_client import ControllerClient
from netfold.timing import SLOT_BYTES


class FakeGroup:
    """Registers with the controller as rank 0 of a real group does, and never sends a tensor."""

    def __init__(
        self,
        client: ControllerClient,
        name: str,
        ranks: int,
        job: str = "",
        max_slots: int | None = None,
    ) -> None:
        self._client, self._name, self._ranks = client, name, ranks
        self._job, self._max_slots = job or name, max_slots
        self._reply: dict[str, Any] = {"news": "", "lease": None}

    @property
    def has_lease(self) -> bool:
        return self._reply["lease"] is not None

    @property
    def lease_id(self) -> int:
        return int(self._reply["lease"]["id"]) if self.has_lease else 0

    def send_heartbeat(self, wait_s: float = 0) -> None:
        """The controller holds its reply for up to `wait_s`, until it has something new to say."""
        heartbeat = {
            "job": self._job,
            "members": [{"host": "127.0.0.1", "port": 9}] * self._ranks,
            "block_bytes": SLOT_BYTES,
            "needs": {"max_slots": self._max_slots},
            "news": self._reply["news"],
            "holding": self.lease_id,
            "wait_s": wait_s,
        }
        self._reply = self._client.request("PUT", f"/v1/groups/{self._name}", heartbeat)

    def leave(self) -> None:
        self._client.request("DELETE", f"/v1/groups/{self._name}")
