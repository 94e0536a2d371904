"""The memory manager, the store and the reconcilers, against switches that are plain sets."""

import itertools
import random
from dataclasses import replace
from ipaddress import IPv4Address

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from netfold.collective.control.messages import Heartbeat, Progress, RankAddress
from netfold.topology import load_topology, topology_to_json
from netfold_controller.memory.layout import Allocation, Claim, assign_regions
from netfold_controller.memory.leases import next_lease_id
from netfold_controller.memory.manager import EXPIRY_S, GRACE_S, MemoryManager
from netfold_controller.memory.policies import Budget
from netfold_controller.memory.policies.shares import Fair
from netfold_controller.memory.replies import reply_to
from netfold_controller.memory.trees import choose_tree
from netfold_controller.network import HostConfig, Network, SwitchConfig
from netfold_controller.store import Store
from netfold_controller.switches import sharing
from netfold_controller.switches.entries import MulticastGroup
from netfold_controller.switches.program import Program
from netfold_controller.switches.reconciler import Reconciler

LIMITS, SLOTS = Program.shipped().limits, 40


def network_of(shape, without=()):
    topology = load_topology(shape)
    hosts = {h.name: HostConfig(address=IPv4Address(n + 1)) for n, h in enumerate(topology.hosts)}
    switches = {
        switch.name: SwitchConfig(
            address=IPv4Address(999 + n), udp_port=9, p4runtime="", slots=SLOTS
        )
        for n, switch in enumerate(topology.switches)
        if switch.name not in without
    }
    return Network(switches=switches, hosts=hosts, topology=topology_to_json(topology))


def beat_from(hosts, block_bytes=1280):
    members = tuple(RankAddress(IPv4Address(host), 1) for host in hosts)
    return Heartbeat("job", members, block_bytes)


def _is_a_role(entry):
    return getattr(entry, "table", "") == sharing.TABLE


NETWORK = network_of("leaf-spine:2x2")


class Memory(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now_at, self.store, self.ids = 1.8e9, Store(None), itertools.count()
        self.beats, self.seen = {}, {}
        self.held = {name: set() for name in NETWORK.switches}
        self.restart_controller(lose_store=False)

    def hear(self, group, **changes):
        self.beats[group] = replace(self.beats[group], **changes)
        self.manager.record_heartbeat(group, self.beats[group], self.now_at)

    def settle(self):
        self.manager.expire(self.now_at)
        self.manager.grant(self.now_at)

    @rule(hosts=st.lists(st.integers(1, 4), min_size=2, max_size=4), jumbo=st.booleans())
    def arrive(self, hosts, jumbo):
        beat = replace(beat_from(hosts, 2560 if jumbo else 1280), can_borrow=True)
        self.beats[group := f"g{next(self.ids)}"] = beat
        self.hear(group)

    @precondition(lambda self: self.beats)
    @rule(choices=st.data(), what=st.sampled_from(["leave", "idle", "take", "take"]))
    def act(self, choices, what):
        group = choices.draw(st.sampled_from(sorted(self.beats)))
        if what == "leave":
            self.manager.remove(group, self.now_at)
            del self.beats[group]
        else:
            lease = reply_to(self.manager, group).lease
            self.hear(
                group,
                holding=lease.id if lease else 0,
                progress=Progress(idle_s=99 * (what == "idle")),
            )
        self.settle()

    @rule(sizes=st.lists(st.integers(0, SLOTS), min_size=6, max_size=6), lends=st.booleans())
    def decide(self, sizes, lends):
        budget = Budget(snapshot := self.manager.snapshot(self.now_at))
        for group, slots in zip(snapshot.groups, sizes, strict=False):
            budget.raise_to(group, slots, "drawn")
        for group, owner in itertools.permutations(snapshot.groups if lends else (), 2):
            budget.lend(group, owner, "drawn")
        self.manager.adopt(budget.decision(), snapshot)
        self.settle()
        if len(self.manager.connected) == len(self.held):  # however scattered the free slots are
            granted = {
                g.id: getattr(self.manager.leases.get(g.id), "own_slots", 0)
                for g in snapshot.groups
            }
            assert granted == budget.slots

    @rule(wait_s=st.sampled_from([0.01, GRACE_S, EXPIRY_S / 2]))
    def wait(self, wait_s):
        self.now_at += wait_s
        self.settle()

    @rule(name=st.sampled_from(sorted(NETWORK.switches)), fails_at=st.none() | st.integers(0, 9))
    def write(self, name, fails_at):
        if name not in self.manager.connected:
            self.reconcilers[name] = Reconciler(self.manager, name, self.held[name])
        change = self.reconcilers[name].next_change()
        for entry in (change.deletes + change.inserts)[:fails_at]:
            self.held[name] ^= {entry}
            self.no_slot_is_within_reach_of_two_leases()
        if fails_at is None:
            self.reconcilers[name].confirm(change)
        else:
            self.manager.disconnect(name)

    @rule(name=st.sampled_from(sorted(NETWORK.switches)))
    def restart_switch(self, name):
        self.held[name] = set()
        self.manager.disconnect(name)

    @rule(lose_store=st.booleans())
    def restart_controller(self, lose_store):
        self.now_at += 0.01
        self.store = Store(None) if lose_store else self.store
        self.manager = MemoryManager(NETWORK, LIMITS, self.store, random.Random(0), self.now_at)
        self.reconcilers = {
            name: Reconciler(self.manager, name, held) for name, held in self.held.items()
        }

    @invariant()
    def no_slot_is_within_reach_of_two_leases(self):
        for held in self.held.values():
            admits = [
                (dict(e.match), dict(e.arguments))
                for e in held
                if getattr(e, "action", "") == "admit"
            ]
            roles = {dict(e.match)["lease"]: e.action for e in held if _is_a_role(e)}
            # An owner and its borrowers count as one.
            regions = {
                (
                    "shared" if key["lease"] in roles else key["lease"],
                    a["base"],
                    a["starts"] + a["cells"] // 5 - 1,
                )
                for key, a in admits
            }
            groups = [e.id for e in held if isinstance(e, MulticastGroup)]
            assert len(groups) == len(set(groups))
            slots = [slot for _, base, size in regions for slot in range(base, base + size)]
            assert len(slots) == len(set(slots))
            assert all(0 <= slot < SLOTS for slot in slots)

    @invariant()
    def a_lease_never_changes(self):
        for lease in self.manager.leases.values():
            assert self.seen.setdefault(lease.id, lease) == lease

    def teardown(self):
        """Once every group has fallen silent, nothing of theirs is left anywhere."""
        self.wait(EXPIRY_S + 1)
        for name in self.held:
            self.write(name, None)
        assert (self.store.leases(), self.store.groups()) == ([], [])
        assert self.manager.snapshot(self.now_at).capacity == dict.fromkeys(self.held, SLOTS)
        assert [entry.action for held in self.held.values() for entry in held] == ["keep"] * 3


TestLiveRegionsNeverOverlapAndNoSlotLeaks = Memory.TestCase
TestLiveRegionsNeverOverlapAndNoSlotLeaks.settings = settings(max_examples=100, deadline=None)


def test_an_idle_groups_memory_is_lent_out_and_comes_back():
    memory = Memory()

    def slots():
        snapshot = memory.manager.snapshot(memory.now_at)
        memory.manager.adopt(Fair().decide(snapshot), snapshot)
        memory.settle()
        return {group: lease.slots for group, lease in memory.manager.leases.items()}

    memory.arrive([1, 2], False)
    assert slots() == {"g0": 40}
    memory.hear("g0", progress=Progress(idle_s=60))
    assert slots() == {"g0": 40}
    memory.arrive([1, 2], False)
    assert slots() == {"g1": 40}
    assert "idle" in reply_to(memory.manager, "g0").reason
    memory.hear("g0", progress=Progress())
    assert slots() == {"g0": 20, "g1": 20}


def test_compaction_moves_only_what_is_in_the_way():
    current = {"large": Allocation(50, {"s": 0}), "small": Allocation(10, {"s": 70})}
    claims = {
        name: Claim(slots, ["s"]) for name, slots in (("large", 50), ("small", 10), ("new", 40))
    }
    assert assign_regions({"s": 100}, claims, current) == {
        "new": Allocation(40, {"s": 50}),
        "small": Allocation(10, {"s": 90}),
    }


def test_a_lease_id_rises_even_when_the_clock_is_set_back_and_fits_a_json_number():
    first = next_lease_id(0, 3.9e9, random.Random(0))
    assert first < next_lease_id(first, 1.8e9, random.Random(0)) < 2**53


def test_a_tree_has_a_switch_wherever_flows_meet():
    def sizes(hosts, network):
        return [
            len(below) for below in choose_tree(beat_from(hosts), network, LIMITS).children.values()
        ]

    fat_tree = network_of("fat-tree:4")
    assert sizes([1, 2], fat_tree) == [2]
    assert sorted(sizes(range(1, 17), fat_tree)) == [2] * 12 + [4]
    spine = NETWORK.routes.root
    leaves = NETWORK.routes.children(spine)
    assert sizes([1, 2, 3], NETWORK) == [2, 2]
    assert sizes([1, 2, 3, 4], network_of("leaf-spine:2x2", without=leaves)) == [4]
    assert sizes([1, 2, 3, 4], network_of("leaf-spine:2x2", without=[spine])) == [3, 2]


def test_a_group_that_no_switch_can_hold_is_told_the_limit():
    assert "at most 64 members, not 65" in choose_tree(beat_from([1] * 65), NETWORK, LIMITS).refusal
    assert "no host '' at 0.0.0.77" in choose_tree(beat_from([1, 77]), NETWORK, LIMITS).refusal


def test_a_tenant_that_needs_room_moves_its_own_leases_before_a_smaller_one_of_anothers():
    current = {"theirs": Allocation(10, {"s": 0}), "own": Allocation(30, {"s": 30})}
    claims = {"theirs": Claim(10, ["s"], "b"), "own": Claim(30, ["s"], "a")}
    moved = assign_regions({"s": 100}, claims | {"new": Claim(60, ["s"], "a")}, current)
    assert moved.keys() == {"own", "new"}


def test_a_lease_that_must_move_for_another_tenant_goes_to_the_end_of_the_memory():
    claims = {"theirs": Claim(10, ["s"], "b"), "new": Claim(90, ["s"], "a")}
    moved = assign_regions({"s": 100}, claims, {"theirs": Allocation(10, {"s": 40})})
    assert moved["theirs"].bases == {"s": 0}
