"""Gradient steps, on a quadratic loss."""

import jax
import jax.numpy as jnp
import pytest
from support import create_rollout

from policygrad.maths.learner import Learner
from policygrad.maths.optimizers import OPTIMIZERS

pytestmark = pytest.mark.quick


def compute_loss(weight, steps):
    return (weight - steps.target) ** 2 / 2, {"weight": weight + 0 * steps.target}


def create_learner(optimizer="sgd", max_grad_norm=None):
    weight = jnp.float32(0)
    create_optimizer = OPTIMIZERS[optimizer]
    return Learner(weight, create_optimizer(1.0).init(weight), max_grad_norm, create_optimizer)


def create_batch(targets, lengths=None):
    rollout = create_rollout(targets, lengths=lengths)
    return rollout.batch(target=rollout.reward)


def test_step_follows_the_mean_gradient():
    learner, _ = create_learner().step(compute_loss, create_batch([2, 6]), 0.5)
    assert learner.network == 2


def test_step_clips_the_gradient_norm():
    learner, _ = create_learner(max_grad_norm=1.0).step(compute_loss, create_batch([2, 6]), 0.5)
    assert learner.network == 0.5


def test_fit_discards_the_step_whose_metrics_stop_it():
    minibatches = create_batch([8]).repeated(10)
    learner, metrics = create_learner().fit(
        compute_loss, minibatches, 0.5, lambda x: x["weight"] > 5
    )
    assert learner.network == 6
    assert metrics["weight"] == pytest.approx((0 + 4 + 6) / 3)


def test_fit_takes_one_step_for_each_minibatch_of_real_steps():
    minibatches = create_batch([1] * 256, lengths=[176]).shuffled(jax.random.key(0), 1, 64)
    learner, _ = create_learner("adam").fit(compute_loss, minibatches, 0.0)
    assert jax.tree.leaves(learner.optimizer_state)[0] == 3
