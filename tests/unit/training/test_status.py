"""Which updates are accepted."""

import jax.numpy as jnp
import pytest
from support import Scripted, Spy

from policygrad import NonFiniteError, Trainer


def train_with_metrics(metrics):
    class Reporter(Spy):
        def update(self, config, agent, rollout, key):
            return agent, metrics

    return Trainer(Reporter, Scripted(length=2).make, config={"n_steps": 2}).train(1)


def test_infinite_value_loss_rejects_the_update():
    with pytest.raises(NonFiniteError, match="made the loss NaN or infinite"):
        train_with_metrics({"value_loss": jnp.inf})


def test_name_of_a_custom_metric_cannot_reject_the_update():
    assert train_with_metrics({"held_out_loss": jnp.nan, "gradient_ok": 0.0})["updates"] == 1
