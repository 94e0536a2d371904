"""A job stays on one island, whether it is queued, simulated or planned."""

from netfold.mapper import PlanOptions, plan_pipeline
from netfold.topology import topology_from_json
from netfold_controller.jobs.placement import FreeCapacity, HostPool, place
from netfold_controller.simulator.scenario import Scenario
from netfold_controller.simulator.study import Study
from netfold_controller.simulator.traces import ClusterTrace, TraceJob
from tests.mapper.graphs import chain

ISLANDS = topology_from_json(
    {
        "islands": True,
        "hosts": ["a1..a3", "b1..b4"],
        "switches": "left, right, upper, top",
        "links": [
            ["a1..a3", "left"],
            ["b1..b2", "right"],
            ["b3..b4", "upper"],
            ["right", "top"],
            ["upper", "top"],
        ],
    }
)


def test_the_queue_places_a_job_on_one_island():
    free = FreeCapacity(HostPool.from_topology(ISLANDS))
    assert (free.fits(4, 0), free.fits(5, 0), free.fits(2, 0, ["a1", "b1"])) == (True, False, False)
    assert sorted(place(free, 4, 0, {"left": 999})) == ["b1", "b2", "b3", "b4"]


def test_a_simulation_runs_a_job_on_each_island_and_leaves_out_one_that_needs_both():
    jobs = tuple(TraceJob(0, workers, str(workers), 60) for workers in (3, 4, 5))
    study = Study(ClusterTrace("trace", "csv", jobs, {}), Scenario(topology=ISLANDS))
    assert list(study.left_out.values()) == [1]
    assert [outcome.refusal for outcome in study.ring.outcomes] == ["", ""]


def test_a_plan_takes_the_largest_island():
    plan = plan_pipeline(chain(4), ISLANDS, PlanOptions(stages=4, budget_s=0)).plan
    assert {device[0] for stage in plan.stages for device in stage.devices} == {"b"}
