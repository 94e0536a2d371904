"""The graph and the plan in mapper/ are as release b0b657b wrote them."""

import os
import subprocess
import sys
from pathlib import Path

from netfold.mapper import PlanOptions, load_graph, load_plan, plan_pipeline
from netfold.topology import load_topology

FOLDER = Path(__file__).parent / "mapper"


def test_a_released_graph_is_planned():
    graph, old = load_graph(FOLDER / "graph.json"), load_plan(FOLDER / "plan.json")
    options = PlanOptions(stages=2, schedule="1f1b")
    plan = plan_pipeline(graph, load_topology("star:2,rate=1Gbit/s"), options).plan
    assert (plan.fingerprint, plan.batch_size) == (old.fingerprint, old.batch_size)
    assert sorted(stage.nodes for stage in plan.stages) == sorted(s.nodes for s in old.stages)


def test_a_released_plan_trains_with_the_gradients_of_one_process():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command = [*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", "train.py", "plan.json"]
    settings = os.environ | {"NETFOLD_PATH": "ring", "GLOO_SOCKET_IFNAME": "lo"}
    printed = subprocess.check_output(command, cwd=FOLDER, env=settings, text=True)
    assert printed.count("weight") == printed.count("bias") == 3
