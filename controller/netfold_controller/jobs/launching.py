"""The options with which the controller runs jobs, and the launch spec that follows from them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from netfold.home import home_folder
from netfold_controller.jobs.environment import job_environment
from netfold_controller.jobs.records import Job
from netfold_controller.jobs.runners.launch_spec import LaunchSpec
from netfold_controller.jobs.runners.local import LocalRunner
from netfold_controller.jobs.runners.runner import Runner
from netfold_controller.network import Network


@dataclass(frozen=True)
class JobOptions:
    """These options say how the controller runs jobs and where it keeps their files."""

    runner: Runner
    spool: Path  # of the attempts' folders
    controller_url: str = ""  # as ranks reach it
    certificate: str = ""
    trust_tenants: bool = False
    log_bytes: int = LaunchSpec.log_bytes
    block_bytes: int | None = None  # for NETFOLD_BLOCK_BYTES, if the switches need it set

    @classmethod
    def default(cls, network: Network) -> Self:
        return cls(LocalRunner(network), home_folder().resolve() / "jobs")


def launch_spec_for(job: Job, token: str, options: JobOptions) -> LaunchSpec:
    """Describes the job's current attempt, whose ranks authenticate with `token`."""
    environment = job_environment(job, options.controller_url, token, options.block_bytes)
    return LaunchSpec(
        command=job.spec.arguments,
        folder=job.spec.folder or environment["HOME"],
        environment=environment,
        nodes=options.runner.nodes(job.hosts, job.gpus),
        account=job.account,
        torchrun=job.spec.launcher == "torchrun",
        time_limit_s=job.spec.time_limit_s,
        log_bytes=options.log_bytes,
        certificate=options.certificate,
    )
