import itertools
import json

import pytest

from netfold.collective.codec.numbers import NumberFormat
from netfold.collective.protocol.layout import Layout
from netfold.collective.protocol.lease import LeaseState
from netfold.collective.protocol.messages import LeaseOffer, Mailbox
from netfold.collective.protocol.session import DAMAGED, SILENT, SUM_LOST
from netfold.collective.protocol.stream import StreamState
from netfold_controller.memory import manager
from netfold_controller.switches import reconciler, sharing
from tests.harness.cases import SHARDED
from tests.seeded.switch import PROGRAM, TOFINO, ViolationError
from tests.seeded.world import World, run_schedules

SEEDS = range(300)


def test_no_schedule_gives_a_wrong_sum_or_hangs():
    totals = run_schedules(SEEDS)
    met = "reallocate pause_rank kill_switch kill_controller lose_store forget_slots"
    met += " switch_bytes ring_bytes retransmits fallbacks bad_packets failed_checks"
    met += " chained shortcuts reordered landed borrowed turned_away readvise"
    assert {*met.split(), SILENT, DAMAGED, SUM_LOST, "both paths"} <= totals.keys()
    assert all(totals[f"{collective} on a switch"] for collective in SHARDED)
    assert all(totals[f"a follower's {n}"] for n in ("switch_bytes", "ring_bytes", "fallbacks"))


def test_the_tofino_program_gives_the_same_sums_whatever_the_network_does():
    totals = run_schedules(range(60), shipped=TOFINO)
    assert min(totals[what] for what in ("switch_bytes", "retransmits", "reallocate")) > 0


def test_a_refused_rank_keeps_its_packets_in_flight_until_its_session_settles():
    mailbox = Mailbox(0, Layout.flat(2))
    lease = LeaseState(mailbox, NumberFormat(), key=1)
    mailbox.deliver(0, LeaseOffer(lease=1, window=4))
    lease.advance(0, in_session=False)
    lease.stream.restart(StreamState.REFUSED, 0)
    for now_s in (1, 10):
        lease.advance(now_s, in_session=True)
    assert lease.stream.state == StreamState.REFUSED
    for now_s in (11, 20):
        lease.advance(now_s, in_session=False)
    assert lease.stream.state == StreamState.PROBING


def test_a_schedule_replays_from_its_seed():
    first = World(5)
    outcome = first.run(), first.wires.packets, first.clock.now_s
    second = World(5)
    assert (second.run(), second.wires.packets, second.clock.now_s) == outcome


def test_a_missing_duplicate_check_is_caught():
    program = json.loads(PROGRAM.json_path.read_text())
    conditions = program["pipelines"][0]["conditionals"]
    (check,) = (node for node in conditions if "own_bit" in json.dumps(node["expression"]))
    check["expression"] = {"type": "bool", "value": True}
    with pytest.raises(ViolationError, match="wrong sum, though no packet was damaged"):
        run_schedules(SEEDS, program=json.dumps(program).encode(), shape="star")


def test_one_window_of_slots_in_place_of_two_is_caught(monkeypatch):
    def halved(lease, offer, usual=LeaseState._config):
        config = usual(lease, offer)
        config.slots = offer.window
        return config

    monkeypatch.setattr(LeaseState, "_config", halved)
    with pytest.raises(ViolationError, match="a fallback with no cause"):
        run_schedules(SEEDS, shape="star")


def test_a_borrower_that_the_switch_is_not_told_of_is_caught(monkeypatch):
    def without_role(lease, *arguments, usual=reconciler.lease_entries):
        return (e for e in usual(lease, *arguments) if e != sharing.entry(lease))

    monkeypatch.setattr(reconciler, "lease_entries", without_role)
    with pytest.raises(ViolationError, match="two leases can reach slot"):
        run_schedules(SEEDS, shape="star")


def test_a_reused_lease_id_is_caught(monkeypatch):
    def reusing(self, group, place, now_at, loan=None, usual=manager.MemoryManager._make):
        """Takes the lowest id that is in use nowhere."""
        used = {*self.recalls, *issued[-3:], *(lease.id for lease in self.leases.values())}
        issued.append(
            next(i for i in itertools.count(1) if i not in used.union(*self._on_switch.values()))
        )
        return usual(self, group, place, now_at, loan)

    issued = []
    monkeypatch.setattr(manager, "next_lease_id", lambda *_: issued[-1])
    monkeypatch.setattr(manager.MemoryManager, "_make", reusing)
    with pytest.raises(ViolationError):
        run_schedules(range(3000), shape="star")
