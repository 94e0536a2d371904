"""The gRPC service."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import grpc
from finsy.proto import p4r, p4r_grpc, rpc_status
from grpc import StatusCode

from netfold_switch.compiler.program import JitProgram
from netfold_switch.errors import ProgramError, UnsupportedError
from netfold_switch.p4runtime.arbitration import Arbitration, StreamClient
from netfold_switch.p4runtime.entities import Entities
from netfold_switch.p4runtime.status import P4RuntimeError, invalid, unimplemented
from netfold_switch.pipeline import SwitchPipeline

_Set = p4r.SetForwardingPipelineConfigRequest
_Get = p4r.GetForwardingPipelineConfigRequest
_ENTITIES_PER_RESPONSE = 1000
_MAX_MESSAGE_BYTES = 64 * 2**20
_KEEPALIVE_MS = 10_000


class Tls(NamedTuple):
    """The server's TLS files, in PEM. With an authority, clients need a certificate it signed."""

    certificate: bytes
    key: bytes
    client_authority: bytes | None = None


@asynccontextmanager
async def _aborting_on_error(context: Any) -> AsyncIterator[None]:
    try:
        yield
    except P4RuntimeError as failure:
        await context.abort(failure.code, str(failure))


class P4RuntimeService:
    """Implements the P4Runtime RPCs for one device.

    It runs on one event loop, so requests never interleave. A program that fails to compile is
    rejected, and the previous one keeps running.
    """

    def __init__(self, pipeline: SwitchPipeline, device_id: int) -> None:
        self._pipeline = pipeline
        self._arbitration = Arbitration(device_id)
        self._config: p4r.ForwardingPipelineConfig | None = None
        self._entities: Entities | None = None

    def _loaded(self) -> Entities:
        if not self._entities:
            raise P4RuntimeError(
                StatusCode.FAILED_PRECONDITION, "No forwarding pipeline config set"
            )
        return self._entities

    async def Capabilities(self, request: Any, context: Any) -> p4r.CapabilitiesResponse:
        return p4r.CapabilitiesResponse(p4runtime_api_version="1.4.1")

    async def SetForwardingPipelineConfig(
        self, request: _Set, context: Any
    ) -> p4r.SetForwardingPipelineConfigResponse:
        async with _aborting_on_error(context):
            self._arbitration.require_primary(request)
            if request.action == _Set.UNSPECIFIED or not request.config.HasField("p4info"):
                raise invalid("the request needs an action and a P4Info")
            if request.action not in (_Set.VERIFY, _Set.VERIFY_AND_COMMIT):
                raise unimplemented(_Set.Action.Name(request.action))
            try:
                program = JitProgram(request.config.p4_device_config)
            except UnsupportedError as error:
                raise P4RuntimeError(StatusCode.UNIMPLEMENTED, str(error)) from None
            except ProgramError as error:
                raise invalid(str(error)) from None
            entities = Entities(self._pipeline, program, request.config.p4info)
            if request.action == _Set.VERIFY_AND_COMMIT:
                self._pipeline.load(program)
                self._config, self._entities = request.config, entities
        return p4r.SetForwardingPipelineConfigResponse()

    async def GetForwardingPipelineConfig(
        self, request: _Get, context: Any
    ) -> p4r.GetForwardingPipelineConfigResponse:
        async with _aborting_on_error(context):
            self._arbitration.require_device(request.device_id)
        response = p4r.GetForwardingPipelineConfigResponse(config=self._config)
        if self._config and request.response_type not in (_Get.ALL, _Get.P4INFO_AND_COOKIE):
            response.config.ClearField("p4info")
        if self._config and request.response_type not in (_Get.ALL, _Get.DEVICE_CONFIG_AND_COOKIE):
            response.config.ClearField("p4_device_config")
        return response

    async def Write(self, request: p4r.WriteRequest, context: Any) -> p4r.WriteResponse:
        async with _aborting_on_error(context):
            self._arbitration.require_primary(request)
            entities = self._loaded()
            if request.atomicity != p4r.WriteRequest.CONTINUE_ON_ERROR:
                raise unimplemented("atomic batches")
        statuses = [p4r.Error() for _ in request.updates]
        for update, update_status in zip(request.updates, statuses, strict=True):
            try:
                entities.write(update)
            except P4RuntimeError as failure:
                update_status.canonical_code, update_status.message = failure.number, str(failure)
        if any(update_status.canonical_code for update_status in statuses):
            # Section 12.3: one status for each update, in order.
            status = rpc_status.Status(code=StatusCode.UNKNOWN.value[0], message="Write failed")
            for update_status in statuses:
                status.details.add().Pack(update_status)
            details = (("grpc-status-details-bin", status.SerializeToString()),)
            await context.abort(StatusCode.UNKNOWN, status.message, details)
        return p4r.WriteResponse()

    async def Read(self, request: p4r.ReadRequest, context: Any) -> AsyncIterator[p4r.ReadResponse]:
        async with _aborting_on_error(context):
            self._arbitration.require_device(request.device_id)
            entities = self._loaded()
            found = [entity for query in request.entities for entity in entities.read(query)]
        for first in range(0, len(found) or 1, _ENTITIES_PER_RESPONSE):
            yield p4r.ReadResponse(entities=found[first : first + _ENTITIES_PER_RESPONSE])

    async def StreamChannel(
        self, requests: AsyncIterator[p4r.StreamMessageRequest], context: Any
    ) -> AsyncIterator[p4r.StreamMessageResponse]:
        client = StreamClient()
        listening = asyncio.create_task(self._listen(client, requests))
        try:
            while response := await client.responses.get():
                if isinstance(response, P4RuntimeError):
                    await context.abort(response.code, str(response))
                else:
                    yield response
        finally:
            listening.cancel()

    async def _listen(self, client: StreamClient, requests: AsyncIterator[Any]) -> None:
        try:
            async for request in requests:
                if request.HasField("arbitration"):
                    self._arbitration.update(client, request.arbitration)
                    continue
                failure = unimplemented(f"{request.WhichOneof('update')} messages")
                error = p4r.StreamError(canonical_code=failure.number, message=str(failure))
                client.responses.put_nowait(p4r.StreamMessageResponse(error=error))
        except P4RuntimeError as failure:
            client.responses.put_nowait(failure)
        finally:
            self._arbitration.remove(client)
            client.responses.put_nowait(None)


@asynccontextmanager
async def serving(
    service: P4RuntimeService, address: str, tls: Tls | None = None
) -> AsyncIterator[None]:
    """Serves on `address`, which is host:port or unix:path. Raises OSError if it cannot listen."""
    server = grpc.aio.server(
        options=[
            ("grpc.so_reuseport", 0),  # or two switches would silently share a port
            ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES),
            # A client that has lost power would otherwise stay the primary for two hours.
            ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
            ("grpc.keepalive_timeout_ms", _KEEPALIVE_MS),
            ("grpc.http2.ping_timeout_ms", _KEEPALIVE_MS),
            ("grpc.http2.max_pings_without_data", 0),
        ]
    )
    p4r_grpc.add_P4RuntimeServicer_to_server(service, server)  # type: ignore[arg-type]
    try:
        if tls:
            pairs, authority = [(tls.key, tls.certificate)], tls.client_authority
            credentials = grpc.ssl_server_credentials(pairs, authority, bool(authority))
            server.add_secure_port(address, credentials)
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise OSError(f"cannot listen on {address}") from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(None)
