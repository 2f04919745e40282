"""EPG's update with the exact Q of a small task, against the exact gradient."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import create_rollout

from policygrad import EPG, Agent, EPGConfig
from policygrad.exercises import task
from policygrad.maths.action_critic import ActionCritic
from policygrad.maths.learner import Learner
from policygrad.maths.optimizers import OPTIMIZERS
from policygrad.networks.arrays import pytree
from policygrad.networks.distributions import Head
from policygrad.networks.models import Critic, Policy

STEP_COUNT = 20_000
BEST_ACTION = 0.4
SETTINGS = {"learning_rate": 1.0, "q_learning_rate": 0.0, "n_epochs": 1, "batch_size": STEP_COUNT}


@pytree
class Table:
    rows: jax.Array

    def __call__(self, observation):
        return self.rows[observation[0][:, 0].astype(int)]


@pytree
class QuadraticCritic(ActionCritic):
    def _compute_value(self, observation, option_weights, continuous):
        return -((continuous - BEST_ACTION) ** 2).sum(1)


def create_learner(network):
    return Learner(network, OPTIMIZERS["sgd"](0.0).init(network), None, OPTIMIZERS["sgd"])


def compute_policy_step(policy, q, states, **settings):
    """Return the change of the policy's arrays in one update on `states`, at a rate of 1."""
    zeros = np.zeros(len(states))
    rollout = create_rollout(zeros, terminated=zeros + 1, value=zeros, next_value=zeros)
    rollout = replace(rollout, observation=(jnp.asarray(states, float)[:, None, None],))
    critic = Critic(Table(jnp.zeros((task.N_STATES, 1))))
    extras = {"q": create_learner(q), "step_count": 0.0}
    agent = Agent(create_learner(policy), create_learner(critic), extras)
    config = EPGConfig(**EPGConfig.textbook | SETTINGS | settings)

    @jax.jit
    def update(agent):
        return EPG().update(config, agent, replace(rollout, replay=rollout), jax.random.key(0))

    updated, metrics = update(agent)
    return jax.tree.map(np.subtract, updated.policy.network, policy), metrics


def create_tabular_networks():
    head = Head(((1, task.N_ACTIONS),), 0)
    q_values = np.pad(task.compute_action_values(), ((0, 0), (0, 1)))
    q = ActionCritic(Table(jnp.float32(q_values)), None, jnp.zeros(()), (), head)
    return Policy(Table(jnp.float32(task.LOGITS)), None, head), q


@pytest.mark.quick
def test_discrete_gradient_is_exact_on_the_discounted_state_distribution():
    visits = np.zeros(task.N_STATES)
    for episode in task.enumerate_episodes():
        np.add.at(visits, episode.states[:-1], episode.probability * episode.discounts)
    counts = np.floor(STEP_COUNT * visits / visits.sum()).astype(int)
    states = np.repeat(np.arange(task.N_STATES), counts)
    step, _ = compute_policy_step(*create_tabular_networks(), states)
    actual = visits.sum() * step.network.rows.ravel()
    np.testing.assert_allclose(actual, task.compute_true_gradient(), atol=5e-4)


@pytest.mark.parametrize("distribution", ["gaussian", "squashed", "beta"])
def test_continuous_gradient_equals_that_of_the_closed_form_return(distribution):
    head = Head((), 1, continuous_name=distribution)
    policy = Policy(Table(jnp.full((1, 1), -0.3)), jnp.full(1, -0.7), head)
    q = QuadraticCritic(None, None, jnp.zeros(()), (), head)

    def compute_return(policy):
        mean, std = policy((jnp.zeros((1, 1)),)).compute_moments()
        return -((mean - BEST_ACTION) ** 2 + std**2).sum()

    step, _ = compute_policy_step(policy, q, np.zeros(STEP_COUNT))
    expected = jax.jit(jax.grad(compute_return))(policy)
    np.testing.assert_allclose(step.network.rows, expected.network.rows, rtol=0.02)
    np.testing.assert_allclose(step.log_std, expected.log_std, atol=0.02)


@pytest.mark.parametrize(("warmup_steps", "is_moved"), [(8, True), (9, False)])
def test_the_policy_waits_through_the_warm_up(warmup_steps, is_moved):
    networks = create_tabular_networks()
    step, _ = compute_policy_step(*networks, np.zeros(8), warmup_steps=warmup_steps)
    assert step.network.rows.any() == is_moved


def test_entropy_bonus_doubles_as_the_entropy_falls_below_its_target():
    probabilities = task.ACTION_PROBABILITIES[0]
    entropy = -probabilities @ np.log(probabilities)
    settings = {"ent_coef": 0.1, "target_entropy": entropy + 0.3}
    _, metrics = compute_policy_step(*create_tabular_networks(), np.zeros(8), **settings)
    assert metrics["ent_weight"] == pytest.approx(0.4, rel=1e-4)
