"""The choices about a run that concern neither its agent nor its env."""

from dataclasses import dataclass, field
from typing import Any

from policygrad.backend.process_group import ProcessGroup
from policygrad.envs.source import EnvSource
from policygrad.settings.hardware import HardwareSettings, WorkerSettings
from policygrad.training.run_spec import ResourceSharing


@dataclass(frozen=True)
class RunOptions:
    """The devices, the `Trainer` arguments of the same names, and how the machine is shared."""

    hardware: HardwareSettings
    n_workers: int | str = 0
    eval_env: Any = None
    allow_missing_wrappers: bool = False
    sharing: ResourceSharing = field(default_factory=ResourceSharing)

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_workers", WorkerSettings(n_workers=self.n_workers).n_workers)

    def count_fixed_envs(self, source: EnvSource | None) -> int | None:
        """Return the envs of all processes if `source` has a fixed number of them, or else None."""
        if source is None or not source.fixed_size:
            return None
        return source.fixed_size * ProcessGroup.from_hardware(self.hardware).size
