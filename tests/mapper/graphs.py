"""Graphs and topologies, made up from a seed."""

import random

from netfold.mapper.graph import Graph, Operator, Times
from netfold.topology import topology_from_json


def layer(index, inputs, time_s=0.01, output_bytes=1e6, **more):
    times = Times(time_s, 2 * time_s)
    settings = {"accelerator": times, "cpu": Times(5 * time_s, 10 * time_s)} | more
    return Operator(
        index, tuple(inputs), output_bytes=output_bytes, gradient_bytes=output_bytes, **settings
    )


def chain(count, **settings):
    return Graph("chain", tuple(layer(n, range(n)[-1:], **settings) for n in range(count)))


def random_graph(seed, count, reach=4):
    rng = random.Random(seed)
    operators = [
        layer(
            index,
            {
                rng.randrange(max(0, index - reach), index)
                for _ in range(rng.randint(1, 2) * (index > 0))
            },
            time_s=rng.uniform(0.001, 0.02),
            output_bytes=rng.choice([1e5, 1e6, 2e7]),
            parameter_bytes=rng.choice([0, 1e6, 1e8]),
            fixed_bytes=rng.randint(1, 9),
            transfer_s=rng.uniform(0, 0.02),
        )
        for index in range(count)
    ]
    return Graph("random", tuple(operators))


def random_topology(seed, devices):
    """With twin hosts and twin devices among unlike ones, and sometimes with cycles."""
    rng = random.Random(seed)
    switches = [f"s{n}" for n in range(rng.randint(1, 3))]
    trunks = [[name, rng.choice(switches[:n])] for n, name in enumerate(switches) if n]
    if len(switches) > 2 and rng.random() < 0.5:
        trunks.append(["s1", "s2"])
    hosts = {}
    while devices:
        count = min(devices, rng.choice([1, 1, 2, 3]))
        host = {"devices": {f"d{n}": {"speed": rng.choice([1, 1, 1, 0.5])} for n in range(count)}}
        if count > 1 and rng.random() < 0.3:
            host["device_links"] = [{"ends": ["d0", "d1"], "rate": "400Gbit"}]
        hosts[f"h{len(hosts)}"] = host
        devices -= count
    links = trunks + [[host, rng.choice(switches)] for host in hosts]
    return topology_from_json(
        {
            "routing": rng.choice(["tree", "tree", "shortest"]),
            "defaults": {"bus": "80Gbit", "delay": rng.choice(["0s", "100us"])},
            "hosts": hosts,
            "switches": {name: {"slots": rng.choice([0, 40, 4000])} for name in switches},
            "links": [
                {"ends": ends, "rate": rng.choice(["2Gbit", "10Gbit", "10Gbit"])} for ends in links
            ],
        }
    )
