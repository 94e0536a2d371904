"""What this machine can run, and how to get the rest. It starts nothing that outlives it."""

import importlib.util
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata

from packaging.requirements import Requirement
from packaging.version import Version

from netfold.controller_client import ControllerClient
from netfold.errors import NetfoldError
from netfold.topology import load_topology
from netfold.units import format_size
from netfold_controller.supervisor.fabric import SwitchOptions
from netfold_controller.supervisor.readiness import switches_down
from netfold_lab.fabrics.emulated import missing_for_emulation
from netfold_lab.fabrics.links import override_links
from netfold_lab.fabrics.mininet import missing_for_mininet
from netfold_lab.fabrics.namespace import missing_programs, new_namespace

_UDP_SEGMENT = 103


@dataclass(frozen=True)
class Capability:
    """Something that netfold can do, and the problems that prevent it here, with their remedies."""

    name: str
    problems: list[str]
    essential: bool = False


def check_capabilities() -> list[Capability]:
    """Tries each capability in turn. A failure becomes one of its problems, and is not raised."""
    star, embedded = load_topology("star:2"), SwitchOptions()
    namespaces = missing_for_emulation(star, embedded) or _error_of(_make_a_namespace)
    lab = [*dict.fromkeys(namespaces + missing_for_mininet(star, embedded))]

    def lab_feature(name: str, check: Callable[[], list[str]]) -> Capability:
        return Capability(f"  {name}", ["the lab, above"] if lab else check())

    lossy, delayed = override_links(star, loss=0.01), override_links(star, delay_s=0.001)
    bmv2 = SwitchOptions("bmv2")
    return [
        Capability("train with PyTorch", _torch_problems(), essential=True),
        Capability(
            "run the embedded switch",
            _error_of(lambda: importlib.import_module("netfold_switch.switch")),
            essential=True,
        ),
        Capability("send at full speed", list(_socket_problems())),
        Capability("reach a controller", _error_of(_check_controller)),
        Capability("run jobs through Slurm", missing_programs("sbatch", root=False)),
        Capability("run the lab in Mininet", lab),
        lab_feature("with loss", lambda: missing_for_emulation(lossy, embedded)),
        lab_feature("with delay", lambda: missing_for_emulation(delayed, embedded)),
        lab_feature("with captures", lambda: missing_programs("tcpdump", "ethtool")),
        lab_feature("on BMv2", lambda: missing_for_emulation(star, bmv2)),
        Capability("benchmark beside Open MPI", missing_programs("mpirun", root=False)),
        Capability("compile the P4 program", missing_programs("p4c-bm2-ss", root=False)),
        Capability("fit it to Tofino", missing_programs("p4c-barefoot", "bfas", root=False)),
        Capability("profile Hugging Face models", _missing_extra("transformers", "models")),
        Capability("place operators exactly", _missing_extra("ortools", "exact")),
    ]


def _error_of(attempt: Callable[[], object]) -> list[str]:
    """Returns the message of what `attempt` raises, as a list of one, or else an empty list."""
    try:
        attempt()
    except (NetfoldError, OSError, ImportError) as error:
        return [str(error)]
    return []


def _make_a_namespace() -> None:
    with new_namespace():
        pass


def _check_controller() -> None:
    client = ControllerClient(timeout_s=3)
    try:
        status = client.request("GET", "/v1/status")
    finally:
        client.close()
    if down := switches_down(status):
        raise NetfoldError(f"it cannot reach the switch {down[0]}; `netfold status` says why")


def _torch_problems() -> list[str]:
    if not metadata.entry_points(group="torch.backends", name="netfold"):
        return ["torch cannot find the backend: `pip install .` in the checkout"]
    declared = map(Requirement, metadata.requires("netfold") or [])
    supported = next(each for each in declared if each.name == "torch")
    remedy = f"`pip install '{supported}'`"
    try:
        version = metadata.version("torch")
    except metadata.PackageNotFoundError:
        return [f"torch is not installed: {remedy}"]
    # A build from source, such as 2.11.0a0+git1234, counts as the release that it leads to.
    if Version(version).base_version not in supported.specifier:
        return [f"torch is {version}: {remedy}"]
    return _error_of(lambda: importlib.import_module("netfold.collective.native"))


def _socket_problems() -> Iterator[str]:
    try:  # This loads the C library, and the doctor must also run where that is broken.
        from netfold.collective.transport.switch_socket import SOCKET_BUFFER_BYTES
    except (NetfoldError, OSError, ImportError) as error:
        yield str(error)
        return
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        if _error_of(lambda: probe.setsockopt(socket.SOL_UDP, _UDP_SEGMENT, 0)):
            yield "the kernel lacks UDP segmentation offload: use Linux 5.0 or later"
        for name, option in ("rmem_max", socket.SO_RCVBUF), ("wmem_max", socket.SO_SNDBUF):
            probe.setsockopt(socket.SOL_SOCKET, option, SOCKET_BUFFER_BYTES)
            size_bytes = probe.getsockopt(socket.SOL_SOCKET, option) // 2  # The kernel doubles it.
            if size_bytes < SOCKET_BUFFER_BYTES:
                yield (
                    f"socket buffers stop at {format_size(size_bytes)}:"
                    f" `sudo sysctl net.core.{name}={SOCKET_BUFFER_BYTES}`"
                )


def _missing_extra(module: str, extra: str) -> list[str]:
    found = importlib.util.find_spec(module)
    return [] if found else [f"{module} is not installed: `pip install '.[{extra}]'`"]
