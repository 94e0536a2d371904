"""The running controller: a loop that decides, one for each switch, and one for the jobs."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from netfold.collective.control.messages import Heartbeat, HeartbeatReply
from netfold.errors import NetfoldError
from netfold.units import format_duration
from netfold_controller.clock import Clock
from netfold_controller.event_log import EventLog
from netfold_controller.jobs.launching import JobOptions
from netfold_controller.jobs.scheduler import Scheduler
from netfold_controller.memory.groups import Owner
from netfold_controller.memory.manager import MemoryManager
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.memory.replies import news_tag, reply_to
from netfold_controller.network import Network, check_fit
from netfold_controller.policy_runner import PolicyRunner
from netfold_controller.store import Store, StoreError
from netfold_controller.switches.connection import Connection, SwitchError, connect
from netfold_controller.switches.election import Candidate, stored_identity
from netfold_controller.switches.entries import queries
from netfold_controller.switches.program import Program
from netfold_controller.switches.reconciler import Reconciler, tables_of

_DECIDE_EVERY_S = 1.0  # as profiles change, even when no job comes or goes
_RECONNECT_S = 0.2
_MAX_REST_S = 0.25
_HEAR_STORED_GROUPS_S = 2.0
_log = logging.getLogger(__name__)


class Controller:
    """Joins the memory manager, the policy, the scheduler and the switches on one event loop.

    A failure in any of them is logged, kept in `problems` and retried. None stops the others.
    """

    def __init__(
        self,
        network: Network,
        program: Program,
        store: Store,
        policy: PolicyChoice | None,
        jobs: JobOptions | None = None,
    ) -> None:
        """With no policy given, it goes on with the one in the store."""
        check_fit(network, program.limits, program.is_binary)
        # This raises InputError if the program lacks a table.
        queries(tables_of(program.limits), program.table_names)
        self.now_at = Clock()
        self.store, self._program = store, program
        self.manager = MemoryManager(
            network, program.limits, store, random.SystemRandom(), self.now_at()
        )
        self.event_log = EventLog(self.manager)
        self.scheduler = Scheduler(
            jobs or JobOptions.default(network), store, self.manager, self.event_log, self.now_at
        )
        self.now_at.on_step += [
            part.shift_clock for part in (self.manager, self.event_log, self.scheduler)
        ]
        stored = PolicyChoice.model_validate_json(store.setting("policy") or "{}")
        self.policy, self._policy_is_new = PolicyRunner(policy or stored), policy is not None
        self.connections: dict[str, Connection] = {}
        self.problems: dict[str, str] = {}  # by the part at fault, such as the store or a switch
        self.ready = asyncio.Event()  # every switch has been reconciled once
        self._needs_decision = asyncio.Event()
        self._needs_grant = asyncio.Event()
        self._needs_writes = {name: asyncio.Event() for name in network.switches}
        self._waiting: dict[asyncio.Event, tuple[str, str]] = {}  # heartbeats, and what each knows
        self._unheard = set(self.manager.groups)
        self._hears_until_s = time.monotonic() + _HEAR_STORED_GROUPS_S * bool(self._unheard)
        self._has_heard_all = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.event_log.record(self.now_at(), "the controller started")
        if self._policy_is_new:
            await self.set_policy(self.policy.choice)
        loops: dict[str, Callable[[], Awaitable[None]]] = {
            "deciding": self._decide,
            "granting": self._grant,
            "running jobs": self._advance_jobs,
        }
        identity = stored_identity(self.store)
        for name in self._needs_writes:
            loops[f"writing {name}"] = partial(self._hold_switch, name, Candidate(identity))
        self.now_at.tick()
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._repeat(*loop)) for loop in loops.items()]
                yield
                for task in tasks:
                    task.cancel()
        finally:
            await self.policy.stop()

    async def heartbeat(
        self, group_id: str, heartbeat: Heartbeat, owner: Owner | None = None
    ) -> HeartbeatReply:
        """Replies when there is news for the group, or when it has waited as long as it asked."""
        known = self.manager.groups.get(group_id)
        before = known.progress if known else None
        if self.manager.record_heartbeat(group_id, heartbeat, self.now_at(), owner):
            self._needs_decision.set()
        if group := self.manager.groups.get(group_id):
            self.scheduler.record_heartbeat(group, before)
        self._unheard.discard(group_id)
        if not self._unheard:
            self._has_heard_all.set()
        if self.manager.recalls:
            self._needs_grant.set()
        if heartbeat.wait_s and news_tag(self.manager, group_id) == heartbeat.news:
            self._waiting[news := asyncio.Event()] = group_id, heartbeat.news
            try:
                await _wait(news, heartbeat.wait_s)
            finally:
                del self._waiting[news]
        return reply_to(self.manager, group_id)

    def leave(self, *group_ids: str) -> None:
        if not self.manager.groups.keys().isdisjoint(group_ids):
            self._needs_decision.set()
        for group_id in group_ids:
            self.manager.remove(group_id, self.now_at())
        for event, (group_id, _) in self._waiting.items():
            if group_id in group_ids:
                event.set()

    async def set_policy(self, choice: PolicyChoice) -> None:
        """Raises InputError, and keeps the old policy, if the new one cannot be loaded."""
        runner = PolicyRunner(choice)
        await runner.start()
        try:
            self.store.save_setting("policy", choice.model_dump_json())
            runner, self.policy = self.policy, runner
        finally:
            await runner.stop()
        self.event_log.record(self.now_at(), f"the policy is now {choice.name}")
        self._needs_decision.set()

    def _report(self, part: str, problem: object = None) -> None:
        """Logs a problem when it first appears, and again when it is gone."""
        if problem and self.problems.get(part) != str(problem):
            _log.warning("%s", problem)
            self.problems[part] = str(problem)
        elif not problem and part in self.problems:
            del self.problems[part]
            _log.info("%s works again", part)

    async def _repeat(self, part: str, one_round: Callable[[], Awaitable[None]]) -> None:
        """Runs one of the loops. Not even a bug in it ends the controller."""
        while True:
            try:
                await one_round()
                self._report(part)
            except Exception as error:
                if part not in self.problems:
                    _log.exception("%s failed", part)
                self._report(part, f"{part} failed ({error!r}), and is being tried again")
                await asyncio.sleep(_DECIDE_EVERY_S)

    def _expire(self) -> None:
        if stall_s := self.now_at.tick():
            self.manager.excuse_silence(stall_s, self.now_at())
            text = f"the controller stalled for {format_duration(stall_s)}; leases stand"
            _log.warning("%s", text)
            self.event_log.record(self.now_at(), text)
        self.manager.expire(self.now_at())

    async def _decide(self) -> None:
        """A policy that hangs holds up only this loop."""
        await _wait(self._needs_decision, _DECIDE_EVERY_S)
        # Until a stored group has reported, a policy would move its slots for want of its profile.
        await _wait(self._has_heard_all, self._hears_until_s - time.monotonic(), clear=False)
        async with _then_resting():
            self._expire()
            policy, snapshot = self.policy, self.manager.snapshot(self.now_at())
            try:
                self.manager.adopt(await policy.decide(snapshot), snapshot)
                self._report("the policy")
            except NetfoldError as error:
                if policy is self.policy:
                    self.manager.explain_undecided(str(error))
                    self._report("the policy", f"{error}; the last good allocation stands")
            self._needs_grant.set()

    async def _grant(self) -> None:
        await _wait(self._needs_grant, min(_DECIDE_EVERY_S, self.manager.timer_at - self.now_at()))
        async with _then_resting():
            self._expire()
            try:
                self.manager.grant(self.now_at())
                self._report("the store")
            except StoreError as error:
                self._report("the store", f"{error}; running jobs keep their leases")
            for event in self._needs_writes.values():
                event.set()
            self._publish()
            self.event_log.observe(self.now_at())

    async def _advance_jobs(self) -> None:
        scheduler = self.scheduler
        try:
            if ended_groups := await scheduler.advance():
                self.leave(*ended_groups)
            self._report("the runner")
        except (NetfoldError, OSError) as error:
            self._report("the runner", f"{error}; jobs wait or run on meanwhile")
            await asyncio.sleep(_DECIDE_EVERY_S)
        await _wait(scheduler.wakeup, scheduler.poll_interval_s)

    async def _hold_switch(self, name: str, candidate: Candidate) -> None:
        """Keeps a switch up to date, until the connection fails."""
        access = self.manager.network.switches[name]
        try:
            async with connect(name, access, self._program, candidate) as connection:
                await self._reconcile(name, connection)
        except SwitchError as error:
            self._report(f"switch {name}", f"switch {name} at {access.p4runtime}: {error}")
            if self.ready.is_set():  # A switch may start a moment after the controller.
                self.event_log.record_outage(self.now_at(), name, str(error))
        finally:
            self.connections.pop(name, None)
            self.manager.disconnect(name)
        self._publish()
        await asyncio.sleep(_RECONNECT_S)

    async def _reconcile(self, name: str, connection: Connection) -> None:
        """After any failure the caller connects again, and that reads the switch anew."""
        found = await connection.read(tables_of(self.manager.limits))
        reconciler = Reconciler(self.manager, name, found)
        self._needs_decision.set()
        while True:
            change = reconciler.next_change()
            await connection.delete(change.deletes)
            await connection.insert(change.inserts)
            reconciler.confirm(change)
            self.connections[name] = connection
            self._report(f"switch {name}")
            self._report(f"writing {name}")
            self.event_log.record_recovery(self.now_at(), name)
            if len(self.connections) == len(self._needs_writes):
                self.ready.set()
            if change.inserts:
                self._publish()
            await _wait(self._needs_writes[name], 0 if change.is_partial else None)

    def _publish(self) -> None:
        for event, (group_id, known) in self._waiting.items():
            if news_tag(self.manager, group_id) != known:
                event.set()


async def _wait(event: asyncio.Event, timeout_s: float | None, clear: bool = True) -> None:
    """Waits for the event or the time-out. Even if the event is set, others get a turn."""
    await asyncio.sleep(0)
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    if clear:
        event.clear()


@asynccontextmanager
async def _then_resting() -> AsyncIterator[None]:
    """Rests for as long as the block took, so that groups that come and go cannot fill the loop."""
    began_s = time.monotonic()
    yield
    await asyncio.sleep(min(time.monotonic() - began_s, _MAX_REST_S))
