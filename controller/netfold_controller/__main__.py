"""Runs a controller from a settings file. This is how `netfold up` starts its controller."""

import argparse
import sys
from contextlib import suppress

from netfold.errors import InputError, NetfoldError
from netfold.files import read_json
from netfold.home import home_folder
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.network import read_network
from netfold_controller.processes import exit_on_signals, log_to_stderr
from netfold_controller.service import ControllerSettingsFile
from netfold_controller.serving import serve
from netfold_controller.switches.p4c import load_program


def main() -> None:
    parser = argparse.ArgumentParser("python -m netfold_controller", description=__doc__)
    parser.add_argument("settings", help="A JSON file, as `netfold up` writes to controller.json.")
    parser.add_argument("--policy", help="Replaces the policy in the controller's store.")
    arguments = parser.parse_args()
    log_to_stderr()
    exit_on_signals()
    try:
        with suppress(KeyboardInterrupt):
            settings = read_json(arguments.settings).parse(ControllerSettingsFile)
            serve(
                read_network(settings.network),
                load_program(settings.program, home_folder()),
                PolicyChoice.parse(arguments.policy) if arguments.policy else None,
                (settings.host, settings.port),
                settings.socket,
                settings.service,
            )
    except NetfoldError as error:
        print(f"netfold: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


if __name__ == "__main__":
    main()
