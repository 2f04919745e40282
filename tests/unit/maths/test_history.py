"""Backpropagation through time in windows, against a plain loop."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree
from support import create_network, create_rollout

from policygrad.maths.carries import attach_history
from policygrad.maths.layout import BatchLayout
from policygrad.networks.recurrent import step_network
from policygrad.spaces.inputs import Input

N_ENVS = 3


@functools.cache
def create_implementations(kind, n_rows, window, is_padded):
    """Outputs and gradients, through a batch and by one plain loop that cuts at each window."""
    network = create_network([Input("number", (1,))], (3,), 1, memory=kind, memory_size=4)
    length = -(-n_rows // -(-n_rows // window))

    def compute_by_batch(x, done, lengths, first, weight):
        rollout = replace(
            create_rollout(np.zeros((n_rows, N_ENVS))),
            observation=(x,),
            terminated=done,
            lengths=lengths if is_padded else None,
        )
        rollout, following = attach_history(
            rollout, {"policy": network}, {"policy": first}, (None,)
        )
        batch = replace(rollout, layout=BatchLayout(block_size=64, window=window)).batch(
            weight=weight
        )

        def gradient(steps, share):
            def loss(network):
                return (network(steps.observation)[:, 0] * steps.weight * share).sum()

            return ravel_pytree(jax.grad(loss)(network))[0]

        outputs = batch.map(lambda steps: network(steps.observation)[:, 0]).reshape(done.shape)
        return outputs, following["policy"], batch.sum_blocks(gradient)

    def compute_by_loop(x, done, lengths, first, weight):
        def loss(network):
            def step(carry, time):
                carry = jnp.where(time % length, carry, jax.lax.stop_gradient(carry))
                after, outputs = step_network(network, carry, (x[time],))
                after = jnp.where(done[time, :, None], 0, after)
                is_real = time < lengths
                return jnp.where(is_real[:, None], after, carry), outputs[:, 0] * is_real

            last, outputs = jax.lax.scan(step, first, jnp.arange(n_rows))
            return (outputs * weight).sum() / lengths.sum(), (outputs, last)

        gradient, results = jax.grad(loss, has_aux=True)(network)
        return *results, ravel_pytree(gradient)[0]

    return jax.jit(compute_by_batch), jax.jit(compute_by_loop), network.carry_size


@pytest.mark.parametrize(
    "shape", [("gru", 12, 4, False), ("lstm", 11, 4, True), ("lstm", 96, 96, True)], ids=str
)
@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 0.03, 0.3]))
def test_windows_give_the_outputs_and_gradient_of_a_plain_loop(shape, seed, end_probability):
    (compute_by_batch, compute_by_loop, size) = create_implementations(*shape)
    rng = np.random.default_rng(seed)
    n_rows = shape[1]
    lengths = rng.integers([1, 0, 0], n_rows + 1) if shape[3] else np.full(N_ENVS, n_rows)
    x, weight = rng.normal(size=(2, n_rows, N_ENVS)).astype(np.float32)
    rest = rng.random(x.shape) < end_probability, lengths, rng.normal(size=(N_ENVS, size)), weight
    padded = np.where(np.arange(n_rows)[:, None] < lengths, x, np.nan)
    for actual, expected in zip(
        compute_by_batch(padded[..., None], *rest),
        compute_by_loop(x[..., None], *rest),
        strict=True,
    ):
        np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_gradient_does_not_cross_an_episode_start():
    network = create_network([Input("number", (1,))], (), 1, memory="lstm", memory_size=4)
    rollout = create_rollout([0] * 8, terminated=np.arange(8) == 2, truncated=np.arange(8) == 5)
    rollout, _ = attach_history(rollout, {"policy": network}, {"policy": jnp.ones((1, 8))}, (None,))

    @jax.jit
    @jax.jacrev
    def influence(x):
        custom = replace(
            rollout, observation=rollout.observation.with_arrays([x]), layout=BatchLayout(window=8)
        )
        return custom.batch().map(lambda steps: network(steps.observation)[:, 0])

    episode = np.array([0, 0, 0, 1, 1, 1, 2, 2])
    expected = np.tril(episode == episode[:, None])
    np.testing.assert_array_equal(influence(jnp.ones((8, 1, 1))).reshape(8, 8) != 0, expected)
