"""How `netfold controller` finds the switch that `netfold switch` runs.

The switch saves its addresses in NETFOLD_HOME/switch.json, and the controller loads them.
"""

import os
from ipaddress import IPv4Address
from pathlib import Path

from netfold.errors import InputError
from netfold.files import read_json, write_file
from netfold.home import home_folder
from netfold_controller.network import Network, SwitchConfig
from netfold_controller.processes import free_port
from netfold_controller.supervisor.fabric import resolve_switch_address


def addresses_file() -> Path:
    return home_folder() / "switch.json"


def load_switch_addresses() -> SwitchConfig:
    """Returns the saved addresses. Raises InputError if no switch has saved any."""
    if not addresses_file().exists():
        raise InputError(
            "there is no switch to attach to; start `netfold switch` first,"
            " or give --p4runtime and --switch-address, or --network"
        )
    return read_json(addresses_file()).parse(Network).switches["s1"]


def choose_switch_addresses(
    host: str, port: int, p4runtime: str | None, device_id: int, reuse_saved: bool
) -> SwitchConfig:
    """Fills in the ports that the user left out.

    A restarted switch takes its saved ports, so that a running controller finds it again.
    """
    address = resolve_switch_address(host)
    saved = load_switch_addresses() if reuse_saved and addresses_file().exists() else None
    return SwitchConfig(
        address=IPv4Address(address),
        udp_port=port or (saved.udp_port if saved else free_port(address)),
        p4runtime=p4runtime or (saved.p4runtime if saved else f"127.0.0.1:{free_port()}"),
        device_id=device_id,
        grows_packets=True,
        pid_file=home_folder().resolve() / "switch.pid",
    )


def save_switch_addresses(switch: SwitchConfig) -> None:
    """Saves the addresses, and this process's id for `netfold status` to show."""
    home_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    write_file(addresses_file(), Network(switches={"s1": switch}).model_dump_json(by_alias=True))
    write_file(home_folder() / "switch.pid", str(os.getpid()))
