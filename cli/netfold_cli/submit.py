"""`netfold submit`: a job from a file, from the command line, or from both."""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from netfold.errors import InputError
from netfold.units import format_duration
from netfold_cli.printing import JsonFlag, print_json, printable

_RANK_SETTINGS = ("NETFOLD_LANE_BITS", "NETFOLD_BLOCK_BYTES", "NETFOLD_PATH")


class SubmitCommand(TyperCommand):
    """Keeps what follows `--` apart, so that a job file is never taken for a command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


def submit(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(metavar="[JOB.yaml] [-- COMMAND...]")] = None,
    workers: Annotated[int | None, typer.Option("--workers", "-n", help="[default: 1]")] = None,
    name: Annotated[str | None, typer.Option(help="[default: from the command]")] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=VALUE]", help="A bare NAME copies this shell's."),
    ] = None,
    folder: Annotated[Path | None, typer.Option(help="Where the command runs.")] = None,
    gpus: Annotated[int | None, typer.Option(help="GPUs for each worker.")] = None,
    priority: Annotated[
        int | None, typer.Option(help="Your higher priorities start first.")
    ] = None,
    weight: Annotated[
        float | None, typer.Option(help="Weight in your share of switch memory.")
    ] = None,
    time_limit: Annotated[str | None, typer.Option(metavar="90m")] = None,
    retries: Annotated[int | None, typer.Option(help="Times to run it again if it fails.")] = None,
    steps: Annotated[int | None, typer.Option(help="Total steps, which a deadline needs.")] = None,
    deadline: Annotated[str | None, typer.Option(help="Such as 90m, or 2030-01-31T18:00.")] = None,
    min_slots: Annotated[int | None, typer.Option()] = None,
    max_slots: Annotated[int | None, typer.Option()] = None,
    plan: Annotated[Path | None, typer.Option(help="Place the ranks as this plan says.")] = None,
    launcher: Annotated[Literal["torchrun", "plain"] | None, typer.Option()] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Show where it would run, and if it meets its deadline."),
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Show its logs, and exit as it does.")
    ] = False,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print a job file's JSON Schema.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Queue a job. Options override the file's keys."""
    from netfold.jobs import Client
    from netfold.jobs.spec import JobFile, job_schema
    from netfold_cli.jobs import exit_with_job, print_logs

    if schema:
        print_json(job_schema())
        return
    file_keys = {field.alias or key for key, field in JobFile.model_fields.items()}
    keys = {key: value for key, value in context.params.items() if key in file_keys}
    keys |= {"command": context.meta["command"] or None, "environment": _parse_variables(env or [])}
    if not file and not keys["command"]:
        raise InputError(
            "give a job file, or a command, as in `netfold submit -n 4 -- python train.py`"
        )
    if not file:
        keys["name"] = _default_name(keys["command"]) if name is None else name
        keys["workers"] = 1 if workers is None and not plan else workers
    elif file.suffix in (".py", ".sh"):
        raise InputError(f"{file}: this is a script, not a job file; put its command after `--`")
    with Client() as client:
        if dry_run:
            forecast = client.dry_run(file, **keys)
            if as_json:
                print_json(forecast)
            else:
                _print_forecast(forecast)
            return
        job = client.submit(file, **keys)
        if not file:
            _note_settings_left_behind(keys["environment"])
        if not as_json:
            print(printable(f"Submitted job {job['id']} ({job['name']})."), flush=True)
        elif not follow:
            print_json(job)
        if follow:
            if not as_json:
                print_logs(client, job["id"], None, follow=True)
            exit_with_job(client.wait(job["id"]), as_json)


def _parse_variables(settings: list[str]) -> dict[str, str]:
    variables = {}
    for name, is_given, value in (setting.partition("=") for setting in settings):
        if not is_given and name not in os.environ:
            raise InputError(f"--env: {name!r} is not set in this shell; write it as NAME=VALUE")
        variables[name] = value if is_given else os.environ[name]
    return variables


def _note_settings_left_behind(passed: dict[str, str]) -> None:
    for name in _RANK_SETTINGS:
        if name in os.environ and name not in passed:
            note = f"the job does not inherit {name} from this shell; `--env {name}` passes it on"
            print(f"netfold: {note}", file=sys.stderr)


def _default_name(command: list[str]) -> str:
    """Names a job after its module or script, or else after its program."""
    scripts = [word for word in command if word.endswith((".py", ".sh")) and " " not in word]
    module = command[2:3] if command[1:2] == ["-m"] else []
    name = module[0] if module else Path((scripts or command)[0]).stem
    return printable(name)[:200].strip() or "job"


def _print_forecast(forecast: dict[str, Any]) -> None:
    wait_s = forecast["wait_s"]
    if wait_s is None:
        start = f"would wait, for how long is unknown: {forecast['reason']}"
    elif wait_s:
        start = f"would wait up to {format_duration(wait_s)}: {forecast['reason']}"
    else:
        start = "now"
    hosts = (
        f"{host} ({n} ranks)" if n > 1 else host for host, n in Counter(forecast["hosts"]).items()
    )
    lines = {"start": start, "hosts": ", ".join(hosts), "switches": ", ".join(forecast["switches"])}
    if deadline := forecast["deadline"]:
        verdict = {True: "can be met", False: "cannot be met", None: "unknown"}
        lines["deadline"] = f"{verdict[deadline['can_be_met']]}: {deadline['reason']}"
    print(printable(f"{forecast['name']} was not submitted."))
    for label, text in lines.items():
        print(printable(f"{label:9} {text}"))
