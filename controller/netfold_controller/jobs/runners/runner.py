"""The interface between the scheduler and the runners."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from netfold.files import write_file
from netfold.jobs.spec import JobSpec
from netfold_controller.jobs.placement import HostPool
from netfold_controller.jobs.queue import StartForecast
from netfold_controller.jobs.runners.launch_spec import (
    MAX_OUTCOME_BYTES,
    OUTCOME_FILE,
    SPEC_FILE,
    VERSION,
    AttemptOutcome,
    LaunchNode,
    LaunchSpec,
)
from netfold_controller.jobs.runners.logs import read_own_file

_OUTCOME_ADAPTER = TypeAdapter(AttemptOutcome)


@dataclass(frozen=True)
class Attempt:
    """The scheduler passes one of these to the runner for each launched job."""

    folder: Path
    spec: JobSpec
    account: str | None
    stopping: bool


@dataclass(frozen=True)
class AttemptStatus:
    """The attempt has ended if it has an outcome, and is queued if it has a pending reason.

    With neither, it is running.
    """

    outcome: AttemptOutcome | None = None
    pending_reason: str = ""
    hosts: tuple[str, ...] = ()  # if the runner chose them
    started_at: float | None = None


class Runner(ABC):
    """A runner starts attempts, stops them and reports their status.

    It finds out an attempt's state from the spool or from the cluster manager, so a new runner
    takes over the attempts of a controller that was killed.
    """

    site: HostPool
    poll_interval_s: float
    # If the runner has a queue of its own, netfold's queue only enforces the tenants' quotas.
    has_own_queue = False

    async def forecast(self, spec: JobSpec, account: str | None) -> StartForecast | None:
        """Returns the estimate of the runner's own queue, or None if it has no queue.

        Raises InputError for a job that the runner could never run.
        """
        return None

    @abstractmethod
    def nodes(self, hosts: Sequence[str], gpus: dict[str, list[int]]) -> list[LaunchNode]:
        """Builds a launch spec's nodes from each rank's host and the job's GPUs on each host."""

    def prepare(self, folder: Path, spec: LaunchSpec) -> None:
        """Writes the launch spec into the attempt's folder. Raises OSError if it cannot.

        An attempt that has already started is left alone. That happens after the store is restored
        from a backup.
        """
        # A hidden file is the draft of a spec that a killed controller was writing.
        if (folder / SPEC_FILE).exists() or not any(folder.glob("[!.]*")):
            folder.mkdir(mode=0o700, exist_ok=True)
            write_file(folder / SPEC_FILE, json.dumps(asdict(spec)), private=True)

    @abstractmethod
    async def advance(self, attempts: Sequence[Attempt]) -> list[AttemptStatus]:
        """Starts or stops the attempts that need it, and returns the status of each.

        It is safe to repeat. Raises NetfoldError if no status can be had at the moment.
        """


def read_outcome(folder: Path) -> AttemptOutcome | None:
    """Returns the attempt's outcome, or None if the file is missing or invalid."""
    try:
        text = read_own_file(folder, OUTCOME_FILE, 0, MAX_OUTCOME_BYTES)
        outcome = _OUTCOME_ADAPTER.validate_json(text)
    except ValidationError:
        return None
    is_valid = outcome.version <= VERSION and 0 <= outcome.exit_code < 256
    return outcome if is_valid and 0 < outcome.ended_at < 2**40 else None
