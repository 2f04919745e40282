"""Which devices a run trains on."""

import functools
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

from policygrad.errors import InputError
from policygrad.fork_guard import check_not_forked, record_jax_started
from policygrad.settings.hardware import HardwareSettings


@dataclass(frozen=True)
class Placement:
    """The `devices` of a run, all of one `kind`, and the `reason` for choosing it."""

    kind: Literal["cpu", "gpu"]
    devices: tuple[Any, ...]
    reason: str = field(compare=False)

    @classmethod
    def choose(cls, hardware: HardwareSettings, is_gpu_faster: bool) -> Placement:
        """Return the devices that `hardware` asks for. "auto" takes a GPU if `is_gpu_faster`.

        Raises:
            InputError: If there are no such devices, or too few.
        """
        is_joined = hardware.n_devices != 1 and jax.process_count() > 1
        kind, reason = _choose_kind(hardware, is_gpu_faster, is_joined)
        devices = find_devices(kind)
        if is_joined and hardware.n_devices not in (None, "all", len(devices)):
            raise InputError(
                f"n_devices={hardware.n_devices}, but the {jax.process_count()} joined processes "
                "have "
                f"{len(devices)}. Leave it out to use them all, or pass 1 for a run in each "
                "process."
            )
        if is_joined or hardware.n_devices == "all":
            return cls(kind, tuple(devices), reason)
        local_devices = _select_local_devices(devices)
        count = hardware.n_devices or 1
        if count > len(local_devices):
            hint = f", or set JAX_NUM_CPU_DEVICES={count} before Python starts"
            raise InputError(
                f"n_devices={count}, but JAX has {len(local_devices)} {kind.upper()} device(s). "
                f"Lower it{hint if kind == 'cpu' else ''}."
            )
        return cls(kind, tuple(local_devices[:count]), reason)

    @functools.cached_property
    def local_device(self) -> Any:
        """The device on which this process runs a policy by itself."""
        return _select_local_devices(self.devices)[0]

    @functools.cached_property
    def n_processes(self) -> int:
        """The number of processes that own the devices."""
        return len({device.process_index for device in self.devices})

    @functools.cached_property
    def mesh(self) -> Mesh | None:
        """The devices as a mesh with one axis, or None for a single device."""
        if len(self.devices) == 1:
            return None
        return Mesh(np.array(self.devices), ("devices",), axis_types=(AxisType.Auto,))

    @property
    def replicated_sharding(self) -> Any:
        """The sharding of all inputs and outputs of a program: a whole copy on each device."""
        if self.mesh is None:
            return make_single_device_sharding(self.devices[0])
        return NamedSharding(self.mesh, PartitionSpec())

    @property
    def device_bytes(self) -> int | None:
        """The memory of one device, or None for the CPU."""
        return (self.local_device.memory_stats() or {}).get("bytes_limit")

    def __str__(self) -> str:
        count = len(self.devices)
        kind = self.kind.upper()
        where = f"the {kind}" if count == 1 else f"{count} {kind} devices"
        if self.n_processes > 1:
            where += f" in {self.n_processes} processes"
        return f"{where} ({self.reason})"


def find_devices(kind: str) -> list[Any]:
    """Return the devices of `kind` in all processes.

    Raises:
        InputError: If `kind` is "cpu" and JAX has none.
    """
    record_jax_started()
    try:
        return jax.devices(kind)
    except RuntimeError as error:
        if kind == "cpu":
            raise InputError(
                f"JAX offers no CPU device ({error}). If JAX_PLATFORMS is set, add cpu to it."
            ) from error
        return []


def get_host_device() -> Any:
    """Return this process's first CPU device."""
    return _select_local_devices(find_devices("cpu"))[0]


def use_cpu_device() -> Any:
    """Return a context that computes on the CPU, since the first GPU array reserves most of its
    memory.
    """
    check_not_forked()
    return jax.default_device(get_host_device())


def _choose_kind(
    hardware: HardwareSettings, is_gpu_faster: bool, is_joined: bool
) -> tuple[Literal["cpu", "gpu"], str]:
    """Return "cpu" or "gpu", and the reason."""
    if hardware.device == "gpu" and not find_devices("gpu"):
        raise InputError(
            'device is "gpu", but JAX finds none. Choose "auto" or "cpu"; or check that nvidia-smi '
            'lists one, and run: pip install "jax[cuda12]"'
        )
    if hardware.device != "auto":
        return hardware.device, "as asked"
    if not find_devices("gpu"):
        return "cpu", "JAX finds no GPU"
    if is_joined or hardware.n_devices not in (None, 1):
        return "gpu", "several devices were asked for"
    if is_gpu_faster:
        return "gpu", "there is enough work at a time to keep it busy"
    return "cpu", "each piece of work is too small for the GPU to be faster"


def _select_local_devices(devices: Any) -> list[Any]:
    """Return those of `devices` that belong to this process."""
    return [device for device in devices if device.process_index == jax.process_index()]
