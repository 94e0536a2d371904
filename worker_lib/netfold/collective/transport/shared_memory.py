"""How the ranks of a host come to share memory.

The memory is a memfd, which has no name: no other user can open it, /dev/shm need not have room for
it, and the kernel frees it with the last process that holds it. The leader hands it to each
follower over a Unix socket, with an eventfd for each rank, by which the others wake that rank.
"""

import ctypes
import errno
import hmac
import mmap
import os
import socket
from array import array
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass

from netfold.collective.protocol.host import memory_bytes

_MFD_CLOEXEC = 1


@dataclass(frozen=True)
class SharedMemory:
    """A host's memory, and the doorbell of each of its ranks."""

    memory: mmap.mmap
    doorbells: list[int]

    def close(self) -> None:
        """The state machine must never be advanced after this."""
        self.memory.close()
        while self.doorbells:
            os.close(self.doorbells.pop())


def open_inbox() -> socket.socket:
    """Returns a socket with an abstract address, which only this network namespace can reach."""
    inbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    inbox.bind("")
    inbox.setblocking(False)
    return inbox


def _create_memfd() -> int:
    """A Python that was built for an old glibc, as conda's is, has no `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"netfold", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def share_memory(proofs: Mapping[bytes, bytes]) -> SharedMemory:
    """Makes the memory, and sends it to each follower's inbox with a proof. Raises OSError."""
    seats = 1 + len(proofs)
    with ExitStack() as closing, ExitStack() as unless_shared:
        sender = closing.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        closing.callback(os.close, memory := _create_memfd())
        os.fchmod(memory, 0o600)
        # A page that could not be had later would kill the rank with SIGBUS.
        os.posix_fallocate(memory, 0, memory_bytes(seats))
        shared = SharedMemory(mmap.mmap(memory, 0), [])
        unless_shared.callback(shared.close)
        for _ in range(seats):
            shared.doorbells.append(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC))
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", [memory, *shared.doorbells])
        for inbox, proof in proofs.items():
            sender.sendmsg([proof], [rights], socket.MSG_DONTWAIT, inbox)
        unless_shared.pop_all()
    return shared


def receive_memory(inbox: socket.socket, proof: bytes, seats: int) -> SharedMemory:
    """Takes what the leader has sent, and drops anything from others. Raises OSError."""
    while True:
        received = array("i")
        room = socket.CMSG_SPACE((1 + seats) * received.itemsize)
        given, rights, _, _ = inbox.recvmsg(len(proof), room, socket.MSG_CMSG_CLOEXEC)
        received.frombytes(b"".join(data for _, _, data in rights))
        with ExitStack() as closing:
            for descriptor in received:
                closing.callback(os.close, descriptor)
            if not hmac.compare_digest(given, proof):
                continue
            if len(received) <= seats:  # the kernel drops those for which there is no room
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            return SharedMemory(mmap.mmap(received[0], 0), list(map(os.dup, received[1:])))
