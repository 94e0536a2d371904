import sqlite3
from contextlib import closing
from types import SimpleNamespace

from netfold_controller.jobs.usage import UsageRecorder
from netfold_controller.memory.groups import Owner
from netfold_controller.store import Store


def test_usage_that_could_not_be_committed_is_still_counted():
    manager = SimpleNamespace(
        leases={"g": SimpleNamespace(group="g", own_slots=3)},
        groups={"g": SimpleNamespace(owner=Owner("vision"))},
    )
    with closing(Store(None)) as store:
        recorder = UsageRecorder(store, manager, 0)
        store.database.set_authorizer(
            lambda _, what, *__: sqlite3.SQLITE_DENY if what == "COMMIT" else sqlite3.SQLITE_OK
        )
        recorder.count_slots(100)
        store.database.set_authorizer(None)
        recorder.count_slots(200)
        assert recorder.totals(None, [], 200) == {("vision", "slot_s"): 600}
        assert UsageRecorder(store, manager, 200).totals(None, [], 200) == {
            ("vision", "slot_s"): 600
        }
