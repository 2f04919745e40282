"""The values of a schedule over a run."""

import jax.numpy as jnp
import numpy as np
import pytest

from policygrad import PPOConfig, Schedule
from policygrad.training.hyperparameters import Hyperparameters


@pytest.mark.parametrize(
    ("shape", "value_at_quarter"), [("linear", 12.25), ("cosine", 13.80330), ("exponential", 8)]
)
def test_a_schedule_follows_its_shape_and_stays_at_its_end(shape, value_at_quarter):
    config = PPOConfig(clip_eps=Schedule(start=16, end=1, steps=100, shape=shape))
    hyperparameters = Hyperparameters.from_config(config)
    table = jnp.asarray(hyperparameters.create_table(config))
    values = [
        hyperparameters.get_config_at(table, np.float32(timestep)).clip_eps
        for timestep in (0, 25, 100, 1e12)
    ]
    assert values == pytest.approx([16, value_at_quarter, 1, 1])
