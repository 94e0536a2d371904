"""P4Runtime, through finsy. Nothing else in the controller talks to a switch."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import finsy
from finsy.gnmiclient import GNMIClientError
from finsy.proto import p4r

from netfold.errors import NetfoldError
from netfold_controller.network import SwitchConfig, SwitchTls
from netfold_controller.switches.entries import SwitchEntry, TableNames, decode, encode, queries
from netfold_controller.switches.program import Program

_UPDATES_PER_WRITE = 200  # each failure has a status, and they must all fit one reply
_CONNECT_TIMEOUT_S = 30.0  # a switch may have to compile the program first

# These are in the order of `Outcome` in p4src/shared/outcomes.p4.
OUTCOMES = (
    "forwarded",
    "added",
    "completed",
    "resent",
    "waiting",
    "echoed",
    "sent_up",
    "sent_down",
    "no_lease",
    "out_of_range",
    "stale",
    "wrong_length",
    "damaged",
    "malformed",
    "foreign",
    "no_route",
    "busy",
    "released",
)


class SwitchError(NetfoldError):
    """The switch is unreachable or rejected a request, so what it holds is now unknown."""


class Connection:
    """Reads and writes one switch, as its primary P4Runtime client.

    A failed request raises finsy's error, which `connect` turns into SwitchError when it leaves the
    block. A failed write may have been applied in part.
    """

    def __init__(self, switch: finsy.Switch, names: TableNames) -> None:
        self.switch: Any = switch  # the types that finsy declares for `read` do not iterate
        self._names = names

    async def read(self, tables: Sequence[str]) -> list[SwitchEntry]:
        """Returns every entry of these tables, and every multicast group."""
        return [
            decode(table, entity)
            for table, query in queries(tables, self._names).items()
            async for entity in self.switch.read(query)
        ]

    async def insert(self, entries: Sequence[SwitchEntry]) -> None:
        await self._write(p4r.Update.INSERT, entries)

    async def delete(self, entries: Sequence[SwitchEntry]) -> None:
        await self._write(p4r.Update.DELETE, entries)

    async def _write(self, kind: p4r.Update.Type.ValueType, entries: Sequence[SwitchEntry]) -> None:
        entities = (encode(entry, self._names, self.switch.p4info) for entry in entries)
        updates = (p4r.Update(type=kind, entity=entity) for entity in entities)
        while batch := list(itertools.islice(updates, _UPDATES_PER_WRITE)):
            await self.switch.write(batch)

    async def outcomes(self) -> dict[str, int]:
        """Returns how many packets have had each outcome."""
        counters = [entry async for entry in self.switch.read(finsy.P4CounterEntry("outcomes"))]
        counts = {entry.index: entry.packet_count for entry in counters}
        return {name: counts.get(index, 0) for index, name in enumerate(OUTCOMES)}

    async def packets_by_lease(self, table: str) -> dict[int, int]:
        """Returns the sum of a table's direct counters for each lease id."""
        totals: dict[int, int] = {}
        query = finsy.P4TableEntry(self._names.full_name(table), counter_data=finsy.P4CounterData())
        async for entry in self.switch.read(query):
            lease = entry["lease"]
            count = entry.counter_data.packet_count if entry.counter_data else 0
            totals[lease] = totals.get(lease, 0) + count
        return totals


def credentials_of(tls: SwitchTls) -> finsy.GRPCCredentialsTLS:
    return finsy.GRPCCredentialsTLS(
        cacert=tls.ca, cert=tls.cert, private_key=tls.key, target_name_override=tls.name
    )


@asynccontextmanager
async def connect(name: str, config: SwitchConfig, program: Program) -> AsyncIterator[Connection]:
    """Connects to a switch, and loads the program unless the switch already runs it.

    It raises SwitchError if that fails, if a request in the block fails, or if the connection is
    lost. A lost connection interrupts the block wherever it is waiting.
    """
    tls, was_connected = config.tls, False
    options = finsy.SwitchOptions(
        p4info=program.p4info,  # type: ignore[arg-type]  # it goes to P4Schema, which takes it
        p4blob=program.json_path,
        device_id=config.device_id,
        channel_credentials=credentials_of(tls) if tls else None,
    )
    switch = finsy.Switch(name, config.p4runtime, options)
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT_S) as timeout, switch:
            if not (switch.is_up and switch.is_primary):
                raise SwitchError(
                    "another controller holds it" if switch.is_up else "it did not take the program"
                )
            was_connected = True
            timeout.reschedule(None)
            switch.ee.on(finsy.SwitchEvent.CHANNEL_DOWN, lambda _: _expire_now(timeout))
            try:
                yield Connection(switch, program.table_names)
            finally:
                switch.ee.remove_all_listeners()
    except TimeoutError:
        if was_connected:
            raise SwitchError("the connection was lost") from None
        hint = ", or one side refuses the other's TLS" if tls else ""
        raise SwitchError(f"it does not answer{hint}") from None
    except asyncio.CancelledError:
        # When loading the program fails, finsy cancels its own tasks and passes that on.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise SwitchError("it did not take the program; its own log may say why") from None
    except finsy.P4ClientError as error:
        causes = {detail.message for detail in error.details.values()} or {error.message}
        raise SwitchError(f"{error.code.name}: {'; '.join(sorted(causes))}") from None
    except (RuntimeError, GNMIClientError, asyncio.InvalidStateError) as error:
        raise SwitchError(str(error)) from error


def _expire_now(timeout: asyncio.Timeout) -> None:
    if not timeout.expired():
        timeout.reschedule(0)
