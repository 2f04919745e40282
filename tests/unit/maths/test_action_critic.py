"""Q(s, a), and its mean over a policy."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from policygrad.maths.action_critic import build_action_critic
from policygrad.networks.builder import NetworkSpec
from policygrad.networks.distributions import Head
from policygrad.spaces.inputs import Input, InputSelection

OBSERVATION = (jnp.array([[0.5, -1.0]]),)


def create_critic(head):
    rng = np.random.default_rng(0)
    selection = InputSelection.select_all((Input("number", (2,)),))
    spec = NetworkSpec(selection=selection, hidden_sizes=(8, 8), activation="tanh")
    return build_action_critic(spec, head, lambda *shape: np.float32(rng.normal(size=shape[:2])))


@pytest.mark.parametrize("continuous_count", [0, 2])
def test_average_is_the_sum_over_all_legal_actions(continuous_count):
    head = Head(((1, 3), (2, 2)), continuous_count, continuous_name="squashed")
    q = create_critic(head)
    outputs = jnp.sin(jnp.arange(head.n_outputs, dtype=float))[None]
    mask = jnp.array([[True, False, True, True, True, True, True]])
    pi = head(outputs, jnp.zeros(continuous_count), mask)
    noise = q.draw_noise(jax.random.key(0), (1,))
    continuous = pi.parts[-1].sample(noise) if continuous_count else jnp.zeros((1, 0))
    expected = 0.0
    for first, second, third in itertools.product((0, 2), (0, 1), (0, 1)):
        log_prob = pi.parts[0].log_prob(jnp.array([[first]]))
        log_prob += pi.parts[1].log_prob(jnp.array([[second, third]]))
        action = jnp.concat([jnp.array([[first, second, third]], float), continuous], axis=1)
        expected += jnp.exp(log_prob) * q(OBSERVATION, action)
    assert q.average(OBSERVATION, pi, noise).item() == pytest.approx(expected.item(), rel=1e-5)


def test_value_depends_on_the_magnitude_of_the_observation():
    q = create_critic(Head(((1, 2),), 0))
    action = jnp.zeros((1, 1), int)
    assert abs(q(OBSERVATION, action) - q((2 * OBSERVATION[0],), action)).item() > 0.01
