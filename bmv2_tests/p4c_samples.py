"""Runs p4c's own v1model packet tests on BMv2 and on the embedded switch, and compares them.

    python -m bmv2_tests.p4c_samples COPY_OF/p4c/testdata/p4_16_samples

It needs p4c-bm2-ss and simple_switch_grpc, and keeps what it compiles beside the samples.
"""

import queue
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import grpc
from finsy.proto import p4i, p4r, p4r_grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from bmv2_tests.stf import read_stf
from netfold_controller.processes import spawn, stop
from netfold_controller.switches.p4c import COMPILER
from netfold_controller.switches.targets import read_p4info
from netfold_lab.fabrics.emulated import bmv2_command
from netfold_switch.compiler.program import JitProgram
from netfold_switch.errors import UnsupportedError
from netfold_switch.p4runtime.entities import Entities
from netfold_switch.pipeline import SwitchPipeline

_QUIET_S = (0.1, 2)  # BMv2 does not say when it has finished, so a failure is tried more slowly.
_PRIMARY = {"device_id": 1, "election_id": {"low": 1}}


def _stream_message():
    """Declares the message of BMv2's packet service, which takes frames too short for a veth."""
    types = descriptor_pb2.FieldDescriptorProto
    kinds = {"id": types.TYPE_UINT64, "device_id": types.TYPE_UINT64, "port": types.TYPE_UINT32}
    fields = [
        {"name": name, "number": number, "type": kind}
        for number, (name, kind) in enumerate((kinds | {"packet": types.TYPE_BYTES}).items(), 1)
    ]
    message = {"name": "Frame", "field": fields}
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorProto(name="frame.proto", message_type=[message]))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Frame"))


Frame = _stream_message()


def on_embedded(json_text, p4info, test):
    pipeline, program, received = SwitchPipeline(), JitProgram(json_text), defaultdict(list)
    pipeline.load(program)
    entities = Entities(pipeline, program, p4info)
    for step in test.steps:
        if isinstance(step, p4r.Update):
            entities.write(step)
            continue
        for port, frame in pipeline.inject(*step):
            received[port].append(frame)
    return received


def on_bmv2(json_text, p4info, test, quiet_s):
    with tempfile.TemporaryDirectory() as folder:
        control, data = f"unix:{folder}/control", f"unix:{folder}/data"
        command = [*bmv2_command([], control), "--dp-grpc-server-addr", data]
        switch = spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            with grpc.insecure_channel(control) as first, grpc.insecure_channel(data) as second:
                config = {"p4info": p4info, "p4_device_config": json_text}
                return _exchange(p4r_grpc.P4RuntimeStub(first), second, config, test, quiet_s)
        finally:
            stop([switch], grace_s=0.1)


def _exchange(stub, data_channel, config, test, quiet_s):
    requests, sent, arrivals = queue.Queue(), queue.Queue(), queue.Queue()
    requests.put(p4r.StreamMessageRequest(arbitration=_PRIMARY))
    session = stub.StreamChannel(iter(requests.get, None), wait_for_ready=True)
    next(session)
    stub.SetForwardingPipelineConfig(
        p4r.SetForwardingPipelineConfigRequest(
            action="VERIFY_AND_COMMIT", config=config, **_PRIMARY
        )
    )
    stream = data_channel.stream_stream(
        "/p4.bm.DataplaneInterface/PacketStream", Frame.SerializeToString, Frame.FromString
    )(iter(sent.get, None), wait_for_ready=True)
    grpc.channel_ready_future(data_channel).result()

    def listen():
        with suppress(grpc.RpcError):
            for message in stream:
                arrivals.put(message)

    threading.Thread(target=listen, daemon=True).start()
    received = defaultdict(list)
    for step in test.steps:
        if isinstance(step, p4r.Update):
            stub.Write(p4r.WriteRequest(updates=[step], **_PRIMARY))
            continue
        sent.put(Frame(device_id=1, port=step[0], packet=step[1]))
        with suppress(queue.Empty):
            while message := arrivals.get(timeout=quiet_s):
                received[message.port].append(message.packet)
    requests.put(None)
    sent.put(None)
    return received


def verdict_on(stf):
    """Returns what became of a sample, and any detail."""
    compiled, p4info_path, text = (
        stf.with_suffix(".json"),
        stf.with_suffix(".txtpb"),
        stf.read_text(),
    )
    # p4c can make no P4Info for some samples, and only those that add entries need one.
    adds = any(line.split()[:1] == ["add"] for line in text.splitlines())
    command = [COMPILER, stf.with_suffix(".p4"), "-o", compiled]
    command += ["--p4runtime-files", p4info_path] if adds else []
    if (
        not compiled.exists()
        and subprocess.run(command, capture_output=True, check=False).returncode
    ):
        return "not compiled by p4c", ""
    p4info = read_p4info(p4info_path) if adds else p4i.P4Info()
    run = compiled.read_bytes(), p4info, (test := read_stf(text, p4info))
    try:
        tries = (on_bmv2(*run, quiet_s) for quiet_s in _QUIET_S)
        reference = next(filter(test.is_met_by, tries), None)
    except grpc.RpcError as error:
        return "failed by BMv2", error.details()
    if reference is None:
        return "failed by BMv2", ""
    try:
        received = on_embedded(*run)
    except UnsupportedError as error:
        return "refused by name", error
    if received == reference:
        return "passed, with BMv2's bytes", ""
    return "DIFFERENT", "only where the test allows any value" if test.is_met_by(received) else ""


def main(folder):
    samples = defaultdict(list)
    for stf in sorted(folder.glob("*-bmv2.stf")):
        if not stf.name.startswith(("psa", "gauntlet")):
            verdict, detail = verdict_on(stf)
            samples[verdict].append(stf.stem)
            print(f"{stf.stem}: {verdict}", detail, flush=True)
    print("", *(f"{len(names):4} {verdict}" for verdict, names in samples.items()), sep="\n")
    return "DIFFERENT" in samples


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
