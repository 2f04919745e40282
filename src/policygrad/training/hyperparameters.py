"""A config's floats and schedules as an argument of the compiled programs, not a part of them."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from policygrad.networks.arrays import Array
from policygrad.settings.config import Config
from policygrad.settings.schedule import NUMBER_OR_SCHEDULE, SHAPES, Schedule


@dataclass(frozen=True)
class Hyperparameters:
    """A config split into its `structure`, with each float 0, and the floats' `names`."""

    structure: Config
    names: tuple[str, ...]

    @classmethod
    def from_config(cls, config: Config) -> Hyperparameters:
        """Return the structure and float names of `config`."""
        names = tuple(name for name, value in config if isinstance(value, float | Schedule))
        # Setting every field makes it not matter which ones the user set.
        return cls(config.model_copy(update=dict(config) | dict.fromkeys(names, 0.0)), names)

    @property
    def schedulable_names(self) -> list[str]:
        """The float settings that accept a schedule."""
        fields = type(self.structure).model_fields
        return [name for name in self.names if NUMBER_OR_SCHEDULE in fields[name].metadata]

    def create_table(self, config: Config) -> np.ndarray:
        """Return [4, setting], the start, end, steps and shape of each float of `config`.

        A number is a constant schedule.
        """
        values = [getattr(config, name) for name in self.names]
        rows = [
            (x.start, x.end, x.steps, SHAPES.index(x.shape))
            if isinstance(x, Schedule)
            else (x, x, 1, 0)
            for x in values
        ]
        return np.array(rows, np.float32).T.copy()

    def get_config_at(self, table: Array, timesteps: Array) -> Config:
        """Return a config with the value that each schedule in `table` has after `timesteps`."""
        start, end, steps, shape = table
        progress = timesteps / steps
        by_shape = {
            "linear": start + (end - start) * progress,
            "cosine": start + (end - start) * (1 - jnp.cos(jnp.pi * progress)) / 2,
            "exponential": start * (end / start) ** progress,
        }
        values = end
        for index, name in enumerate(SHAPES):
            values = jnp.where((shape == index) & (progress < 1), by_shape[name], values)
        values = jnp.clip(values, jnp.minimum(start, end), jnp.maximum(start, end))
        return self.structure.model_copy(update=dict(zip(self.names, values, strict=True)))
