"""Runs a controller on a state folder, until it is told to stop."""

import asyncio
import logging
import secrets
import socket
from contextlib import closing
from pathlib import Path

import uvicorn

from netfold.errors import InputError
from netfold.files import read_text, write_file
from netfold.home import address_file, home_folder, token_file
from netfold.processes import hold_lock, raise_file_limit
from netfold_controller.api.app import create_app
from netfold_controller.controller import Controller
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.network import Network
from netfold_controller.store import Store
from netfold_controller.switches.program import Program

_log = logging.getLogger(__name__)


def _token() -> str:
    """It outlives the controller, so that running jobs are still heard after a restart."""
    if not token_file().exists() or not read_text(token_file()).strip():
        write_file(token_file(), secrets.token_urlsafe(32) + "\n", private=True)
    return read_text(token_file()).strip()


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), backlog=2048)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}:{port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    network: Network,
    program: Program,
    policy: PolicyChoice | None,
    address: tuple[str, int],
    socket_path: Path | None = None,
) -> None:
    raise_file_limit()  # each group keeps a connection open
    logging.getLogger("finsy").setLevel(logging.CRITICAL + 1)  # we report what it raises
    refusal = f"another controller is using {home_folder()}; stop it, or set NETFOLD_HOME"
    with (
        hold_lock(home_folder() / "controller.lock", refusal),
        closing(Store(home_folder() / "store.sqlite")) as store,
        _listen(*address) as listener,
    ):
        asyncio.run(_run(Controller(network, program, store, policy), listener, socket_path))


async def _run(controller: Controller, listener: socket.socket, socket_path: Path | None) -> None:
    host, port = listener.getsockname()
    url = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"
    listeners, address = [listener], url
    if socket_path:
        socket_path.unlink(missing_ok=True)
        listeners.append(
            socket.create_server(str(socket_path), family=socket.AF_UNIX, backlog=2048)
        )
        address = f"unix:{socket_path}"
    app = create_app(controller, url, _token())
    config = uvicorn.Config(
        app, log_config=None, log_level="error", access_log=False, lifespan="off"
    )
    async with controller.running():
        # Groups that hear "no switch" go to the ring, so give the switches a moment first.
        await asyncio.wait([asyncio.create_task(controller.ready.wait())], timeout=5)
        if not address_file().exists() or read_text(address_file()).strip() != address:
            write_file(address_file(), address + "\n")
        _log.info("controller at %s", url)
        await uvicorn.Server(config).serve(listeners)
