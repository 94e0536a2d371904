"""Runs an experiment's runs one after another, and saves the results after each."""

import os
import platform
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from netfold.errors import InputError
from netfold.files import read_text, write_file, write_json
from netfold.files.csv_writing import write_csv
from netfold_controller.processes import spawn, stop
from netfold_controller.supervisor.cluster import ControllerOptions, running_cluster
from netfold_controller.supervisor.fabric import Fabric, Loopback, SwitchOptions
from netfold_controller.switches.p4c import load_program
from netfold_lab.experiments.plan import ExperimentRun
from netfold_lab.experiments.record import FORMAT_VERSION, JobRecord, RunRecord
from netfold_lab.experiments.report import Report
from netfold_lab.experiments.timeline import RunTimeline
from netfold_lab.fabrics import links
from netfold_lab.fabrics.emulated import EmulatedFabric
from netfold_lab.fabrics.hosts import interface_of, on_host
from netfold_lab.fabrics.mininet import in_mininet, missing_for_mininet
from netfold_lab.fabrics.namespace import missing_programs, require

_TCPDUMP = "tcpdump -Z root -n -U --immediate-mode -B 65536 -s 9216"


def _switch_options(run: ExperimentRun) -> SwitchOptions:
    return SwitchOptions(
        run.spec.switch, run.spec.slots, priority=run.spec.priority, target=run.spec.target
    )


def _missing_for(run: ExperimentRun) -> list[str]:
    programs = []
    if _has_link_faults(run):
        programs += ["nft", "ethtool"]
    if run.spec.capture:
        programs += ["tcpdump", "ethtool"]
    return missing_for_mininet(run.topology, _switch_options(run)) + missing_programs(
        *programs, root=False
    )


def _has_link_faults(run: ExperimentRun) -> bool:
    return any(fault.kill is None for fault in run.spec.faults)


def _can_use_loopback(run: ExperimentRun) -> bool:
    """Loopback has no links, so it suits only a run that would lose nothing but its links' rate."""
    return (
        [switch.aggregates for switch in run.topology.switches] == [True]
        and run.spec.switch == "embedded"
        and not any(link.loss or link.delay_s for link in run.topology.links)
        and not _has_link_faults(run)
        and not run.spec.capture
    )


def check_machine(runs: list[ExperimentRun]) -> str:
    """Raises NetfoldError with all that is missing. Returns a warning if loopback must stand in."""
    require(problem for run in runs if not _can_use_loopback(run) for problem in _missing_for(run))
    if problems := dict.fromkeys(problem for run in runs for problem in _missing_for(run)):
        return f"This runs on loopback, where links have no rate, because {'; '.join(problems)}."
    return ""


class ExperimentRunner:
    """Executes an experiment's runs, and keeps their results and their report in `output`.

    Before it creates anything, it raises NetfoldError if the machine cannot run the experiment,
    and InputError if `output` is not a new or empty folder.
    """

    def __init__(self, source: Path, runs: list[ExperimentRun], output: Path) -> None:
        self.warning = check_machine(runs)
        if output.exists() and (not output.is_dir() or any(output.iterdir())):
            raise InputError(f"{output}: it is not an empty folder; choose another with --output")
        try:
            output.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{output}: cannot make it: {error.strerror}") from None
        self.runs, self.output = runs, output.resolve()
        self.records: list[RunRecord] = []
        text, versions = read_text(source), _versions(runs)
        write_file(output / "experiment.yaml", text)
        settings = [
            run.spec.model_dump(mode="json", by_alias=True, exclude={"sweep"}) for run in runs
        ]
        write_json(
            output / "settings.json",
            {"version": FORMAT_VERSION, "versions": versions, "runs": settings},
        )
        self._report = Report(runs[0].spec.name or source.stem, runs, text, versions, self.warning)

    @property
    def results(self) -> dict[str, Any]:
        """The content of results.json, for the runs so far."""
        rows = [row for record in self.records for row in record.rows()]
        return {
            "version": FORMAT_VERSION,
            "complete": len(self.records) == len(self.runs),
            "jobs": rows,
            "findings": [finding for record in self.records for finding in record.findings],
        }

    def execute(
        self, run: ExperimentRun, on_progress: Callable[[ExperimentRun, float, int], None]
    ) -> RunRecord:
        """Builds the run's network, starts its cluster and runs its jobs and faults.

        The results are saved even if it is interrupted. A job that fails is recorded, not raised.
        """
        folder = self.output / "runs" / f"{run.number:03}"
        folder.mkdir(parents=True)
        with ExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="netfold-")))
            path = run.folder / run.spec.program if run.spec.program else None
            program = load_program(path, home, run.spec.target, run.spec.switch)
            fabric = stack.enter_context(_fabric(run))
            (home / "cluster.log").symlink_to(folder / "cluster.log")
            cluster = stack.enter_context(
                running_cluster(fabric, home, ControllerOptions(run.policy, program))
            )
            kind = f"{run.spec.switch}, loopback"
            if isinstance(fabric, EmulatedFabric):
                kind = f"{run.spec.switch}, Mininet"
                stack.enter_context(_capturing(fabric, run.spec.capture, folder))
            slots = {name: switch.slots for name, switch in fabric.network.switches.items()}
            jobs = [JobRecord(job.name, len(run.hosts_of(job))) for job in run.spec.jobs]
            record = RunRecord(run.number, run.label, run.swept, run.repeat, kind, slots, jobs)
            try:
                RunTimeline(run, cluster, record, folder).execute(partial(on_progress, run))
            finally:
                self._save(record, folder)
        return record

    def _save(self, record: RunRecord, folder: Path) -> None:
        self.records.append(record)
        write_json(folder / "timeline.json", {"version": FORMAT_VERSION, **asdict(record)})
        write_json(self.output / "results.json", self.results)
        write_csv(self.output / "results.csv", self.results["jobs"])
        write_file(self.output / "report.html", self._report.html(self.records))


@contextmanager
def _fabric(run: ExperimentRun) -> Iterator[Fabric]:
    if not _missing_for(run):
        with in_mininet(run.topology, _switch_options(run)) as (fabric, _):
            yield fabric
    else:
        (switch,) = run.topology.switches
        slots = run.spec.slots if switch.slots is None else switch.slots
        yield Loopback(SwitchOptions(slots=slots), name=switch.name)


@contextmanager
def _capturing(fabric: EmulatedFabric, hosts: list[str], folder: Path) -> Iterator[None]:
    """Saves each host's packets in HOST.pcap while the context lasts."""
    captures = []
    try:
        for host in hosts:
            for link in fabric.topology.links_of(host):
                for end in fabric.ends(link):
                    links.disable_offloads(end)
            interface, file = interface_of(fabric.network, host), folder / f"{host}.pcap"
            tcpdump = [*_TCPDUMP.split(), "-i", interface, "-w", str(file)]
            command = on_host(fabric.network, host, tcpdump)
            captures.append(spawn(command, signal.SIGTERM, stderr=subprocess.PIPE))
            if captures[-1].stderr:
                captures[-1].stderr.readline()  # tcpdump prints a line when it is listening.
        yield
    finally:
        stop(captures)


def _versions(runs: list[ExperimentRun]) -> dict[str, str]:
    versions = {name: version(name) for name in ("netfold", "numpy", "torch", "llvmlite")}
    if any(run.spec.switch == "bmv2" for run in runs) and shutil.which("simple_switch_grpc"):
        versions["BMv2"] = subprocess.getoutput("simple_switch_grpc --version").strip()
    return versions | {
        "Python": platform.python_version(),
        "kernel": f"{platform.system()} {platform.release()} on {platform.machine()}",
        "cores": str(len(os.sched_getaffinity(0))),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
    }
