"""Starts and stops child processes that cannot outlive their parent, and sets up a server's own."""

import ctypes
import fcntl
import logging
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from netfold.errors import InputError

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
_FIXED_PORTS = range(20000, 32000)  # These lie below the kernel's ephemeral ports.
_ports_returned: set[int] = set()


def die_with_parent(signal_number: int) -> None:
    """Asks the kernel to send this process the signal when the thread that started it ends."""
    _prctl(_PR_SET_PDEATHSIG, signal_number)


def spawn(
    command: Sequence[str | Path], on_orphaned: int = signal.SIGKILL, **options: Any
) -> "subprocess.Popen[Any]":
    """Starts a child in its own process group, so that Ctrl-C reaches only the caller.

    The child gets `on_orphaned` when the calling thread ends, even by SIGKILL.
    """
    options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.Popen(
        command, process_group=0, preexec_fn=lambda: die_with_parent(on_orphaned), **options
    )


def python_module(module: str, *arguments: object) -> list[str]:
    """Returns the command that runs a module in this Python, ignoring modules in the cwd."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def stop(processes: Iterable["subprocess.Popen[Any]"], grace_s: float = 5) -> None:
    """Sends SIGTERM to process groups that `spawn` started, and SIGKILL after a grace period."""
    running = [process for process in processes if process.poll() is None]
    deadline_s = time.monotonic() + grace_s
    for process in running:
        for number in (signal.SIGTERM, signal.SIGCONT):
            os.killpg(process.pid, number)
    for process in running:
        # Until the leader is reaped, its id cannot become some other group's.
        while time.monotonic() < deadline_s and not _has_exited(process.pid):
            time.sleep(0.01)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _has_exited(pid: int) -> bool:
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return True


def exit_on_signals() -> None:
    """Makes SIGTERM and SIGHUP unwind the stack as Ctrl-C does. A second signal is ignored."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def unwind(*_: object) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in numbers:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, unwind)


def free_port(host: str = "127.0.0.1") -> int:
    """Returns a port that is free for both TCP and UDP, or raises InputError.

    The kernel never assigns such a port by itself, so a restarted process can likely have it again.
    """
    failure = None
    for port in random.SystemRandom().sample(_FIXED_PORTS, 100):
        try:
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                with socket.socket(socket.AF_INET, kind) as probe:
                    probe.bind((host, port))
        except OSError as error:
            failure = error
        else:
            if port not in _ports_returned:
                _ports_returned.add(port)
                return port
    raise InputError(f"cannot listen on {host}: {failure}")


@contextmanager
def hold_lock(path: Path, message_if_held: str) -> Iterator[None]:
    """Locks a file, or raises InputError. The kernel releases the lock when its holder dies."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = path.open("a")
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(message_if_held) from None
        except OSError as error:
            raise InputError(
                f"{path}: cannot lock it: {error.strerror}. If it is on a network file system,"
                " move the folder to a local disk, and set NETFOLD_HOME"
            ) from None
        yield


def raise_file_limit() -> None:
    """Raises this process's limit on open files as far as it may, up to 65,536."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65536), hard_limit))


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level=logging.INFO)
