"""Reads a running switch over P4Runtime, beside its controller."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import grpc
from finsy.proto import p4r, p4r_grpc

from netfold.errors import InputError, NetfoldError
from netfold.home import home_folder
from netfold_controller.network import SwitchConfig, read_network
from netfold_controller.supervisor.cluster import NETWORK_FILE
from netfold_controller.supervisor.standalone_switch import addresses_file
from netfold_controller.switches.connection import credentials_of

_TIMEOUT_S = 30
_OPTIONS = [("grpc.max_receive_message_length", 64 * 2**20)]


class SwitchReader:
    """A client that only reads, and so takes no part in the election of a primary."""

    def __init__(self, channel: grpc.Channel, device_id: int) -> None:
        self._stub: Any = p4r_grpc.P4RuntimeStub(channel)
        self._device_id = device_id

    @cached_property
    def config(self) -> p4r.ForwardingPipelineConfig:
        """The switch's program and its P4Info."""
        request = p4r.GetForwardingPipelineConfigRequest(device_id=self._device_id)
        response = self._stub.GetForwardingPipelineConfig(request, timeout=_TIMEOUT_S)
        config: p4r.ForwardingPipelineConfig = response.config
        if not config.HasField("p4info"):
            raise NetfoldError("the switch has no program yet; start its controller")
        return config

    def read(self, queries: Sequence[p4r.Entity]) -> list[p4r.Entity]:
        request = p4r.ReadRequest(device_id=self._device_id, entities=queries)
        responses = self._stub.Read(request, timeout=_TIMEOUT_S)
        return [entity for response in responses for entity in response.entities]


def find_switch(network_file: Path | None, name: str | None) -> SwitchConfig:
    """Returns a switch of the file's network, or of the one last started in NETFOLD_HOME."""
    if network_file is None:
        saved = [file for file in (home_folder() / NETWORK_FILE, addresses_file()) if file.exists()]
        if not saved:
            raise InputError("no switch has run here; start `netfold up`, or give --network")
        network_file = max(saved, key=lambda file: file.stat().st_mtime)
    switches = read_network(network_file).switches
    if name is None and len(switches) == 1:
        (name,) = switches
    if name not in switches:
        raise InputError(f"--switch: give one of {', '.join(switches)}")
    return switches[name]


@contextmanager
def reading(switch: SwitchConfig) -> Iterator[SwitchReader]:
    """Connects to a switch. A request that fails in the block raises NetfoldError."""
    if tls := switch.tls:
        named = [("grpc.ssl_target_name_override", tls.name)] if tls.name else []
        credentials = credentials_of(tls).to_client_credentials()
        channel = grpc.secure_channel(switch.p4runtime, credentials, [*_OPTIONS, *named])
    else:
        channel = grpc.insecure_channel(switch.p4runtime, _OPTIONS)
    try:
        with channel:
            yield SwitchReader(channel, switch.device_id)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.UNAVAILABLE:
            raise NetfoldError(f"the switch at {switch.p4runtime} does not answer") from None
        raise NetfoldError(f"the switch refuses the read: {error.details()}") from None
