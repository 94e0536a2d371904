"""A network namespace that lives only as long as some process is in it, so none is left behind."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from netfold.errors import NetfoldError
from netfold_controller.processes import spawn, stop

_REMEDIES = {
    "ip": "install iproute2",
    "tc": "install iproute2",
    "nsenter": "install util-linux",
    "unshare": "install util-linux",
    "ethtool": "install ethtool",
    "nft": "install nftables",
    "tcpdump": "install tcpdump",
    "mnexec": "install Mininet (on Debian and Ubuntu, `apt install mininet`)",
    "simple_switch_grpc": "build BMv2 with P4Runtime; see https://github.com/p4lang/behavioral-model",
    "p4c-bm2-ss": "build p4c; see https://github.com/p4lang/p4c",
    "p4c-barefoot": "build p4c with its Tofino back end; see https://github.com/p4lang/p4c",
    "p4test": "p4c brings it",
    "bfas": "p4c's Tofino back end brings it",
    "sbatch": "run the controller on a node that has Slurm's commands",
    "mpirun": "install Open MPI (on Debian and Ubuntu, `apt install openmpi-bin`)",
}


def missing_programs(*programs: str, root: bool = True) -> list[str]:
    """Returns a line, with its remedy, for each program that is absent, and for root if needed."""
    path, problems = os.environ.get("PATH", ""), []
    if root and os.geteuid():
        path += ":/usr/sbin:/sbin"  # sudo would search these too.
        problems.append("network namespaces need root: run it with sudo")
    absent = (name for name in programs if not shutil.which(name, path=path))
    return problems + [f"{name} is not on PATH: {_REMEDIES[name]}" for name in absent]


def require(problems: Iterable[str]) -> None:
    """Raises NetfoldError with the problems that `missing` found, if there are any."""
    if problems := list(dict.fromkeys(problems)):
        raise NetfoldError("this machine cannot run that:\n  " + "\n  ".join(problems))


def enter_namespace(path: Path, command: Iterable[object]) -> list[str]:
    """Returns the command that runs `command` in the network namespace at `path`."""
    return ["nsenter", f"--net={path}", "--", *map(str, command)]


@dataclass(frozen=True)
class Namespace:
    """The network namespace of the process `pid`."""

    pid: int

    @property
    def path(self) -> Path:
        return Path(f"/proc/{self.pid}/ns/net")

    def command(self, *command: object) -> list[str]:
        return enter_namespace(self.path, command)

    def run(self, *command: object, script: str | None = None) -> str:
        """Runs a command here, with `script` as its input. Raises NetfoldError if it fails."""
        result = subprocess.run(
            self.command(*command), input=script, capture_output=True, text=True, check=False
        )
        if result.returncode:
            raise NetfoldError(f"`{' '.join(map(str, command))}` failed: {result.stderr.strip()}")
        return result.stdout

    def ip(self, *lines: str) -> None:
        """Runs each line as an `ip` command."""
        self.run("ip", "-batch", "-", script="\n".join(lines) + "\n")


@contextmanager
def new_namespace() -> Iterator[Namespace]:
    """Yields an empty namespace, which a child process holds. Raises NetfoldError if it cannot."""
    pipe = subprocess.PIPE
    with spawn(
        ["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=pipe, stdout=pipe
    ) as holder:
        try:
            if not (holder.stdout and holder.stdout.readline()):
                raise NetfoldError(
                    "cannot make a network namespace; a container needs CAP_SYS_ADMIN"
                )
            yield Namespace(holder.pid)
        finally:
            stop([holder])
