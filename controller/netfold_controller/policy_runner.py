"""Runs the controller's policy. A user's policy runs in a child process, where it can be killed."""

import asyncio
import os
import pickle
import signal
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

from netfold.errors import InputError, NetfoldError
from netfold_controller.memory.policies import Decision, Snapshot
from netfold_controller.memory.policies.loading import BUILT_IN, PolicyChoice, PolicyError, decide
from netfold_controller.processes import die_with_parent, python_module

_LENGTH = struct.Struct("I")
_LOAD_TIMEOUT_S, _DECIDE_TIMEOUT_S = 20.0, 2.0
# A decision for a thousand groups can take longer than a heartbeat should wait.
_BUILT_IN_THREAD = ThreadPoolExecutor(1, "policy")


class PolicyRunner:
    """A runner calls one policy, and carries its state from each decision to the next.

    A built-in policy runs in a thread of the controller. If a user's policy hangs or exits, its
    process is killed, and the next decision starts a new one with no state.
    """

    def __init__(self, choice: PolicyChoice) -> None:
        self.choice = choice
        self._built_in = choice.load() if choice.name in BUILT_IN else None
        self._state: Any = None
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> None:
        """Starts the child process, if one is needed. Raises InputError if loading fails."""
        if self._built_in or self._process:
            return
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            *python_module(__name__), stdin=pipe, stdout=pipe
        )
        try:
            await self._request(self.choice, _LOAD_TIMEOUT_S)
        except NetfoldError as error:
            await self.stop()
            raise InputError(str(error)) from None

    async def decide(self, snapshot: Snapshot) -> Decision:
        """Returns a checked decision, or raises a NetfoldError that names the policy."""
        if self._built_in:
            with_state = replace(snapshot, state=self._state)
            decision = await asyncio.get_running_loop().run_in_executor(
                _BUILT_IN_THREAD, decide, self._built_in, self.choice.name, with_state
            )
            self._state = decision.state
            return decision
        await self.start()
        answer: Decision = await self._request(snapshot, _DECIDE_TIMEOUT_S)
        return answer

    async def _request(self, request: object, timeout_s: float) -> Any:
        process = self._process  # A change of policy may clear the attribute while this waits.
        assert process and process.stdin and process.stdout  # noqa: PT018
        process.stdin.write(_framed(request))
        try:
            async with asyncio.timeout(timeout_s):
                (size,) = _LENGTH.unpack(await process.stdout.readexactly(_LENGTH.size))
                reply = pickle.loads(await process.stdout.readexactly(size))
        except (TimeoutError, EOFError) as error:
            await self.stop()
            how = "exited" if isinstance(error, EOFError) else f"hung for {timeout_s:g} s"
            raise PolicyError(f"policy {self.choice.name} {how}") from None
        if isinstance(reply, str):
            raise PolicyError(reply)
        return reply

    async def stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def _framed(value: object) -> bytes:
    data = pickle.dumps(value)
    return _LENGTH.pack(len(data)) + data


def _serve(requests: BinaryIO, replies: BinaryIO) -> None:
    """Loads the policy and answers snapshots, in the child. A string reply is an error."""
    state = None
    while prefix := requests.read(_LENGTH.size):
        request = pickle.loads(requests.read(*_LENGTH.unpack(prefix)))
        reply: object = None
        try:
            if isinstance(request, PolicyChoice):
                name, policy = request.name, request.load()
            else:
                decision = decide(policy, name, replace(request, state=state))
                reply, state = replace(decision, state=None), decision.state
        except NetfoldError as error:
            reply = str(error)
        replies.write(_framed(reply))
        replies.flush()


if __name__ == "__main__":
    die_with_parent(signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a policy prints must not get into the replies.
    _serve(sys.stdin.buffer, _replies)
