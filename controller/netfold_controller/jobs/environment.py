"""The variables that a job's ranks start with. None of the controller's secrets is among them."""

import os
import pwd
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from netfold_controller.jobs.records import Job
from netfold_controller.jobs.runners.process_tree import ATTEMPT_VARIABLE

_INHERITED = ("LANG", "LC_ALL", "TZ")


def job_environment(
    job: Job, controller_url: str, token: str, block_bytes: int | None
) -> dict[str, str]:
    """Returns the variables of the job's current attempt, which authenticates with `token`.

    The job's own variables override the defaults, and netfold's settings override both.
    `block_bytes` is the block size that the switches need, if it is not a worker's default.
    """
    spec = job.spec
    defaults = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
        "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:{os.defpath}",
        "OMP_NUM_THREADS": "1",
        "PYTHONUNBUFFERED": "1",  # Otherwise `logs -f` shows nothing until a buffer fills.
        "HOME": "/",
    }
    if block_bytes:
        defaults["NETFOLD_BLOCK_BYTES"] = str(block_bytes)
    with suppress(KeyError):  # A container may run as a uid that has no name.
        account = pwd.getpwnam(job.account) if job.account else pwd.getpwuid(os.geteuid())
        defaults |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
    deadline = job.deadline_at and datetime.fromtimestamp(job.deadline_at, UTC).isoformat()
    settings = {
        ATTEMPT_VARIABLE: job.folder_name(job.attempts),
        "NETFOLD_CONTROLLER": controller_url,
        "NETFOLD_TOKEN": token,
        "NETFOLD_JOB": spec.name,
        "NETFOLD_JOB_ID": job.id,
        "NETFOLD_WEIGHT": spec.weight,
        "NETFOLD_DEADLINE": deadline,
        "NETFOLD_STEPS": spec.steps,
        "NETFOLD_MIN_SLOTS": spec.min_slots,
        "NETFOLD_MAX_SLOTS": spec.max_slots,
    }
    return defaults | spec.environment | {k: str(v) for k, v in settings.items() if v is not None}
