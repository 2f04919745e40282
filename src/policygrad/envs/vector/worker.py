"""The main module of a worker process, which steps some envs of a batch on request.

The step buffer is in memory shared with the trainer. A message is a one-byte type, followed by a
pickle if the type is `PICKLE`. A pickled reply is (True, result) or (False, (error, traceback)).
"""

import contextlib
import mmap
import os
import pickle
import select
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, override

import cloudpickle
import numpy as np

from policygrad.envs.factory import make_all, restore_registry
from policygrad.envs.vector.batch import EnvBatch
from policygrad.envs.vector.errors import EnvCopyError
from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.errors import EnvError

STEP_ALL = b"s"
STEP_ACTIVE = b"a"
STEPPED = b"d"  # the reply to a successful step
PICKLE = b"p"
# Waking an idle core can take longer than a step. So between steps each side busy-waits this long
# for the next message, yielding the core to any other runnable process.
BUSY_WAIT_SECONDS = 0.001


def encode_message(value: Any) -> bytes:
    """Return the message that carries `value` as a pickle."""
    return PICKLE + cloudpickle.dumps(value)


class MessageReader:
    """The receiving side of a socket on which requests and replies alternate."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._poller = select.poll()
        self._poller.register(channel, select.POLLIN)

    @property
    def has_message(self) -> bool:
        """Whether a read would not block, because data has arrived or the peer has disconnected."""
        return bool(self._poller.poll(0))

    def receive_message_type(self, is_stepping: bool) -> bytes:
        """Return the next message's type, or b"" at disconnection. Busy-wait if `is_stepping`."""
        deadline = time.perf_counter() + BUSY_WAIT_SECONDS
        while is_stepping and not self.has_message and time.perf_counter() < deadline:
            os.sched_yield()
        return self._channel.recv(1)

    def unpickle(self) -> Any:
        """Read and return the value that follows a `PICKLE` type byte."""
        with self._channel.makefile("rb") as reader:
            return pickle.load(reader)


class _WorkerBatch(EnvBatch):
    """A mixin for the batch class that steps one worker's slots of a `WorkerEnvs`."""

    _reader: MessageReader

    @classmethod
    def open(
        cls, reader: MessageReader, memory_descriptor: int, setup: bytes, env_indices: slice
    ) -> _WorkerBatch:
        """Create the envs for `env_indices`, as the pickled `setup` of `WorkerEnvs` describes."""
        batch_class, name, spaces, time_limit, factory, size = pickle.loads(setup)
        buffer = StepBuffer.from_spaces(
            spaces, size, allocate=lambda byte_count: mmap.mmap(memory_descriptor, byte_count)
        )
        envs = make_all(factory, (env_indices.stop - env_indices.start) // spaces.n_agents)
        worker_class = type(cls.__name__, (cls, batch_class), {})
        batch = worker_class(
            name, spaces, time_limit, envs, is_owner=True, buffer=buffer.slice_envs(env_indices)
        )
        batch.shared_arguments = factory.get_shared_arguments()
        batch.first_env_index = env_indices.start
        batch._reader = reader
        return batch

    def run(self, job: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Run this worker's part of `WorkerEnvs.run`."""
        return [job(self, *arguments)]

    @override
    def step(self, action: np.ndarray, active: np.ndarray | None = None) -> None:
        if self._reader.has_message:  # during a job, this means that the trainer has disconnected
            sys.exit()
        super().step(action, active)


def serve(channel: socket.socket, memory_descriptor: int) -> None:
    """Answer the trainer's requests until it disconnects. The first request creates the envs.

    Args:
        channel: The socket to the trainer.
        memory_descriptor: The file descriptor of the shared step buffer.
    """
    reader = MessageReader(channel)
    envs = None
    message_type = PICKLE
    with contextlib.ExitStack() as cleanup:
        while message_type := reader.receive_message_type(is_stepping=message_type != PICKLE):
            try:
                if envs is None:
                    registry, setup, env_indices = reader.unpickle()
                    restore_registry(registry)
                    envs = _WorkerBatch.open(reader, memory_descriptor, setup, env_indices)
                    cleanup.callback(envs.close)
                    reply = encode_message((True, None))
                elif message_type == PICKLE:
                    method, *arguments = reader.unpickle()
                    reply = encode_message((True, getattr(envs, method)(*arguments)))
                else:
                    active = envs.buffer.active if message_type == STEP_ACTIVE else None
                    envs._step(envs.buffer.action, active)
                    reply = STEPPED
            except Exception as error:
                reply = _encode_error(error)
            channel.sendall(reply)


def _encode_error(error: Exception) -> bytes:
    """Return the reply for `error`, with the traceback of the env's original exception."""
    cause: BaseException = error
    if isinstance(error, EnvCopyError | EnvError):
        cause = error.__cause__ or error
    else:
        error = EnvCopyError.from_exception(0, error)
    traceback_text = "\n" + "".join(traceback.format_exception(cause))
    return encode_message((False, (error, traceback_text)))


def _exit_with_parent() -> None:
    """Terminate this process once stdin closes, which happens when the trainer's process ends."""
    os.read(sys.stdin.fileno(), 1)
    time.sleep(0.5)  # time for the envs to close, unless one is stuck
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with contextlib.suppress(ConnectionError):
        serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
