"""Runs a controller: opens its store and its sockets, and serves its HTTP API."""

import asyncio
import gc
import logging
import re
import socket
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import uvicorn

from netfold.errors import InputError
from netfold.files import read_text, write_file
from netfold.home import address_file, certificate_file, home_folder, store_file, token_file
from netfold.timing import SLOT_BYTES
from netfold_controller.api.app import create_app
from netfold_controller.api.auth import Role
from netfold_controller.api.connections import ConnectionTable
from netfold_controller.controller import Controller
from netfold_controller.jobs.launching import JobOptions
from netfold_controller.jobs.runners.local import LocalRunner
from netfold_controller.jobs.runners.runner import Runner
from netfold_controller.jobs.runners.slurm import SlurmRunner
from netfold_controller.jobs.tenants import new_token
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.network import Network
from netfold_controller.processes import hold_lock, raise_file_limit
from netfold_controller.service import ServiceOptions
from netfold_controller.store import Store, StoreError
from netfold_controller.switches.program import Program
from netfold_controller.switches.targets import Limits
from netfold_controller.tls import check_tls_files

_SERVER_SETTINGS: dict[str, Any] = {
    "lifespan": "off",
    "ws": "none",
    "proxy_headers": False,
    "http": "h11",
    "h11_max_incomplete_event_size": 2**16,  # The cursor into 4,096 ranks' logs is in the URL.
    "timeout_graceful_shutdown": 3,
    "log_config": None,
    "log_level": "error",
    "access_log": False,
}
_log = logging.getLogger(__name__)


def _load_or_create_token(path: Path) -> str:
    """A token outlives the controller, so that running jobs stay authorized after a restart."""
    if not path.exists() or not read_text(path).strip():
        write_file(path, new_token() + "\n", private=True)
    return read_text(path).strip()


def _listen(host: str, port: int, store: Store) -> socket.socket:
    """With port 0 it tries the previous run's port first, because running jobs still use it."""
    last_port, listener = int(store.setting("port") or 0), None
    with suppress(OSError):
        listener = socket.create_server((host, port or last_port), backlog=2048)
    try:
        listener = listener or socket.create_server((host, port), backlog=2048)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if (port := listener.getsockname()[1]) != last_port:
        with suppress(StoreError):
            store.save_setting("port", str(port))
    return listener


def _listen_on_unix_socket(path: Path) -> socket.socket:
    try:
        if path.is_socket():
            path.unlink()
        listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=2048)
        path.chmod(0o666)  # Tenants' ranks connect, and a token guards every route.
    except OSError as error:
        raise InputError(f"cannot listen on {path}: {error.strerror or error}") from None
    return listener


def _job_options(
    network: Network, limits: Limits, options: ServiceOptions, address: str
) -> JobOptions:
    spool = options.spool_in(home_folder())
    try:
        if not spool.is_dir():
            spool.mkdir(parents=True)
            spool.chmod(0o711)  # A tenant can reach its own attempts' folders, and list none.
    except OSError as error:
        raise InputError(f"{spool}: cannot make it: {error.strerror}") from None
    runner: Runner
    if options.runner == "slurm":
        runner = SlurmRunner(spool, options.sbatch_options)
    else:
        runner = LocalRunner(network, options.seats)
    certificate = _certificates_only(options.tls_cert) if options.tls_cert else ""
    block_bytes = limits.max_block_bytes if limits.max_block_bytes < SLOT_BYTES else None
    return JobOptions(
        runner, spool, address, certificate, options.trust_tenants, options.log_bytes, block_bytes
    )


def _certificates_only(path: Path) -> str:
    """Leaves out any private key in the PEM file, because every job gets a copy of the result."""
    pattern = r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----"
    return "".join(f"{block}\n" for block in re.findall(pattern, read_text(path), re.DOTALL))


def _write_if_changed(path: Path, text: str) -> None:
    """Skipping the write lets a controller restart on a full disk. Empty text removes the file."""
    if not text:
        path.unlink(missing_ok=True)
    elif not path.exists() or read_text(path) != text:
        write_file(path, text)


def serve(
    network: Network,
    program: Program,
    policy: PolicyChoice | None,
    address: tuple[str, int],
    socket_path: Path | None = None,
    options: ServiceOptions | None = None,
) -> None:
    """Runs a controller, with its state in NETFOLD_HOME, until it is interrupted.

    Without a policy it keeps the one in its store.
    Raises InputError if a file or an address cannot be used, or another controller has that home.
    """
    options = options or ServiceOptions()
    check_tls_files(options.tls_cert, options.tls_key)
    for tls in filter(None, (switch.tls for switch in network.switches.values())):
        check_tls_files(tls.cert, tls.key, tls.ca)
    raise_file_limit()  # Each group keeps a connection open.
    sys.setswitchinterval(0.0005)  # After each system call, the loop waits for the policy's thread.
    logging.getLogger("finsy").setLevel(logging.CRITICAL + 1)  # We report what it raises.
    in_use = f"another controller is using {home_folder()}; stop it, or set NETFOLD_HOME"
    with (
        hold_lock(home_folder() / "controller.lock", in_use),
        closing(Store(store_file())) as store,
        _listen(*address, store) as listener,
    ):
        url = options.url_for(*listener.getsockname())
        listeners: dict[socket.socket, dict[str, Any]] = {
            listener: {"ssl_certfile": options.tls_cert, "ssl_keyfile": options.tls_key}
        }
        if socket_path:
            listeners[_listen_on_unix_socket(socket_path)] = {}
        for_jobs = f"unix:{socket_path.resolve()}" if socket_path else url
        jobs = _job_options(network, program.limits, options, for_jobs)
        asyncio.run(_run(Controller(network, program, store, policy, jobs), url, listeners))


async def _run(
    controller: Controller, url: str, listeners: dict[socket.socket, dict[str, Any]]
) -> None:
    """`listeners` maps each listening socket to uvicorn's TLS settings for it."""
    tokens: dict[Role, str] = {
        "operator": _load_or_create_token(token_file()),
        "monitor": _load_or_create_token(home_folder() / "metrics-token"),
    }
    connections = ConnectionTable()
    app = create_app(controller, connections, url, tokens)
    servers = {
        listener: uvicorn.Server(uvicorn.Config(app, **_SERVER_SETTINGS, **tls))
        for listener, tls in listeners.items()
    }
    gc.freeze()  # A full collection would otherwise pause for all that has been imported.
    jobs = controller.scheduler.options
    _write_if_changed(certificate_file(), jobs.certificate)
    async with controller.running():
        # A group that is told "no switch" falls back to the ring, so wait briefly for the switches.
        await asyncio.wait([asyncio.create_task(controller.ready.wait())], timeout=5)
        _write_if_changed(address_file(), jobs.controller_url + "\n")
        _log.info("controller at %s", url)
        doors = [asyncio.create_task(connections.close_idle())]
        for listener, server in servers.items():
            server.config.load()
            doors.append(asyncio.create_task(connections.accept(listener, server)))
        await asyncio.gather(*(server.serve(sockets=[]) for server in servers.values()))
