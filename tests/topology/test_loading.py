import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from netfold.errors import InputError
from netfold.topology import (
    Device,
    DeviceLink,
    Link,
    SpanningTree,
    Switch,
    draw_topology,
    load_topology,
    topology_from_json,
    topology_to_json,
)
from tests.public_data import public_data

EXAMPLES = Path(__file__).parents[2] / "examples" / "topologies"
SHAPES = {
    "star:8": (8, 1, 8),
    "leaf-spine:2x4": (8, 3, 10),
    "leaf-spine:3x2x2": (6, 5, 12),
    "fat-tree:4": (16, 20, 48),
    "mesh:3x3": (9, 9, 21),
    "mesh:2 \N{MULTIPLICATION SIGN} 2": (4, 4, 8),
    "mesh:2": (2, 2, 3),
    "torus:3x4": (12, 12, 36),
    "torus:2x2x2": (8, 8, 20),
}
EVERY_FORM = [*SHAPES, *map(str, sorted(EXAMPLES.iterdir()))]


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        (tmp_path / "net").write_text(text)
        return load_topology("net", folder=tmp_path)

    return load


@pytest.mark.parametrize(("shape", "counts"), SHAPES.items())
def test_a_shape_has_the_hosts_switches_and_links_of_its_name(shape, counts):
    topology = load_topology(shape)
    assert (len(topology.hosts), len(topology.switches), len(topology.links)) == counts


def test_a_shape_takes_defaults():
    topology = load_topology("star:2,rate=1Gbit/s,loss=1%,slots=64,devices=2,memory=1KiB")
    assert topology.links[1] == Link("h2", 0, "s1", 2, 1e9, 0.0, 0.01)
    assert topology.switches == (Switch("s1", 64),)
    assert topology.hosts[0].devices[1] == Device("d1", memory_bytes=1024)


def test_the_short_form_expands_ranges_and_applies_defaults():
    topology = load_topology(EXAMPLES / "two-racks.yaml")
    assert topology.host("small3").devices == (Device("gpu0", "accelerator", 24 * 2**30, 0.4),)
    assert topology.switch("core") == Switch("core", None, aggregates=False)
    assert topology.links[1] == Link("big2", 0, "rack1", 2, 100e9, 2e-6)
    assert topology.links[-1] == Link("rack2", 48, "core", 2, 25e9, 2e-6)


def test_a_port_that_is_named_later_is_not_given_away(load_text):
    topology = load_text("hosts: a, b\nswitches: s\nlinks: [[a, s], [s:1, b]]")
    assert topology.links == (Link("a", 0, "s", 2), Link("b", 0, "s", 1))


def test_slurm_host_lists_keep_their_zeros(load_text):
    topology = load_text("switchname=s Nodes=r[1-2]n[09-10], \\\n x LinkSpeed=9 # rack")
    assert [host.name for host in topology.hosts] == ["r1n09", "r1n10", "r2n09", "r2n10", "x"]


def test_what_scontrol_prints_is_the_topology_of_its_file(load_text):
    printed = (
        "SwitchName=a Level=0 LinkSpeed=1 Nodes=n[1-2]\n"
        "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-2] Switches=a\n"
    )
    assert load_text(printed) == load_text("SwitchName=a Nodes=n[1-2]\nSwitchName=top Switches=a")


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("hosts: {a: {devices: '4'}}", "hosts: {a: {devices: 4}}"),
        ("hosts: {a: {devices: 04}}", "hosts: {a: {devices: 4}}"),
        ("hosts: {a: {devices: {d: {kind: CPU}}}}", "hosts: {a: {devices: {d: {kind: cpu}}}}"),
        ("hosts: a\nrouting: Tree\ndefaults:\nswitches:\nlinks:", "hosts: a"),
    ],
)
def test_a_topology_reads_the_same_however_people_spell_it(load_text, text, same):
    assert load_text(text) == load_text(same)


@pytest.mark.parametrize("dump", [json.dumps, yaml.dump])
def test_our_own_form_is_not_taken_for_a_p4_tutorials(load_text, dump):
    named_like_a_port = {"hosts": ["h"], "switches": ["rack-p1"], "links": [["h", "rack-p1"]]}
    assert load_text(dump(named_like_a_port)).switches == (Switch("rack-p1"),)
    with_a_rate = {"hosts": {"h": {"devices": 4}}, "switches": ["s"], "links": [["h", "s", 100]]}
    with pytest.raises(InputError, match="a link has two ends"):
        load_text(dump(with_a_rate))


def test_nvidia_smi_gives_one_host_with_a_link_for_each_pair(load_text):
    plain = (EXAMPLES / "nvidia-smi.txt").read_text()
    [host] = load_text(plain.replace("\tGPU0", "\t\x1b[4mGPU0", 1) + "\nLegend:\n X = Self").hosts
    assert len(host.device_links) == 6
    assert DeviceLink("gpu2", "gpu3", 800e9) in host.device_links


@pytest.mark.parametrize(("name", "idle"), [("single", 0), ("triangle", 1), ("pod", 1), ("ecn", 1)])
def test_the_p4_tutorials_load_and_lose_their_cycles(name, idle):
    topology = load_topology(public_data(f"p4-topologies/{name}.json"))
    assert len(topology.links) - len(SpanningTree(topology).links) == idle


def test_a_p4_tutorial_link_has_milliseconds_and_megabits(load_text):
    file = {"hosts": ["h1"], "switches": ["s1"], "links": [["s1-p3", "h1", "2", 0.5]]}
    assert load_text(json.dumps(file)).links == (Link("h1", 0, "s1", 3, 500e3, 0.002),)


@pytest.mark.parametrize("source", EVERY_FORM, ids=lambda source: Path(source).name)
def test_json_gives_back_an_equal_topology(source, load_text):
    topology = load_topology(source)
    data = topology_to_json(topology)
    assert topology_from_json(data) == load_text(json.dumps(data)) == topology


@pytest.mark.parametrize("source", EVERY_FORM, ids=lambda source: Path(source).name)
def test_a_drawing_gives_each_node_a_place_of_its_own(source):
    topology = load_topology(source)
    texts = ElementTree.fromstring(draw_topology(topology)).findall(".//{*}text")
    places = {text.text: (text.get("x"), text.get("y"), text.get("transform")) for text in texts}
    nodes = [*topology.hosts, *topology.switches]
    assert len({places[node.name] for node in nodes}) == len(nodes)


def test_a_drawing_labels_unusual_links_and_gives_every_link_a_tooltip():
    topology = load_topology(EXAMPLES / "two-racks.yaml")
    picture = ElementTree.fromstring(draw_topology(topology))
    texts = [text.text for text in picture.findall(".//{*}text")]
    tooltips = [title.text for title in picture.findall(".//{*}title")]
    assert len(tooltips) == len(topology.links)
    [trunk] = [tooltip for tooltip in tooltips if tooltip.startswith("rack2:48 to core:2, ")]
    assert trunk.partition(", ")[2] in texts


def test_a_mesh_of_hundreds_of_nodes_is_drawn():
    picture = ElementTree.fromstring(draw_topology(load_topology("torus:16x16")))
    assert {"h256", "r256"} <= {text.text for text in picture.findall(".//{*}text")}


LINKED = "hosts: {a: {devices: 2, device_links: [%s]}}"
TWO_HOSTS = "hosts: h1..h2\nswitches: s1\nlinks:\n- [h1, s1:1]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TWO_HOSTS + "- [h2, s11]", "net:5: links[1]: unknown node 's11'; did you mean 's1'?"),
        (TWO_HOSTS + "- [h2, s1:1]", "net:5: links[1]: port 1 of s1 already leads to h1"),
        (TWO_HOSTS, "net:1: hosts.h1..h2: no path through switches joins h1 and h2"),
        (TWO_HOSTS + "- [h2, h1]", "joins two hosts"),
        (TWO_HOSTS + "- [h2]", "net:5: links[1]: item 2 is missing"),
        (TWO_HOSTS + "- {ends: [h2, s1], delay: 5}", "give the unit"),
        ("hosts: [a, a]", "'a' is used twice"),
        ("hosts: a\nswitches: a", "net:2: switches.a: the name 'a' is used twice"),
        ("hosts: <b>", "is not a name"),
        ("hosts: h1..h999999999", "at most 4096"),
        ("hosts: r1n1..r2n4", "only its last number may change"),
        ("hosts: h1...h4", "is not a range"),
        (LINKED % "{ends: [d0, d0], rate: 1GB/s}", "joins d0 to itself"),
        (LINKED % "{ends: [d0, d1], rate: 1GB/s}, {ends: [d1, d0], rate: 2GB/s}", "linked twice"),
        pytest.param(json.dumps({"links": [0] * 40_000}), "limit of 32,768", id="links"),
        pytest.param(json.dumps({"topology": {"links": [0] * 40_000}}), "of 32,768", id="p4app"),
        pytest.param("SwitchName=a Nodes=" + "[1-4000]" * 10**5, "limit of 4096", id="nodes"),
        pytest.param(" ".join(f"GPU{n}" for n in range(257)) + "\nGPU0 X", "256 GPUs", id="gpus"),
        ("hosts: []", "no hosts"),
        ("version: 2\nhosts: a", "newer"),
        ("SwitchName=a Nodes=x\n\nSwitchName=b Switches=c", "net:3: unknown node 'c'"),
        ("SwitchName=a Nodes=x\nSwitchName=b", "net:2: no path"),
        ("SwitchName=a Nodes=x\ny", "net:2: expected Key=value"),
        ("- {topology: t, block: {blocks: []}}", "net:1: [0]: this is a block topology"),
        ("- topology: t\n  tree:\n    switches:\n    - {switch: a, children: b}", "net:4: "),
        ('{"topology": {"hosts": ["h"], "links": [["h"]]}}', "topology.links[0]: a link is"),
        ("graph G {\n a -- b: c: d\n}", "none of the forms of topology that are read: netfold's"),
        ('{"nodes": [{"hosts": 2}], "links": []}', "none of the forms"),
        ("- hosts: all", "none of the forms"),
        ("hosts: a\nlinks: {a: secret}", "expected a list, found keys and values"),
        ("SwitchName=a Node=x", "did you mean 'Nodes'?"),
        ("SwitchName=a Nodes=x[1-", "brackets"),
        ("SwitchName=a Nodes=x[0-999999999]", "limit"),
        ("BlockName=a Nodes=x", "block topology"),
        ("GPU0 GPU1\nGPU0 X NV1", "one row for each"),
        ("GPU0 GPU1\nGPU0 X NV1\nGPU1 SYS X", "net:3: GPU1 to GPU0 is 'SYS'"),
    ],
)
def test_an_unsound_topology_is_refused_with_its_place(load_text, text, message):
    with pytest.raises(InputError) as error:
        load_text(text)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("stra:4", "did you mean 'star'"),
        ("star", "star:HOSTS"),
        ("star:0", "from 1 up"),
        ("fat-tree:3", "even"),
        ("torus:999x999x999", "limit"),
        ("star:4,rat=1Gbit", "did you mean 'rate'"),
    ],
)
def test_a_bad_shape_is_refused(shape, message):
    with pytest.raises(InputError, match=message):
        load_topology(shape)


@pytest.mark.parametrize(
    "escape", ["\x1b[", "[", "^[[", "\\e[", "\\033[", "ESC[", "\u241b[", "\ufffd[", "?[", "&#27;["]
)
def test_nvidia_smis_underline_is_ignored_however_pasting_mangled_it(load_text, escape):
    matrix = "\t{0}GPU0\tGPU1\tCPU Affinity{1}\nGPU0\t X \tNV2\t0-7\nGPU1\tNV2\t X \t0-7\n"
    assert load_text(matrix.format(f"{escape}4m", f"{escape}0m")) == load_text(
        matrix.format("", "")
    )


@pytest.mark.parametrize("prompt", ["$", "me@login:~$", "[root@login ~]#", "login %", "```"])
def test_a_prompt_around_what_scontrol_printed_is_ignored(load_text, prompt):
    printed = "SwitchName=a Level=0 Nodes=n[1-2]\n"
    pasted = f"Our racks\n{prompt} scontrol show topology node=n1\n{printed}{prompt}\n"
    assert load_text(pasted) == load_text(printed)


def test_slurms_yaml_gives_its_default_topology(load_text):
    text = """---
- topology: other
  flat: true
- topology: racks
  cluster_default: true
  tree:
    switches:
      - switch: core
        children: r[1-2]
      - {switch: r1, nodes: "a[01-02]"}
      - {switch: r2, nodes: [b1, b2]}
"""
    conf = (
        "SwitchName=core Switches=r[1-2]\nSwitchName=r1 Nodes=a[01-02]\nSwitchName=r2 Nodes=b1,b2"
    )
    assert load_text(text) == load_text(conf)


def test_slurms_islands_each_have_a_tree(load_text):
    topology = load_text("SwitchName=a Nodes=x[1-2]\nSwitchName=b Nodes=y[1-3],x2")
    assert [len(island.hosts) for island in topology.islands] == [2, 3]
    assert topology.tree.depth_first() == ["a", "x1", "x2", "b", "y1", "y2", "y3"]
    assert topology_from_json(topology_to_json(topology)) == topology
    assert "y3" in draw_topology(topology)
    with pytest.raises(InputError, match="islands"):
        topology.tree.path("x1", "y1")


@pytest.mark.parametrize("switch", [{}, {"cli_input": "commands.txt"}])
def test_an_older_p4_tutorial_wires_its_hosts_first_and_sorts_links_as_text(load_text, switch):
    links = [["s2", "s1"], ["s1", "h2"], ["h3", "s2"], ["h10", "s1"]]
    file = {"hosts": ["h2", "h3", "h10"], "switches": {"s1": switch, "s2": {}}, "links": links}
    tree = load_text(json.dumps(file)).tree
    assert [tree.port_towards("s1", node) for node in ("h10", "h2", "s2")] == [1, 2, 3]
    assert [tree.port_towards("s2", node) for node in ("h3", "s1")] == [1, 2]


@pytest.mark.parametrize("default", [{"default": {"bw": 10, "weight": 2}}, {"default_bw": 10}])
def test_p4app_gives_its_nodes_ports_and_links(load_text, default):
    links = [["s1", "r1", {"bw": 0.5, "delay": "2ms", "loss": 1}], ["s1", "h1", {"port1": 7}]]
    nodes = {"hosts": {"h1": {}}, "switches": {"s1": {"cli_input": "x"}}, "routers": {"r1": {}}}
    file = {"p4_src": "a.p4", "topology": nodes | default | {"links": links}}
    topology = load_text(json.dumps(file))
    assert topology.switches == (Switch("s1"), Switch("r1", aggregates=False))
    assert topology.links == (Link("s1", 1, "r1", 1, 5e5, 0.002, 0.01), Link("h1", 0, "s1", 7, 1e7))
