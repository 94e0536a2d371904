"""`netfold status`: who holds which slots, and why."""

from typing import Annotated, Any

import typer

from netfold_cli.printing import (
    JsonFlag,
    format_step_bytes,
    print_json,
    print_with_reasons,
    printable,
)


def status(
    wait: Annotated[
        str | None,
        typer.Option(metavar="30s", help="Wait this long for the controller and its switches."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the switches, and why each job has the slots that it has."""
    from netfold.controller_client import ControllerClient
    from netfold.units import format_duration, parse_duration_s
    from netfold_controller.supervisor.readiness import wait_for_switches

    client = ControllerClient()
    if wait:
        wait_for_switches(lambda: client.request("GET", "/v1/status"), parse_duration_s(wait))
    report = client.request("GET", "/v1/status?counters=true")
    if as_json:
        print_json(report)
        return
    controller, policy = report["controller"], report["policy"]
    choice = ",".join([policy["name"], *(f"{k}={v}" for k, v in policy["parameters"].items())])
    print(printable(f"controller {controller['url']} (pid {controller['pid']}), policy {choice}"))
    for problem in report["problems"]:
        print(printable(f"problem: {problem}"))
    print()
    print_with_reasons(
        ["switch", "state", "address?", ">slots", ">free", "packets"],
        (
            (
                switch["name"],
                "up" if switch["connected"] else "down",
                switch["address"],
                switch["slots_total"],
                switch["slots_free"],
                ", ".join(f"{n:,} {what}" for what, n in switch["packets"].items() if n),
            )
            for switch in report["switches"]
        ),
    )
    if not report["groups"]:
        print("\nNo job is running.")
        return
    regions: dict[str, list[str]] = {}
    for lease in report["leases"] + report.get("loans", []):  # An earlier controller has no loans.
        last = lease["base"] + lease["slots"] - 1
        regions.setdefault(lease["group"], []).append(f"{lease['switch']}:{lease['base']}-{last}")
    jobs = {group["id"]: group["job"] for group in report["groups"]}
    print()
    print_with_reasons(
        ["job", ">ranks?", ">members?", ">slots", "where", ">a step?", ">predicted?", "why"],
        (
            (
                group["job"],
                group["ranks"],
                group["members"],
                _slots(group, jobs),
                " ".join(regions.get(group["id"], ["ring"])),
                format_step_bytes(group["progress"]["step_bytes"]),
                format_duration(step_s) if (step_s := group["predicted_step_s"]) else "",
                group["reason"],
            )
            for group in report["groups"]
        ),
    )


def _slots(group: dict[str, Any], jobs: dict[str, str]) -> str:
    if not (borrowed := group.get("borrowed_slots")):
        return str(group["slots"])
    return f"{borrowed} from {jobs.get(group['borrows_from'], 'another tenant')}"
