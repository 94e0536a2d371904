"""The real memory manager, store and reconcilers. Each write to a switch is an event of its own."""

import random
from dataclasses import replace

from finsy.proto import p4r

from netfold_controller.memory.manager import MemoryManager
from netfold_controller.memory.policies import Budget
from netfold_controller.memory.policies.policy import why_cannot_borrow
from netfold_controller.memory.replies import reply_to
from netfold_controller.store import Store
from netfold_controller.switches.reconciler import Reconciler

_EPOCH_AT = 1.8e9
_WRITE_S = 2e-5


def _lent(decision, groups, dice):
    """Makes most groups that can borrow from one of them do so."""
    slots, borrows = dict(decision.slots), {}
    owners = [group for group in groups if slots[group.id]]
    owner = max(owners, key=lambda g: (len(g.switches), dice.random()), default=None)
    for group in groups if owner else ():
        can_borrow = group is not owner and not why_cannot_borrow(group, owner, slots[owner.id])
        if can_borrow and dice.random() < 0.9:
            slots[group.id], borrows[group.id] = 0, owner.id
    return replace(decision, slots=slots, borrows=borrows)


class Controller:
    def __init__(self, world):
        self._world, self._store = world, Store(None)
        self._life = 0  # events from before a crash do nothing
        self.manager = None
        self.start()

    @property
    def _now_at(self):
        return _EPOCH_AT + self._world.clock.now_s

    def start(self):
        if self.manager:
            return
        rng = random.Random(self._world.dice.getrandbits(64))
        self.manager = MemoryManager(
            self._world.network, self._world.shipped.limits, self._store, rng, self._now_at
        )
        self._reconcilers, self._writing = {}, set()
        self._settle()

    def crash(self, lose_store):
        self.manager, self._life = None, self._life + 1
        if lose_store:
            self._store = Store(None)

    def lose(self, name):
        if self.manager:
            self._reconcilers.pop(name, None)
            self._writing.discard(name)
            self.manager.disconnect(name)

    def heartbeat(self, group, heartbeat):
        if not self.manager:
            return None
        if self.manager.record_heartbeat(group, heartbeat, self._now_at):
            self.reallocate(only_newcomers=True)
        else:
            self._settle()
        return reply_to(self.manager, group)

    def leave(self, group):
        if self.manager:
            self.manager.remove(group, self._now_at)
            self._settle()

    def reallocate(self, only_newcomers=False):
        """A policy that rolls dice."""
        if not self.manager:
            return
        dice, snapshot = self._world.dice, self.manager.snapshot(self._now_at)
        budget = Budget(snapshot)
        for group in dice.sample(snapshot.groups, len(snapshot.groups)):
            kept = group.slots if only_newcomers or dice.random() < 0.3 else 0
            budget.raise_to(group, kept or dice.randint(0 if group.slots else 4, 24), "dice")
        decision = budget.decision()
        if self._world.lends:
            decision = _lent(decision, snapshot.groups, dice)
        self.manager.adopt(decision, snapshot)
        self._settle()

    def _settle(self):
        connected = False
        for name, switch in self._world.switches.items():
            if switch.up and name not in self._reconcilers:
                self._reconcilers[name], connected = (
                    Reconciler(self.manager, name, switch.read()),
                    True,
                )
        if connected and self.manager.groups:
            self.reallocate(only_newcomers=True)
        self.manager.expire(self._now_at)
        self.manager.grant(self._now_at)
        for name, reconciler in self._reconcilers.items():
            if name not in self._writing:
                change = reconciler.next_change()
                updates = [(p4r.Update.DELETE, entry) for entry in change.deletes]
                updates += [(p4r.Update.INSERT, entry) for entry in change.inserts]
                self._writing.add(name)
                self._write(self._life, name, reconciler, change, updates)

    def _write(self, life, name, reconciler, change, updates):
        if life != self._life or self._reconcilers.get(name) is not reconciler:
            return
        if updates:
            self._world.switches[name].write(*updates[0])
            self._world.clock.after(
                _WRITE_S, self._write, life, name, reconciler, change, updates[1:]
            )
        else:
            reconciler.confirm(change)
            self._writing.discard(name)
