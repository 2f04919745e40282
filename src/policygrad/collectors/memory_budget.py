"""Refusing a batch that would not fit in memory, and naming the settings that cause it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from policygrad.errors import InputError
from policygrad.settings.config import MAX_BATCH_STEPS

# An error names the settings that account for at least this fraction of the memory.
MIN_CAUSE_FRACTION = 0.15


@dataclass(frozen=True)
class MemoryBudget:
    """What a step of a batch costs, and what is available.

    Attributes:
        step_bytes: The memory that one step takes during an update.
        step_settings: The settings that account for much of `step_bytes`.
        device_bytes: The memory of a GPU, or None on the CPU.
    """

    step_bytes: int
    step_settings: tuple[str, ...] = ()
    device_bytes: int | None = None

    def check(
        self, step_count: int, size_setting: str, other_bytes: Mapping[str, int] | None = None
    ) -> int:
        """Return how many batches fit in memory.

        Args:
            step_count: The steps in one batch.
            size_setting: The setting that, with `n_envs`, determines `step_count`.
            other_bytes: The memory needed besides the batch, by the setting that determines it.

        Raises:
            InputError: If not even one fits, or `step_count` is above `MAX_BATCH_STEPS`.
        """
        other_bytes = other_bytes or {}
        batch_bytes = step_count * self.step_bytes
        required = batch_bytes + sum(other_bytes.values())
        available = min(filter(None, [_get_memory_limit(), self.device_bytes]))
        if required > available:
            settings = "n_envs", size_setting, *self.step_settings
            sizes = Counter(dict.fromkeys(settings, batch_bytes))
            sizes.update(other_bytes)
            raise InputError(
                f"A batch of {step_count:,} steps and its networks need about "
                f"{required / 1e9:,.1f} GB of memory, and there are {available / 1e9:.1f} GB. "
                f"Lower {' or '.join(select_causes(sizes, required))}."
            )
        if step_count > MAX_BATCH_STEPS:
            raise InputError(
                f"A batch could have {step_count:,} steps, and the limit is {MAX_BATCH_STEPS:,}. "
                f"Lower n_envs or {size_setting}."
            )
        return available // max(required, 1)


def select_causes(sizes: Mapping[str, int], total: int) -> tuple[str, ...]:
    """Return the settings whose bytes in `sizes` are a large fraction of `total`, largest first."""
    ranked = Counter(sizes).most_common()
    return tuple(setting for setting, size in ranked if size >= MIN_CAUSE_FRACTION * total)


def _get_memory_limit() -> int:
    """Return the machine's memory in bytes, or a container's lower limit."""
    limit_file = Path("/sys/fs/cgroup/memory.max")
    words = limit_file.read_text().split() if limit_file.exists() else []
    limits = [int(word) for word in words if word.isdigit()]
    return min([psutil.virtual_memory().total, *limits])
