"""The running controller: a loop that decides, one for each switch, and one for the jobs."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from netfold.collective.control.messages import Heartbeat, HeartbeatReply
from netfold.errors import NetfoldError
from netfold_controller.event_log import EventLog
from netfold_controller.jobs.scheduler import JobOptions, Scheduler
from netfold_controller.memory.groups import Owner
from netfold_controller.memory.manager import MemoryManager
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.memory.replies import news_tag, reply_to
from netfold_controller.network import Network, check_fit
from netfold_controller.policy_runner import PolicyRunner
from netfold_controller.store import Store, StoreError
from netfold_controller.switches.connection import Connection, SwitchError, connect
from netfold_controller.switches.entries import queries
from netfold_controller.switches.program import Program
from netfold_controller.switches.reconciler import Reconciler, tables_of

_DECIDE_EVERY_S = 1.0  # as profiles change, even when no job comes or goes
_RECONNECT_S = 0.2
_log = logging.getLogger(__name__)


class MonotonicClock:
    """Gives seconds since the epoch that never jump, so that setting the date expires no lease."""

    def __init__(self) -> None:
        self._offset_s = time.time() - time.monotonic()

    def __call__(self) -> float:
        return time.monotonic() + self._offset_s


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
        self.now_at = MonotonicClock()
        self.store, self._program = store, program
        self.manager = MemoryManager(
            network, program.limits, store, random.SystemRandom(), self.now_at()
        )
        self.event_log = EventLog(self.manager)
        self.scheduler = Scheduler(
            jobs or JobOptions.default(network), store, self.manager, self.event_log, self.now_at
        )
        stored = PolicyChoice.model_validate_json(store.setting("policy") or "{}")
        self.policy, self._policy_is_new = PolicyRunner(policy or stored), policy is not None
        self.connections: dict[str, Connection] = {}
        self.problems: dict[
            str, str
        ] = {}  # keyed by the part at fault: the policy, the store or a switch
        self.ready = asyncio.Event()  # every switch has been reconciled once
        self._needs_decision = asyncio.Event()
        self._needs_grant = asyncio.Event()
        self._needs_writes = {name: asyncio.Event() for name in network.switches}
        self._waiting: dict[asyncio.Event, tuple[str, str]] = {}  # heartbeats, and what each knows

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self._policy_is_new:
            await self.set_policy(self.policy.choice)
        try:
            async with asyncio.TaskGroup() as group:
                loops = [self._decision_loop(), self._grant_loop(), self._job_loop()]
                loops += map(self._switch_loop, self._needs_writes)
                tasks = [group.create_task(loop) for loop in loops]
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
        if self.manager.recalls:
            self._needs_grant.set()
        if heartbeat.wait_s and news_tag(self.manager, group_id) == heartbeat.news:
            self._waiting[news := asyncio.Event()] = group_id, heartbeat.news
            try:
                await _wait(news, heartbeat.wait_s)
            finally:
                del self._waiting[news]
        return reply_to(self.manager, group_id)

    def leave(self, group_id: str) -> None:
        self.manager.remove(group_id, self.now_at())
        self._needs_decision.set()
        self._publish()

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

    async def _decision_loop(self) -> None:
        """A policy that hangs holds up only this loop."""
        while True:
            await _wait(self._needs_decision, _DECIDE_EVERY_S)
            self.manager.expire(self.now_at())
            policy, snapshot = self.policy, self.manager.snapshot(self.now_at())
            try:
                self.manager.adopt(await policy.decide(snapshot), snapshot)
                self._report("the policy")
            except NetfoldError as error:
                if policy is self.policy:
                    self.manager.explain_undecided(str(error))
                    self._report("the policy", f"{error}; the last good allocation stands")
            self._needs_grant.set()

    async def _grant_loop(self) -> None:
        while True:
            await _wait(
                self._needs_grant, min(_DECIDE_EVERY_S, self.manager.timer_at - self.now_at())
            )
            self.manager.expire(self.now_at())
            try:
                self.manager.grant(self.now_at())
                self._report("the store")
            except StoreError as error:
                self._report("the store", f"{error}; running jobs keep their leases")
            self.event_log.observe(self.now_at())
            for event in self._needs_writes.values():
                event.set()
            self._publish()

    async def _job_loop(self) -> None:
        scheduler = self.scheduler
        while True:
            try:
                for group_id in await scheduler.advance():
                    self.leave(group_id)
                self._report("the runner")
            except (NetfoldError, OSError) as error:
                self._report("the runner", f"{error}; jobs wait or run on meanwhile")
                await asyncio.sleep(_DECIDE_EVERY_S)
            await _wait(scheduler.wakeup, scheduler.poll_interval_s)

    async def _switch_loop(self, name: str) -> None:
        access = self.manager.network.switches[name]
        while True:
            try:
                async with connect(name, access, self._program) as connection:
                    await self._reconcile(name, connection)
            except SwitchError as error:
                self._report(f"switch {name}", f"switch {name} at {access.p4runtime}: {error}")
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
            if len(self.connections) == len(self._needs_writes):
                self.ready.set()
            if change.inserts:
                self._publish()
            await _wait(self._needs_writes[name], None)

    def _publish(self) -> None:
        for event, (group_id, known) in self._waiting.items():
            if news_tag(self.manager, group_id) != known:
                event.set()


async def _wait(event: asyncio.Event, timeout_s: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    event.clear()
