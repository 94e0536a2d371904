"""`netfold ps`, `logs`, `wait`, `cancel` and `history`."""

import json
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from netfold.errors import NetfoldError
from netfold.units import format_duration, parse_duration_s
from netfold_cli.printing import (
    JsonFlag,
    format_step_bytes,
    print_json,
    print_table,
    print_with_reasons,
    printable,
)

if TYPE_CHECKING:
    from netfold.jobs import Client

JobId = Annotated[str, typer.Argument(metavar="ID")]
JobIds = Annotated[list[str], typer.Argument(metavar="ID...")]
_State = Literal["waiting", "running", "succeeded", "failed", "cancelled", "timed_out"]
_PS_ROWS = 100
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x0c\x0e-\x1f\x7f-\x9f]")


def ps(
    everything: Annotated[
        bool, typer.Option("--all", "-a", help=f"List every job, not only {_PS_ROWS}.")
    ] = False,
    state: Annotated[_State | None, typer.Option()] = None,
    tenant: Annotated[str | None, typer.Option()] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the running jobs, the waiting jobs and why they wait, and the last to end."""
    from urllib.parse import urlencode

    from netfold.jobs import Client

    query = {"limit": _PS_ROWS, "state": state, "tenant": tenant}
    with Client() as client:
        found = client.request(
            "GET", f"/v1/jobs?{urlencode({k: v for k, v in query.items() if v})}"
        )
        jobs = client.jobs(state, tenant) if everything else found["jobs"]
    total = found["counts"].get(state, 0) if state else sum(found["counts"].values())
    if as_json:
        print_json(found | {"jobs": jobs})
    elif not jobs:
        print("No jobs.")
    else:
        print_with_reasons(
            [">id", "name", "tenant?", "state", ">workers?", ">slots", ">time", "why"],
            (
                (
                    *(job[key] for key in ("id", "name", "tenant", "state", "workers")),
                    job["slots"] or "",
                    time_in_state(job, time.time()),
                    why(job),
                )
                for job in jobs
            ),
        )
        if total > len(jobs):
            print(f"and {total - len(jobs):,} more; --all lists them")


def why(job: dict[str, Any]) -> str:
    """Returns why a job is in its state, or has its slots. An earlier controller says less."""
    stalled = job.get("stalled_s") and f"stalled for {format_duration(job['stalled_s'])}"
    return "; ".join(filter(None, [stalled, job["reason"] or job.get("slots_reason")]))


def time_in_state(job: dict[str, Any], now_at: float) -> str:
    """Formats how long the job has run, or how long it has waited if it has not started."""
    elapsed_s = (job["ended_at"] or now_at) - (job["started_at"] or job["submitted_at"])
    return format_duration(max(0, round(elapsed_s, 1)))


def logs(
    job_id: JobId,
    rank: Annotated[int | None, typer.Option("--rank", "-r", min=0, help="[default: all]")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Continue until the job ends.")
    ] = False,
    launcher: Annotated[
        bool, typer.Option("--launcher", help="Show torchrun's and Slurm's output instead.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each line as JSON.")] = False,
) -> None:
    """Show what a job's ranks have printed."""
    from netfold.jobs import Client

    with Client() as client:
        if not as_json:
            print_logs(client, job_id, rank, follow, launcher)
            return
        for line in client.logs(job_id, rank, follow, launcher):
            print(json.dumps(line._asdict()), flush=follow)


def print_logs(
    client: "Client", job_id: str, rank: int | None, follow: bool, launcher: bool = False
) -> None:
    """Prints a job's output. Colours are dropped, and other escape sequences are made visible."""
    with_ranks = rank is None and not launcher and client.job(job_id)["workers"] > 1
    attempt = 1
    for line in client.logs(job_id, rank, follow, launcher):
        if line.attempt != attempt:
            attempt = line.attempt
            print(f"[netfold: attempt {attempt}]")
        last_drawn = line.text.rstrip("\r").rpartition("\r")[2]  # of a progress bar
        text = _CONTROL.sub(lambda match: printable(match[0]), _COLOUR.sub("", last_drawn))
        print(f"[{line.rank}] {text}" if with_ranks else text, flush=follow)


def wait(
    job_id: JobId,
    timeout: Annotated[
        str | None, typer.Option(metavar="90m", help="Give up after this long.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Wait for a job, and exit as it did: 124 at its time limit, 143 if it was cancelled."""
    from netfold.jobs import Client

    with Client() as client:
        try:
            job = client.wait(job_id, parse_duration_s(timeout) if timeout else None)
        except TimeoutError as error:
            raise NetfoldError(f"{error}, after {timeout}") from None
    exit_with_job(job, as_json)


def exit_with_job(job: dict[str, Any], as_json: bool) -> None:
    """Prints how the job ended, and exits with the job's exit code."""
    if as_json:
        print_json(job)
    else:
        print(_describe_end(job), file=sys.stderr if job["exit_code"] else sys.stdout)
    raise typer.Exit(job["exit_code"])


def _describe_end(job: dict[str, Any]) -> str:
    verb = {"cancelled": "was cancelled", "timed_out": "timed out"}.get(job["state"], job["state"])
    reason = "" if job["reason"] in ("", f"it {verb}") else f": {job['reason']}"
    return printable(f"Job {job['id']} ({job['name']}) {verb}{reason}.")


def cancel(job_ids: JobIds, as_json: JsonFlag = False) -> None:
    """Stop jobs, and wait until their processes are gone."""
    from netfold.jobs import Client

    with Client() as client:
        for job_id in job_ids:  # Every id is checked first, so a wrong one cancels nothing.
            client.job(job_id)
        for job_id in job_ids:
            client.cancel(job_id)
        jobs = [client.wait(job_id) for job_id in job_ids]
    if as_json:
        print_json({"jobs": jobs})
    else:
        print(*map(_describe_end, jobs), sep="\n")


def history(
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the list to this file.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the jobs that ran and what was measured of them, as a trace for `netfold simulate`."""
    from netfold.jobs import Client

    with Client() as client:
        jobs = client.history()
    if csv:
        from netfold.files.csv_writing import write_csv

        if not jobs:
            raise NetfoldError(f"no job has run and ended yet, so {csv} was not written")
        write_csv(csv, jobs)
    if as_json:
        print_json({"version": 1, "jobs": jobs})
    elif csv:
        print(f"Wrote {len(jobs):,} jobs to {csv}.", file=sys.stderr)
    else:
        print_table(
            [
                ">id",
                "name",
                "state",
                ">workers",
                ">waited",
                ">ran",
                ">steps",
                ">a step",
                ">compute",
            ],
            (
                (
                    *(job[key] for key in ("id", "name", "state", "workers")),
                    format_duration(job["started_at"] - job["arrived_at"]),
                    format_duration(job["ended_at"] - job["started_at"]),
                    job["total_steps"] or "",
                    format_step_bytes(job["step_bytes"]),
                    format_duration(job["compute_s"]) if job["step_bytes"] else "",
                )
                for job in jobs
            ),
        )
