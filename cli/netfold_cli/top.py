"""`netfold top` and `netfold dashboard`: the cluster as it runs."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from netfold.units import format_duration, format_rate
from netfold_cli.jobs import time_in_state
from netfold_cli.printing import JsonFlag, print_json, printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_OVERVIEW = "/v1/overview?past=false"
_BAR_CELLS = 40
_COLOURS = ("blue", "yellow", "green", "magenta", "cyan", "red")
_COLUMNS = (">id", "name", "tenant", "state", ">workers", ">slots", "path", ">all-reduce", ">time")


def top(
    interval: Annotated[float, typer.Option(min=0.1, help="Seconds between updates.")] = 1,
    once: Annotated[
        bool, typer.Option("--once", help="Print once, as when the output is a pipe.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Watch the switches' memory, the running jobs and the queue."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from netfold.controller_client import NoControllerError
    from netfold.jobs import Client
    from netfold_controller.processes import exit_on_signals

    client, console = Client(), Console()
    view = client.request("GET", _OVERVIEW)
    if as_json:
        print_json(view)
    elif once or not console.is_terminal:
        console.width = console.width if console.is_terminal else 200
        console.print(_render(view))
    else:
        exit_on_signals()  # The terminal must be restored on any exit.
        with suppress(KeyboardInterrupt), Live(screen=True, auto_refresh=False) as live:
            while True:
                try:
                    live.update(_render(client.request("GET", _OVERVIEW, patience_s=0)))
                except NoControllerError as error:
                    live.update(Text(f"{error}; trying again"))
                live.refresh()
                time.sleep(interval)


def _render(view: dict[str, Any]) -> "RenderableType":
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    jobs = [job for job in view["jobs"] if job["ended_at"] is None]
    jobs.sort(key=lambda job: job["state"] != "running")
    keys = [(job["tenant"], job["id"], job["name"]) for job in jobs]
    colours = {key: _COLOURS[index % len(_COLOURS)] for index, key in enumerate(keys)}
    running, waiting = sum(j["state"] == "running" for j in jobs), view["counts"].get("waiting", 0)
    lines = [Text(printable(f"{running} running, {waiting} waiting, policy {view['policy']}"))]
    lines += [Text(printable(f"problem: {problem}"), "red") for problem in view["problems"]]
    width = max((len(switch["name"]) for switch in view["switches"]), default=0)
    for switch in view["switches"]:
        used, total, bar, slots = switch["slots_used"], switch["slots_total"], Text(), 0
        for holder in switch["holders"]:
            slots += holder["slots"]
            colour = colours.get((holder["tenant"], holder["job_id"], holder["name"]))
            bar.append("█" * (round(_BAR_CELLS * slots / (total or 1)) - len(bar)), colour)
        bar.append("▒" * (round(_BAR_CELLS * used / (total or 1)) - len(bar)))
        bar.append("·" * (_BAR_CELLS - len(bar)), "dim")
        state = f" {used:,} of {total:,} slots" + ("" if switch["connected"] else ", unreachable")
        lines.append(Text.assemble(printable(f"{switch['name']:{width}} "), bar, state))

    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in _COLUMNS:
        table.add_column(column.lstrip(">"), justify="right" if column[0] == ">" else "left")
    table.add_column("deadline, or why it waits")
    for job, key in zip(jobs, keys, strict=True):
        cells = [job[name] for name in ("id", "name", "tenant", "state", "workers")]
        cells += [_slots(job), job["path"] or ""]
        cells += [format_rate(job["rate_bps"]) if job["rate_bps"] else ""]
        cells += [
            time_in_state(job, view["now_at"]),
            job["reason"] or _deadline(job, view["now_at"]),
        ]
        texts = [Text(printable(cell)) for cell in cells]
        texts[1].stylize(colours[key] if job["slots"] else "")
        table.add_row(*texts)
    return Group(*lines, Text(), table)


def _slots(job: dict[str, Any]) -> str:
    """An earlier controller does not say what is borrowed."""
    parts = {"": job["slots"], " borrowed": job.get("borrowed_slots")}
    return " + ".join(f"{slots}{how}" for how, slots in parts.items() if slots)


def _deadline(job: dict[str, Any], now_at: float) -> str:
    if job.get("stalled_s"):
        return f"stalled for {format_duration(job['stalled_s'])}"
    if job["deadline_at"] is None:
        return ""
    if (left_s := job["deadline_at"] - now_at) < 0:
        return f"missed by {format_duration(-left_s)}"
    if (end_at := job["expected_end_at"]) is None:
        return f"in {format_duration(left_s)}"
    return (
        f"in {format_duration(left_s)}, {'on time' if end_at <= job['deadline_at'] else 'at risk'}"
    )


def dashboard(as_json: JsonFlag = False) -> None:
    """Print a link to the dashboard. It holds your token, so keep it to yourself."""
    from urllib.parse import quote

    from netfold.controller_client import ControllerClient

    client = ControllerClient()
    own_url = client.request("GET", "/v1/status")["controller"]["url"]
    url = client.url if client.url.startswith(("http://", "https://")) else own_url
    link = f"{url.rstrip('/')}/#token={quote(client.token)}"
    if as_json:
        print_json({"url": link})
    else:
        print(link)
