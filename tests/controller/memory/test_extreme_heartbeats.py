"""Whatever numbers a group reports, the policy decides and every report can be made."""

import json
import random
from dataclasses import asdict, fields, replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from netfold.collective.control.messages import Needs, Progress
from netfold_controller.memory.groups import Owner
from netfold_controller.memory.manager import MemoryManager
from netfold_controller.memory.policies.loading import BUILT_IN, decide
from netfold_controller.memory.quotas import TenantLimits
from netfold_controller.memory.replies import reply_to
from netfold_controller.memory.traffic import traffic_of
from netfold_controller.store import Store
from tests.controller.memory.test_manager import LIMITS, NETWORK, beat_from
from tests.harness.extremes import extreme_numbers

BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
HONEST = Needs(), Progress(step_bytes=1e8, compute_s=0.1, rate_bps=1e9)
NOW_AT = 1.8e9
LARGE = NETWORK.model_copy(
    update={
        "switches": {n: s.model_copy(update={"slots": 4096}) for n, s in NETWORK.switches.items()}
    }
)


def extremes(message):
    def numbers(field):
        schema = {BOUNDS[key]: bound for key, bound in field.metadata.items()}
        return extreme_numbers(schema, whole="int" in str(field.type))

    optional = {field.name: numbers(field) for field in fields(message)}
    return st.fixed_dictionaries({}, optional=optional).map(lambda given: message(**given))


REPORTS = st.tuples(extremes(Needs), extremes(Progress))


@pytest.mark.parametrize("name", BUILT_IN)
@settings(max_examples=60, deadline=None, database=None, derandomize=True)
@given(rounds=st.lists(st.lists(REPORTS, min_size=1, max_size=3), min_size=1, max_size=3))
@example(rounds=[[(Needs(total_steps=9), Progress(step_bytes=1e-320, rate_bps=1e9))]])
def test_no_numbers_break_a_policy_or_a_report(name, rounds):
    manager = MemoryManager(LARGE, LIMITS, Store(None), random.Random(0), NOW_AT)
    manager.connected, state = set(NETWORK.switches), None
    manager.allowances = {"honest": TenantLimits(), "hostile": TenantLimits()}
    for now_at, reports in enumerate(rounds, int(NOW_AT)):
        for gone in range(len(reports) + 1, 4):
            manager.groups.pop(str(gone), None)
            manager.leases.pop(str(gone), None)
        for index, (needs, progress) in enumerate([HONEST, *reports]):
            beat = replace(beat_from([1, 3, 4]), needs=needs, progress=progress, can_borrow=True)
            manager.record_heartbeat(
                str(index), beat, now_at, Owner("hostile" if index else "honest")
            )
        snapshot = manager.snapshot(now_at, state)
        decision = decide(BUILT_IN[name](), name, snapshot)
        manager.adopt(decision, snapshot)
        manager.grant(now_at)
        state = decision.state
        for switch in NETWORK.switches:
            manager.confirm(switch, manager.wanted_on(switch))
        for group in manager.groups.values():
            report = asdict(reply_to(manager, group.id)), traffic_of(manager, [group], now_at)
            json.dumps(report, allow_nan=False)
        assert manager.groups["0"].slots > 0
