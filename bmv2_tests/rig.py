"""A switch with three ports that a test can send frames into: the embedded one, or real BMv2."""

import asyncio
import ctypes
import socket
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import IPv4Address
from pathlib import Path

import pytest

from netfold_controller.network import SwitchConfig
from netfold_controller.processes import spawn, stop
from netfold_controller.switches.connection import SwitchError, connect
from netfold_lab.fabrics.emulated import bmv2_command
from netfold_lab.fabrics.namespace import missing_programs, new_namespace
from netfold_switch.p4runtime.server import P4RuntimeService, serving
from netfold_switch.pipeline import SwitchPipeline
from netfold_switch.ports import SwitchPort, forwarding, interface_port
from tests.harness.waiting import PATIENCE_S, eventually

PORTS = (1, 2, 131)  # On Tofino, the last is in another pipe.
MARKER_TYPE = b"\x88\xb5"  # an EtherType for local experiments

LOOP = asyncio.new_event_loop()  # gRPC needs one event loop for the life of the process.
threading.Thread(target=LOOP.run_forever, daemon=True).start()


def skip_without_bmv2(*programs):
    if problems := missing_programs("simple_switch_grpc", "ip", "ethtool", *programs):
        pytest.skip("; ".join(problems))


def marker_mac(port):
    return 0x0E0000000000 + port


class Rig:
    """A running switch with a program loaded. `kind` is "embedded" or "bmv2"."""

    def __init__(self, kind, sockets, connection, program):
        self.kind, self._sockets = kind, sockets
        self.connection, self._program = connection, program
        self.grows_packets = kind != "bmv2"

    @property
    def limits(self):
        return self._program.limits

    def padded(self, frame):
        """A chip's ports are Ethernet's, which pads a short frame."""
        return frame.ljust(60, b"\0") if self.limits.pipes > 1 else frame

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, LOOP).result(PATIENCE_S)

    def read(self, *entities):
        async def gather():
            return [entity async for entity in self.connection.switch.read(entities)]

        return self.call(gather())

    def write(self, *updates):
        self.call(self.connection.switch.write(updates))

    def exchange(self, port, *frames):
        """Sends frames into a port, and returns each port and frame that leaves, sorted.

        A marker frame for each port follows them through the switch, so a test can tell that
        nothing came out without waiting for a time-out.
        """
        for frame in (*frames, *map(self.marker_for, PORTS)):
            self._sockets[port].send(bytes(frame))
        received = []
        for out, listener in self._sockets.items():
            while b"marker" not in (frame := listener.recv(16384))[14:]:
                received.append((out, frame))
        return sorted(received)

    def marker_for(self, port):
        return marker_mac(port).to_bytes(6) + bytes(6) + MARKER_TYPE + b"marker"


@contextmanager
def _embedded(address):
    pairs = {port: socket.socketpair(type=socket.SOCK_DGRAM) for port in PORTS}
    pipeline = SwitchPipeline()
    ports = [SwitchPort(number, pair[0]) for number, pair in pairs.items()]
    with (
        forwarding(pipeline, ports),
        in_event_loop(serving(P4RuntimeService(pipeline, 1), address)),
    ):
        yield {port: pair[1] for port, pair in pairs.items()}


@contextmanager
def _on_veths(command):
    with new_namespace() as namespace:
        for port in PORTS:
            ends = f"in{port}", f"out{port}"
            namespace.ip(f"link add {ends[0]} type veth peer name {ends[1]}")
            for end in ends:
                namespace.ip(f"link set {end} mtu 9000 addrgenmode none", f"link set {end} up")
                namespace.run("ethtool", "-K", end, "tso", "off", "gso", "off")

        def open_sockets():
            with namespace.path.open() as handle:
                assert ctypes.CDLL(None).setns(handle.fileno(), 0) == 0
            return {port: interface_port(port, f"out{port}").socket for port in PORTS}

        # setns moves the calling thread for good, so a throwaway thread calls it.
        with ThreadPoolExecutor(1) as inside:
            sockets = inside.submit(open_sockets).result()
        process = spawn(namespace.command(*command))
        try:
            yield sockets
        finally:
            stop([process], grace_s=0.5)


@contextmanager
def in_event_loop(context):
    """Holds an asynchronous context manager open, in one task of the event loop's thread."""
    entered, leave = Future(), asyncio.Event()

    async def hold():
        try:
            async with context as value:
                entered.set_result(value)
                await leave.wait()
        except Exception as error:
            entered.set_exception(error)

    holding = asyncio.run_coroutine_threadsafe(hold(), LOOP)
    try:
        yield entered.result(PATIENCE_S)
    finally:
        LOOP.call_soon_threadsafe(leave.set)
        holding.result(PATIENCE_S)


@contextmanager
def running_rig(kind, program, folder):
    path = Path(tempfile.mkdtemp(dir=folder)) / "s"
    address = f"unix:{path}"
    interfaces = [f"{port}@in{port}" for port in PORTS]
    with ExitStack() as stack:
        if kind == "bmv2":
            skip_without_bmv2()
            sockets = stack.enter_context(_on_veths(bmv2_command(interfaces, address)))
        else:
            sockets = stack.enter_context(_embedded(address))
        eventually(path.exists, "the switch")
        for each in sockets.values():
            stack.enter_context(each).settimeout(PATIENCE_S)
        config = SwitchConfig(address=IPv4Address(0), udp_port=1, p4runtime=address)

        def connected():
            """Is retried as in the controller, because compiling can outlast finsy's time-out."""
            with suppress(SwitchError):
                return stack.enter_context(in_event_loop(connect(kind, config, program)))

        yield Rig(kind, sockets, eventually(connected, "the program"), program)
