"""The process that supervises one attempt. It keeps running when the controller is down.

With a folder as its argument, this module runs that attempt. With no argument, it becomes the fork
server. Nothing that the tenant chose takes effect until a child process has switched to the
tenant's account.
"""

import ctypes
import math
import os
import pwd
import selectors
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from netfold.units import format_duration
from netfold_controller.jobs.runners import fork_server, process_tree
from netfold_controller.jobs.runners.launch_spec import (
    CANCELLED,
    CLAIMED_FILE,
    OUTCOME_FILE,
    STOP_FILE,
    TIMED_OUT,
    AttemptOutcome,
    LaunchNode,
    LaunchSpec,
    claim,
    insist_on_outcome,
    read_launch_spec,
    report_outcome,
)
from netfold_controller.jobs.runners.logs import LAUNCHER, LogWriter, rank_log
from netfold_controller.processes import python_module, raise_file_limit

GRACE_S = 5.0  # between SIGTERM and SIGKILL
_POLL_S = 0.05
_CLONE_NEWNET = 0x40000000
# Each rank runs in this wrapper, because torchrun does not report which rank failed or how, and
# because it rewrites `$` in its arguments.
_RANK_SCRIPT = """\
exec >{scratch}/rank"$RANK" 2>&1
(cd -- {folder} && exec {command})
code=$?
echo "$RANK $code" >{scratch}/exits
exit "$code"
"""


def reserve_port() -> socket.socket:
    """Binds a port without listening, so that rank 0 can use it and nobody else gets it."""
    port_socket = socket.socket()
    port_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    port_socket.bind(("127.0.0.1", 0))
    return port_socket


class JobSupervisor:
    """Starts an attempt's ranks, writes their logs and enforces the time limit.

    A launcher is a direct child: torchrun, or one rank's script if the launch is plain. When a rank
    fails, the time is up or the job is stopped, the supervisor writes the outcome and ends every
    descendant.
    """

    def __init__(self, folder: Path, spec: LaunchSpec, port: int, scratch: Path) -> None:
        self._folder, self._spec, self._port, self._scratch = folder, spec, port, scratch
        self._account = pwd.getpwnam(spec.account) if spec.account else None
        self._pipes = selectors.DefaultSelector()
        self._launchers: dict[int, subprocess.Popen[bytes] | fork_server.ForkedProcess] = {}
        self._launcher_log = LogWriter(folder, LAUNCHER, spec.log_bytes)
        self._exits = b""
        self._failure: AttemptOutcome | None = None
        self._stop_requested = False

    def run(self, nodes: Iterable[int]) -> None:
        """Runs the ranks of the nodes with these indices, until none of their processes is left.

        It reports every outcome but success. Only the caller knows whether the other nodes
        succeeded too.
        """
        process_tree.become_subreaper()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._request_stop)
        try:
            try:
                self._start(nodes)
                outcome = self._watch()
            except (OSError, subprocess.SubprocessError) as error:
                outcome = AttemptOutcome("failed", 1, f"it could not be started: {error}")
            if outcome:
                with suppress(OSError):  # Other nodes stop when they see it.
                    report_outcome(self._folder, outcome)
        finally:
            self._terminate_descendants()
        if outcome:
            insist_on_outcome(self._folder, outcome)

    def _request_stop(self, *_: object) -> None:
        self._stop_requested = True

    def _start(self, nodes: Iterable[int]) -> None:
        spec, scratch = self._spec, self._scratch
        scratch.chmod(0o711)
        script = _RANK_SCRIPT.format(
            scratch=shlex.quote(str(scratch)),
            folder=shlex.quote(spec.folder),
            command=shlex.join(spec.command),
        )
        for name, text in (("rank.sh", script), ("certificate.pem", spec.certificate)):
            (scratch / name).write_text(text)
            self._give_to_account(scratch / name, 0o400)
        (scratch / "torchrun").mkdir()
        self._give_to_account(scratch / "torchrun", 0o700)
        self._open_pipe("exits", self._parse_exit_codes)
        output = self._open_pipe(LAUNCHER, self._launcher_log.write)
        with output.open("wb") as launcher_pipe:
            for index in nodes:
                self._start_node(index, launcher_pipe.fileno())

    def _start_node(self, index: int, output: int) -> None:
        spec, node = self._spec, self._spec.nodes[index]
        first = sum(other.ranks for other in spec.nodes[:index])
        for rank in range(first, first + node.ranks):
            log = LogWriter(self._folder, rank_log(rank), spec.log_bytes)
            self._open_pipe(rank_log(rank), log.write)
        environment = node.environment | spec.environment
        if node.namespace and not Path(node.namespace).exists():
            raise OSError(f"the host {node.host} is gone")
        if spec.certificate:
            environment["NETFOLD_CA"] = str(self._scratch / "certificate.pem")
        command = ["/bin/sh", str(self._scratch / "rank.sh")]
        if spec.torchrun:
            try:
                self._torchrun(index, command, environment, output)
                return
            except PermissionError:
                note = f"{spec.account} cannot run {sys.executable}, so this launch is plain\n"
                self._launcher_log.write(note.encode())
        for local_rank in range(node.ranks):
            rank_variables = {
                "RANK": first + local_rank,
                "LOCAL_RANK": local_rank,
                "GROUP_RANK": index,
                "WORLD_SIZE": sum(other.ranks for other in spec.nodes),
                "LOCAL_WORLD_SIZE": node.ranks,
                "MASTER_ADDR": spec.nodes[0].address,
                "MASTER_PORT": self._port,
            }
            self._launch(
                command, environment | {k: str(v) for k, v in rank_variables.items()}, node, output
            )

    def _torchrun(
        self, index: int, command: list[str], environment: dict[str, str], output: int
    ) -> None:
        nodes = self._spec.nodes
        arguments = [
            f"--nnodes={len(nodes)}",
            f"--node-rank={index}",
            f"--nproc-per-node={nodes[index].ranks}",
            f"--master-addr={nodes[0].address}",
            f"--master-port={self._port}",
            f"--log-dir={self._scratch / 'torchrun'}",
            "--max-restarts=0",
            "--no-python",
            *command,
        ]
        if not (loaded := sys.modules.get(fork_server.TORCHRUN)):
            program = python_module(fork_server.TORCHRUN, *arguments)
            self._launch(program, environment, nodes[index], output)
            return

        def run() -> None:
            self._enter_namespace_and_account(nodes[index])
            os.environ.clear()
            os.environ.update(environment)
            loaded.main(arguments)

        forked = fork_server.fork(run, output)
        self._launchers[forked.pid] = forked

    def _launch(
        self, command: list[str], environment: dict[str, str], node: LaunchNode, output: int
    ) -> None:
        process = subprocess.Popen(
            command,
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=partial(self._enter_namespace_and_account, node),
        )
        self._launchers[process.pid] = process

    def _enter_namespace_and_account(self, node: LaunchNode) -> None:
        """Runs in the child, since `nsenter` would run as root with the job's LD_PRELOAD."""
        if node.namespace and ctypes.CDLL(None).setns(
            os.open(node.namespace, os.O_RDONLY), _CLONE_NEWNET
        ):
            raise OSError(f"cannot enter {node.namespace}")
        if account := self._account:
            os.initgroups(account.pw_name, account.pw_gid)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)

    def _give_to_account(self, path: Path, mode: int) -> None:
        path.chmod(mode)
        if self._account:
            os.chown(path, self._account.pw_uid, self._account.pw_gid)

    def _open_pipe(self, name: str, on_data: Callable[[bytes], None]) -> Path:
        os.mkfifo(path := self._scratch / name, 0o600)
        # The pipe is opened for writing too, so that reading it never gives end-of-file.
        self._pipes.register(
            os.open(path, os.O_RDWR | os.O_NONBLOCK), selectors.EVENT_READ, on_data
        )
        self._give_to_account(path, 0o600)
        return path

    def _parse_exit_codes(self, data: bytes) -> None:
        *lines, self._exits = (self._exits[-100:] + data).split(b"\n")
        for line in lines:
            with suppress(ValueError):
                rank, code = map(int, line.split())
                if 0 < code < 256 and not self._failure:
                    reason = f"rank {rank} {_describe_exit(code)}"
                    self._failure = AttemptOutcome("failed", code, reason)

    def _watch(self) -> AttemptOutcome | None:
        """Waits for the attempt to end, and returns the outcome to report, if there is one."""
        limit_s = self._spec.time_limit_s or math.inf
        started_s = time.monotonic()
        while True:
            self._read_pipes(_POLL_S)
            self._reap()
            self._read_pipes(0)  # A rank's exit code says more than its launcher's.
            codes = [launcher.returncode for launcher in self._launchers.values()]
            if all(code == 0 for code in codes) and not self._failure:
                return None
            if self._stop_requested or (self._folder / STOP_FILE).exists():
                return AttemptOutcome("cancelled", CANCELLED, "it was stopped")
            if self._failure or (self._folder / OUTCOME_FILE).exists():
                return self._failure
            if code := next(filter(None, codes), 0):
                last_output = self._launcher_log.tail.decode(errors="replace").strip()[-300:]
                code = 128 - code if code < 0 else code
                reason = f"its launcher {_describe_exit(code)}: {' '.join(last_output.split())}"
                return AttemptOutcome("failed", code, reason.removesuffix(": "))
            if time.monotonic() - started_s > limit_s:
                reason = f"it reached its time limit of {format_duration(limit_s)}"
                return AttemptOutcome("timed_out", TIMED_OUT, reason)

    def _read_pipes(self, timeout_s: float) -> None:
        for pipe, _ in self._pipes.select(timeout_s):
            with suppress(BlockingIOError):
                pipe.data(os.read(pipe.fd, 2**20))

    def _reap(self) -> bool:
        """Collects the children that have exited, and returns whether any descendant is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if (launcher := self._launchers.get(ended[0])) and launcher.returncode is None:
                    launcher.returncode = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _terminate_descendants(self) -> None:
        # Launchers die first, or torchrun would send a second SIGTERM to a rank that is saving.
        for pid, launcher in self._launchers.items():
            if launcher.returncode is None:  # It is not yet reaped, so its pid is still its own.
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
        if self._reap():
            for number in (signal.SIGTERM, signal.SIGCONT):
                process_tree.signal_descendants(number)
        kill_at_s = time.monotonic() + GRACE_S
        while self._reap():
            if time.monotonic() > kill_at_s:
                process_tree.signal_descendants(signal.SIGKILL)
            self._read_pipes(_POLL_S)
        self._read_pipes(0)


def _describe_exit(code: int) -> str:
    with suppress(ValueError):
        return f"was killed by {signal.Signals(code - 128).name}"
    return f"exited with {code}"


def supervise(folder: Path, spec: LaunchSpec, nodes: Iterable[int], port: int) -> None:
    """Runs a JobSupervisor in this process, with a scratch folder that is deleted afterwards."""
    raise_file_limit()
    with tempfile.TemporaryDirectory(prefix="netfold-job-", ignore_cleanup_errors=True) as scratch:
        JobSupervisor(folder, spec, port, Path(scratch)).run(nodes)


def _main(folder: Path) -> None:
    if claim(folder):
        spec = read_launch_spec(folder)
        (folder / CLAIMED_FILE).unlink()  # It holds the job's token.
        with reserve_port() as port_socket:
            supervise(folder, spec, range(len(spec.nodes)), port_socket.getsockname()[1])
        insist_on_outcome(folder, AttemptOutcome("succeeded", 0))


if __name__ == "__main__":
    if sys.argv[1:]:
        _main(Path(sys.argv[1]))
    else:
        fork_server.serve(_main)
