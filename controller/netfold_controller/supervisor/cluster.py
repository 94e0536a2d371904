"""What a cluster is made of: a fabric's switches and one controller, each a child process."""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

from netfold.controller_client import ControllerClient, NoControllerError
from netfold.errors import InputError, NetfoldError
from netfold.files import write_file
from netfold_controller.jobs.runners.local import stop_all
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.processes import free_port, hold_lock, python_module
from netfold_controller.service import ControllerSettingsFile, ServiceOptions
from netfold_controller.supervisor.fabric import Fabric
from netfold_controller.supervisor.process_supervisor import ChildSpec, ProcessSupervisor
from netfold_controller.supervisor.readiness import switches_down, wait_for_switches
from netfold_controller.switches.program import Program

CONTROLLER = "controller"
NETWORK_FILE = "network.json"  # in the cluster's home
_START_TIMEOUT_S = 120.0
_UMASK = 0o022  # No tenant may connect to a switch's P4Runtime socket.
_PROGRAM_REJECTED = ("UNIMPLEMENTED", "INVALID_ARGUMENT")  # Retrying cannot cure these gRPC codes.


@dataclass(frozen=True)
class ControllerOptions:
    """How a cluster's controller is started. Port 0 picks a free port."""

    policy: PolicyChoice | None = None  # By default it keeps the one in its store.
    program: Program | None = None
    host: str = "127.0.0.1"
    port: int = 0
    service: ServiceOptions = field(default_factory=ServiceOptions)


class Cluster:
    """The switches of a fabric and their controller, which are restarted when they die.

    Each process is called a component. A switch's component has the switch's name, and the
    controller's is "controller". `running_cluster` creates, starts and stops a cluster.
    """

    def __init__(
        self, fabric: Fabric, home: Path, options: ControllerOptions, log: IO[bytes] | None
    ) -> None:
        self.fabric, self.home, self._options, self._log_file = fabric, home, options, log
        self.components = [*fabric.network.switches, CONTROLLER]
        self._port = options.port or free_port(options.host)
        self.url = options.service.url_for(options.host, self._port)
        self._has_been_ready = False
        self._supervisor = ProcessSupervisor(
            {name: self._child(name) for name in self.components},
            env=self.environment,
            umask=_UMASK,
            stdout=log or 2,  # Our own standard output is kept for the caller's results.
            stderr=log,
        )

    @property
    def environment(self) -> dict[str, str]:
        """The environment in which a process uses this cluster, and no other of the user's."""
        inherited = {
            k: v for k, v in os.environ.items() if k not in ("NETFOLD_CONTROLLER", "NETFOLD_TOKEN")
        }
        return inherited | {"NETFOLD_HOME": str(self.home)}

    @property
    def pids(self) -> dict[str, int]:
        """The process id of each component that is running."""
        return self._supervisor.pids

    def client(self, timeout_s: float = 10) -> ControllerClient:
        """Returns a client with the operator's token. The caller closes it."""
        token = (self.home / "token").read_text()
        return ControllerClient(self.url, token, timeout_s, self._options.service.tls_cert)

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Sends one request as the operator. Raises NetfoldError if the controller is down."""
        client = self.client()
        try:
            return client.request(method, path, body)
        finally:
            client.close()

    def status(self, counters: bool = False) -> dict[str, Any]:
        status: dict[str, Any] = self.request("GET", f"/v1/status?counters={counters}")
        return status

    def send_signal(self, component: str, number: signal.Signals) -> None:
        """Signals a component, unless it is down. If that ends it, it is restarted."""
        self._supervisor.send_signal(component, number)

    def kill(self, component: str, down_s: float = 0) -> None:
        """Sends a component SIGKILL. It is started again after `down_s`, or by `revive`."""
        self._supervisor.kill(component, down_s)

    def restart_now(self, component: str) -> None:
        """Starts a killed component now, without waiting for it to be ready."""
        self._supervisor.restart_now(component)

    def start(self) -> None:
        """Starts every component, without waiting for it to be ready."""
        self._write_settings()
        self._supervisor.start()

    def wait_until_ready(self) -> None:
        """Waits until every switch has its program.

        Raises NetfoldError if a component exits during the first start, if a switch rejects the
        program, or after two minutes. That error is an InputError if a setting is at fault.
        """
        wait_for_switches(self._status_while_starting, _START_TIMEOUT_S)
        self._has_been_ready = self._supervisor.restarts = True

    def stop(self) -> None:
        """Stops the controller, then the jobs that it ran on this machine, then the switches."""
        self._supervisor.restarts = False
        try:
            self._supervisor.stop_child(CONTROLLER)
            if self._has_been_ready:
                stop_all(self._options.service.spool_in(self.home), "the cluster was stopped")
        finally:
            self._supervisor.stop()
            (self.home / "address").unlink(missing_ok=True)

    def _status_while_starting(self) -> dict[str, Any]:
        """Raises NoControllerError if waiting may help, and another NetfoldError if it cannot."""
        if not self._has_been_ready:
            for name, code in self._supervisor.exit_codes().items():
                kind = InputError if code == 2 else NetfoldError
                where = self._log_file.name if self._log_file else "above"
                description = self._supervisor.children[name].description
                raise kind(f"{description} could not start; see {where}")
        try:
            status = self.status()
        except FileNotFoundError:
            raise NoControllerError("the controller has not written its token") from None
        except NoControllerError as error:
            if error.may_pass:
                raise
            raise InputError(f"{error}. --url gives the controller such an address") from None
        problems = "; ".join(status["problems"])
        if switches_down(status) and any(code in problems for code in _PROGRAM_REJECTED):
            raise NetfoldError(f"the switches did not come up: {problems}")
        return status

    def _child(self, name: str) -> ChildSpec:
        pid_file = self.home / f"part{self.components.index(name)}.pid"
        if name == CONTROLLER:
            return ChildSpec("the controller", self._controller_command, pid_file)
        return ChildSpec(f"switch {name}", partial(self.fabric.switch_command, name), pid_file)

    def _controller_command(self) -> list[str]:
        command = python_module("netfold_controller", self.home / "controller.json")
        # A restarted controller takes the policy in its store, which the operator may have changed.
        if self._options.policy and not self._has_been_ready:
            command += ["--policy", str(self.home / "policy.json")]
        return command

    def _write_settings(self) -> None:
        options, children = self._options, self._supervisor.children
        switches = {
            name: switch.model_copy(update={"pid_file": children[name].pid_file})
            for name, switch in self.fabric.network.switches.items()
        }
        network = self.fabric.network.model_copy(update={"switches": switches})
        settings = ControllerSettingsFile(
            network=self.home / NETWORK_FILE,
            program=options.program.json_path.resolve() if options.program else None,
            host=options.host,
            port=self._port,
            socket=self.fabric.controller_socket,
            service=options.service,
        )
        write_file(settings.network, network.model_dump_json(indent=2, by_alias=True))
        if options.policy:
            write_file(self.home / "policy.json", options.policy.model_dump_json())
        write_file(self.home / "controller.json", settings.model_dump_json(indent=2))
        if settings.socket:
            settings.socket.parent.chmod(0o711)  # Ranks run under their tenants' accounts.


@contextmanager
def running_cluster(
    fabric: Fabric, home: Path, options: ControllerOptions | None = None, quiet: bool = True
) -> Iterator[Cluster]:
    """Starts a cluster with its state in `home`, yields it when it is ready, and then stops it.

    A quiet cluster logs to cluster.log in `home`, and any other to standard error. Raises
    InputError if another controller is using `home`, and whatever `wait_until_ready` raises.
    """
    with ExitStack() as stack:
        in_use = f"another controller is using {home}; stop it, or set NETFOLD_HOME"
        stack.enter_context(hold_lock(home / "cluster.lock", in_use))
        # A controller that was started alone holds only this lock. Ours will take it for itself.
        with hold_lock(home / "controller.lock", in_use):
            log = stack.enter_context((home / "cluster.log").open("ab")) if quiet else None
        cluster = Cluster(fabric, home.resolve(), options or ControllerOptions(), log)
        cluster.start()
        stack.callback(cluster.stop)
        cluster.wait_until_ready()
        yield cluster
