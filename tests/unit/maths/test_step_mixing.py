"""Custom losses that combine different steps."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import create_rollout

from policygrad import InputError
from policygrad.maths.layout import BatchLayout
from policygrad.maths.learner import Learner

pytestmark = pytest.mark.quick


def create_custom_batch(values, lengths=None):
    layout = BatchLayout(block_size=4, has_custom_loss=True)
    rollout = replace(create_rollout(values, lengths=lengths), layout=layout)
    return rollout.batch(x=rollout.reward)


SQUARES = np.arange(12.0).reshape(6, 2) ** 2


def test_map_that_mixes_steps_gets_the_whole_batch():
    centred = create_custom_batch(SQUARES).map(lambda steps: steps.x - steps.x.mean())
    np.testing.assert_allclose(centred, SQUARES.ravel() - SQUARES.mean(), rtol=1e-5)


def test_row_count_is_that_of_the_batch_and_not_of_a_block():
    for share in (lambda s: s.x / len(s.x), lambda s: s.x * (1 / len(s.x))):
        assert create_custom_batch(SQUARES).mean(share) == pytest.approx(SQUARES.mean() / 12)
    with pytest.raises(InputError, match="padding"):
        create_custom_batch(SQUARES, [6, 3]).mean(share)


@pytest.mark.parametrize("lengths", [None, [6, 3]])
def test_each_step_gets_independent_noise(lengths):
    batch = create_custom_batch(SQUARES, lengths)
    noise = np.asarray(batch.map(lambda s: jax.random.normal(jax.random.key(0), s.x.shape)))
    assert len(set(noise[noise != 0])) == batch.n_steps


def measure_in_loss(statistic, batch):
    def compute_loss(weight, steps):
        return weight * steps.x, {"statistic": statistic(steps.x)}

    return Learner(jnp.float32(1)).gradient(compute_loss, batch)[1]["statistic"]


@pytest.mark.parametrize(
    "statistic", [jnp.std, jnp.max, jnp.sum, jnp.mean, lambda x: jnp.sort(x)[7]]
)
def test_loss_that_mixes_steps_gets_the_whole_batch(statistic):
    expected = float(statistic(SQUARES.ravel()))
    assert measure_in_loss(statistic, create_custom_batch(SQUARES)) == pytest.approx(expected)


def test_loss_that_ends_in_a_mean_ignores_padding():
    real = np.r_[SQUARES[:, 0], SQUARES[:3, 1]]
    actual = measure_in_loss(lambda x: 2 * x.mean() + 1, create_custom_batch(SQUARES, [6, 3]))
    assert actual == pytest.approx(2 * real.mean() + 1)


@pytest.mark.parametrize("statistic", [jnp.std, jnp.sum, lambda x: (x - x.mean()) ** 2])
def test_loss_that_mixes_steps_is_refused_with_padding(statistic):
    with pytest.raises(InputError, match="mixes its steps"):
        measure_in_loss(statistic, create_custom_batch(SQUARES, [6, 3]))


def test_loss_must_give_one_number_per_step():
    batch = create_custom_batch(SQUARES)
    learner = Learner(jnp.float32(1))
    as_column = learner.gradient(lambda w, s: (w * s.x[:, None], {}), batch)[0]
    assert as_column == pytest.approx(SQUARES.mean())
    with pytest.raises(InputError, match=r"A loss needs one number .* \[12, 12\]"):
        learner.gradient(lambda w, s: (w * s.x[:, None] - s.x, {}), batch)
    with pytest.raises(InputError, match=r"extra_loss needs .* a tuple"):
        replace(learner, extra_loss=lambda w, s: (s.x, {})).gradient(lambda w, s: (s.x, {}), batch)
