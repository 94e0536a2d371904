"""The one list of flags that `netfold up` and `netfold controller` both take."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from netfold.errors import InputError
from netfold.units import parse_size_bytes
from netfold_cli.options import Host, Port, ProgramFile, Target, TlsCert, TlsKey

if TYPE_CHECKING:
    from netfold_controller.service import ServiceOptions

_MIN_LOG_BYTES = 4096


@dataclass(frozen=True)
class ControllerFlags:
    """Each field is one flag, as the user typed it."""

    host: Host = "127.0.0.1"
    port: Port = 0
    slots: Annotated[
        int,
        typer.Option(min=0, help="Of each switch's memory: 1,280 bytes each, or 256 on Tofino."),
    ] = 4096
    policy: Annotated[
        str | None,
        typer.Option(
            "--policy",
            metavar="POLICY",
            help="static, fcfs, fair, jct, edf, deadline, module:Name or a policy file."
            " Parameters follow, as in fair,threshold=0.1."
            "  [default: the last one used, at first deadline]",
        ),
    ] = None
    program: ProgramFile = None
    target: Target = "v1model"
    link_rate: Annotated[
        str, typer.Option(metavar="RATE", help="Of the hosts' links, for the policy's model.")
    ] = "10Gbit/s"
    runner: Annotated[
        Literal["local", "slurm"], typer.Option(help="What starts submitted jobs.")
    ] = "local"
    seats: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Workers that each host runs at once."
            "  [default: a topology's devices; else the cores, and at least 16]",
        ),
    ] = None
    sbatch_option: Annotated[
        list[str] | None, typer.Option(metavar="OPTION", help="For every job, as --partition=gpu.")
    ] = None
    spool: Annotated[
        Path | None, typer.Option(help="For jobs' logs. Slurm's nodes must share this folder.")
    ] = None
    trust_tenants: Annotated[
        bool,
        typer.Option(
            "--trust-tenants", help="Run a tenant's commands as this account, if not as its own."
        ),
    ] = False
    log_limit: Annotated[str, typer.Option(metavar="SIZE", help="Kept of each rank's output.")] = (
        "16MiB"
    )
    url: Annotated[
        str | None, typer.Option(help="By which jobs reach the controller, if not --host.")
    ] = None
    tls_cert: TlsCert = None
    tls_key: TlsKey = None

    def service_options(self) -> "ServiceOptions":
        """Raises InputError, naming the flag, if a value is wrong or two flags conflict."""
        from netfold_controller.service import ServiceOptions
        from netfold_controller.tls import check_tls_files

        if (log_bytes := parse_size_bytes(self.log_limit)) < _MIN_LOG_BYTES:
            raise InputError(f"--log-limit: {self.log_limit!r} is under 4KiB; give it as 16MiB")
        if self.runner == "slurm" and self.seats:
            raise InputError("--seats is for the local runner; Slurm knows its own nodes")
        if self.runner != "slurm" and self.sbatch_option:
            raise InputError("--sbatch-option needs --runner slurm")
        schemes = "https://" if self.tls_cert else ("http://", "https://")
        if self.url and not self.url.startswith(schemes):
            raise InputError(f"--url: {self.url!r} is not an address like https://host:port")
        check_tls_files(self.tls_cert, self.tls_key)
        return ServiceOptions(
            runner=self.runner,
            seats=self.seats,
            sbatch_options=tuple(self.sbatch_option or ()),
            spool=self.spool,
            trust_tenants=self.trust_tenants,
            log_bytes=log_bytes,
            url=self.url,
            tls_cert=self.tls_cert,
            tls_key=self.tls_key,
        )


def takes_controller_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's first parameter, a ControllerFlags, by one option for each field.

    Typer reads a command's options from its signature, and has no way to share a group of them.
    """
    shared = inspect.signature(ControllerFlags).parameters
    _, *own = inspect.signature(command).parameters.values()
    parameters = [*own, *shared.values()]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        command(ControllerFlags(**{name: values.pop(name) for name in shared}), **values)

    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
