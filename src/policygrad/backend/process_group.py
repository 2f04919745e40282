"""The processes that train one run together. Most runs have a group of one."""

import atexit
import contextlib
import json
import os
import sys
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from policygrad.backend.packing import Packed
from policygrad.errors import ClusterError, InputError, NonFiniteError
from policygrad.settings.hardware import HardwareSettings

RECOVERY_HINT = (
    "Its own output may say why. Start all processes again, and resume from the run directory or a "
    "checkpoint."
)


@dataclass(frozen=True)
class ProcessGroup:
    """`size` processes, of which this is number `rank`.

    All must call the collectives in one order.
    """

    size: int = 1
    rank: int = 0

    @classmethod
    def from_hardware(cls, hardware: HardwareSettings) -> ProcessGroup:
        """Return the joined processes, or this one alone if `hardware` asks for one device."""
        return cls() if hardware.n_devices == 1 else cls(jax.process_count(), jax.process_index())

    @property
    def is_leader(self) -> bool:
        """Whether this is process 0, which writes the files."""
        return self.rank == 0

    def get_local_slice(self, n_envs: int) -> slice:
        """Return this process's share of `n_envs` envs."""
        return slice(self.rank * n_envs // self.size, (self.rank + 1) * n_envs // self.size)

    def gather[T](self, tree: T) -> list[T]:
        """Return each process's `tree` of NumPy arrays, by rank. Their shapes must agree."""
        if self.size == 1:
            return [tree]
        from jax.experimental.multihost_utils import process_allgather

        stacked = process_allgather(Packed.from_tree(tree))
        return [jax.tree.map(lambda x, i=i: x[i], stacked).unpack() for i in range(self.size)]

    def reduce_max(self, number: int) -> int:
        """Return the maximum of `number` over the processes."""
        return number if self.size == 1 else int(max(self.gather(np.array(number, np.int32))))

    def check_agreement(self, facts: Mapping[str, Any]) -> None:
        """Raise an `InputError` naming each of `facts` that differs between processes."""
        texts = [json.dumps(value, sort_keys=True, default=repr) for value in facts.values()]
        checksums = np.array(
            self.gather(np.array([zlib.crc32(x.encode()) for x in texts], np.uint32))
        )
        names = [name for name, x in zip(facts, checksums.T, strict=True) if len(set(x)) > 1]
        if names:
            raise InputError(
                f"The {self.size} processes of this run differ in their {' and '.join(names)}. "
                "Give them all the same, or pass n_devices=1 for a run in each process."
            )

    def broadcast_from_leader[T](self, tree: T) -> T:
        """Return the `tree` of process 0.

        Other CPUs may have rounded the initial weights differently.
        """
        return self.gather(jax.device_get(tree))[0]

    @contextlib.contextmanager
    def monitor_peers(self) -> Iterator[None]:
        """Raise a `ClusterError` if a collective in the block fails because a process is lost."""
        if self.size > 1:
            atexit.unregister(exit_process)
        try:
            yield
        except BaseException as error:
            if self.size == 1 or isinstance(error, NonFiniteError):  # which all processes raise
                raise
            code = getattr(error, "code", None) if isinstance(error, SystemExit) else None
            atexit.register(exit_process, code if isinstance(code, int) else 1)
            is_from_xla = isinstance(error, jax.errors.JaxRuntimeError) or type(error) is ValueError
            if not (is_from_xla and any(x in str(error).lower() for x in ("gloo", "nccl"))):
                raise
            raise ClusterError(
                f"Process {self.rank} lost its connection to another of the run's {self.size} "
                "processes. "
                f"{RECOVERY_HINT}"
            ) from error


def exit_process(status: int) -> None:
    """Exit at once with `status`.

    JAX's exit handler would wait for processes that are lost or blocked.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
