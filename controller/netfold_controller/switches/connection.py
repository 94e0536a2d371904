"""P4Runtime, through finsy. Nothing else in the controller talks to a switch."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import finsy
from finsy.gnmiclient import GNMIClientError
from finsy.proto import U128, p4r

from netfold.errors import NetfoldError
from netfold_controller.network import SwitchConfig, SwitchTls
from netfold_controller.switches import forwarder
from netfold_controller.switches.election import Candidate, new_identity
from netfold_controller.switches.entries import SwitchEntry, TableNames, decode, encode, queries
from netfold_controller.switches.program import Program

_UPDATES_PER_WRITE = 200  # each failure has a status, and they must all fit one reply
_CONNECT_TIMEOUT_S = 30.0  # a switch may have to compile the program first
_KEEPALIVE_S = 1.0
_MISSED_KEEPALIVES = 3
_OUTAGE_CODES = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")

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

    async def keep_alive(self) -> None:
        """Reads one entry every second, and returns when the switch leaves a read unanswered.

        finsy does not let us turn on gRPC's keepalive, and a server may forbid frequent pings.
        """
        query = queries([forwarder.OWN_ADDRESSES], self._names)[forwarder.OWN_ADDRESSES]

        async def read() -> None:
            with suppress(finsy.P4ClientError):  # A lost connection is reported by its stream.
                async for _ in self.switch.read(query):
                    pass

        while True:
            await asyncio.sleep(_KEEPALIVE_S)
            reading = asyncio.create_task(read())
            try:
                # Several short waits, so that a stall of our own process counts as only one.
                for _ in range(_MISSED_KEEPALIVES):
                    await asyncio.wait([reading], timeout=_KEEPALIVE_S)
                if not reading.done():
                    return
            finally:
                reading.cancel()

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


async def _bid(config: SwitchConfig, candidate: Candidate) -> int:
    """Asks the switch who its primary is, and returns the election id with which to take over."""
    credentials = credentials_of(config.tls) if config.tls else None
    async with finsy.P4Client(config.p4runtime, credentials, wait_for_ready=False) as client:
        with suppress(asyncio.InvalidStateError):  # Then `receive` raises the reason.
            no_bid = p4r.MasterArbitrationUpdate(device_id=config.device_id)
            await client.send(p4r.StreamMessageRequest(arbitration=no_bid))
        answer = (await client.receive()).arbitration
    is_held = answer.status.code == finsy.GRPCStatusCode.ALREADY_EXISTS
    if election_id := candidate.bid(U128.decode(answer.election_id), is_held):
        return election_id
    raise SwitchError("another controller holds it")


@asynccontextmanager
async def connect(
    name: str, config: SwitchConfig, program: Program, candidate: Candidate | None = None
) -> AsyncIterator[Connection]:
    """Becomes a switch's primary, and loads the program unless the switch already runs it.

    It raises SwitchError if that fails or if a request in the block fails. It does so too if the
    connection is lost, the switch stops answering or another controller takes it. Each of those
    interrupts the block wherever it is waiting.
    """
    outage = "it does not answer" + (", or one side refuses the other's TLS" if config.tls else "")

    def interrupt(cause: str) -> None:
        nonlocal outage
        if timeout.when() is None:
            outage = cause
            timeout.reschedule(0)

    async def watch(connection: Connection) -> None:
        await connection.keep_alive()
        interrupt("it has stopped answering")

    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT_S) as timeout:
            options = finsy.SwitchOptions(
                p4info=program.p4info,  # type: ignore[arg-type]  # P4Schema takes it
                p4blob=program.json_path,
                device_id=config.device_id,
                initial_election_id=await _bid(config, candidate or Candidate(new_identity())),
                channel_credentials=credentials_of(config.tls) if config.tls else None,
            )
            async with finsy.Switch(name, config.p4runtime, options) as switch:
                if not switch.is_up:
                    raise SwitchError("it did not take the program")
                if not switch.is_primary:
                    raise SwitchError("another controller holds it")
                timeout.reschedule(None)
                outage, events = "the connection was lost", finsy.SwitchEvent
                switch.ee.on(events.CHANNEL_DOWN, lambda _: interrupt("the connection was lost"))
                switch.ee.on(
                    events.BECOME_BACKUP, lambda _: interrupt("another controller took it")
                )
                connection = Connection(switch, program.table_names)
                watching = asyncio.create_task(watch(connection))
                try:
                    yield connection
                finally:
                    watching.cancel()
                    switch.ee.remove_all_listeners()
    except (TimeoutError, GNMIClientError, asyncio.InvalidStateError):
        raise SwitchError(outage) from None
    except asyncio.CancelledError:
        # When loading the program fails, finsy cancels its own tasks and passes that on.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise SwitchError("it did not take the program; its own log may say why") from None
    except finsy.P4ClientError as error:
        if error.code.name in _OUTAGE_CODES:
            raise SwitchError(outage) from None
        causes = "; ".join(sorted({detail.message for detail in error.details.values()}))
        raise SwitchError(
            f"it refused a request: {causes or error.message} ({error.code.name})"
        ) from None
    except RuntimeError as error:
        raise SwitchError(str(error)) from error
