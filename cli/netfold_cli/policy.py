"""`netfold policy`: show or change the running controller's memory policy."""

from typing import Annotated

import typer

from netfold.errors import InputError
from netfold_cli.printing import JsonFlag, print_json, printable


def policy(
    choice: Annotated[
        str | None, typer.Argument(metavar="[POLICY]", help="As `netfold up --policy` takes it.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the memory policy, or change it while jobs run."""
    from netfold.controller_client import ControllerClient, RefusedError
    from netfold_controller.memory.policies.loading import PolicyChoice

    client = ControllerClient(timeout_s=30)
    if choice:
        try:
            client.request("PUT", "/v1/policy", PolicyChoice.parse(choice).model_dump())
        except RefusedError as error:
            raise InputError(str(error)) if error.status == 400 else error from None
    current = client.request("GET", "/v1/status")["policy"]
    if as_json:
        print_json(current)
    else:
        settings = (f"{name}={value}" for name, value in current["parameters"].items())
        print(printable(",".join([current["name"], *settings])))
