"""The MDP on which answers are checked. It has so few episodes that expectations are exact sums."""

from collections.abc import Callable, Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from policygrad.envs.jax.tabular import TabularEnv
from policygrad.maths.rollout import Rollout
from policygrad.networks.distributions import Categorical
from policygrad.study.gradients.exact import compute_expected_return

GAMMA = 0.8
HORIZON = 3
N_STATES = 4
N_ACTIONS = 2
TERMINAL = N_STATES
# By state and action: the (probability, next state, reward) of each outcome.
OUTCOMES = {
    0: {0: [(0.5, 1, 3.0), (0.5, 2, 1.0)], 1: [(1.0, 2, 2.0)]},
    1: {0: [(1.0, TERMINAL, 4.0)], 1: [(1.0, 3, 2.0)]},
    2: {0: [(1.0, 3, 3.0)], 1: [(0.5, TERMINAL, 1.0), (0.5, 3, 4.0)]},
    3: {0: [(1.0, TERMINAL, 2.0)], 1: [(1.0, TERMINAL, 7.0)]},
}
# The policy's parameters: a logit for each state and action.
LOGITS = np.array([[0.4, 0.0], [0.0, 0.3], [-0.2, 0.2], [0.5, 0.0]])
ACTION_PROBABILITIES = np.exp(LOGITS) / np.exp(LOGITS).sum(1, keepdims=True)
# An approximate critic, which is enough for a baseline. The terminal state has the value 0.
STATE_VALUES = np.array([7.0, 5.0, 6.0, 3.5, 0.0])


class Episode(NamedTuple):
    """One possible episode.

    Attributes:
        probability: Its probability under the policy.
        states: The state before each step, and then the terminal state.
        actions: The action of each step.
        rewards: The reward of each step.
    """

    probability: float
    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray

    @property
    def log_probs(self) -> np.ndarray:
        """The log-probability of each action."""
        return np.log(ACTION_PROBABILITIES[self.states[:-1], self.actions])

    @property
    def values(self) -> np.ndarray:
        """The critic's value of each of `states`."""
        return STATE_VALUES[self.states]

    @property
    def discounts(self) -> np.ndarray:
        """γᵗ for each step t."""
        return GAMMA ** np.arange(len(self.rewards))

    def to_rollout(self) -> Rollout:
        """Return a rollout of one env with the rewards and values, for `maths.returns`."""

        def to_column(values: np.ndarray) -> jax.Array:
            return jnp.asarray(values, jnp.float32)[:, None]

        is_last = jnp.asarray(self.states[1:, None] == TERMINAL)
        no_action: Any = None
        return Rollout(
            observation=(),
            mask=None,
            action=no_action,
            reward=to_column(self.rewards),
            terminated=is_last,
            truncated=is_last,
            next_observation=(),
            value=to_column(self.values[:-1]),
            next_value=to_column(self.values[1:]),
        )


@cache
def enumerate_episodes() -> list[Episode]:
    """Return every possible episode. Their probabilities sum to 1."""

    def iterate_continuations(
        probability: float, states: list[int], actions: list[int], rewards: list[float]
    ) -> Iterator[Episode]:
        state = states[-1]
        if state == TERMINAL:
            yield Episode(probability, np.array(states), np.array(actions), np.array(rewards))
            return
        for action, outcomes in OUTCOMES[state].items():
            for outcome_probability, next_state, reward in outcomes:
                yield from iterate_continuations(
                    probability * ACTION_PROBABILITIES[state, action] * outcome_probability,
                    [*states, next_state],
                    [*actions, action],
                    [*rewards, reward],
                )

    return list(iterate_continuations(1.0, [0], [], []))


def compute_estimator_moments(
    compute_weights: Callable[[Episode], np.ndarray],
) -> tuple[np.ndarray, float]:
    """Compute the exact mean and variance of the gradient estimator Σₜ wₜ·∇log π(aₜ|sₜ).

    Args:
        compute_weights: Gives the weight wₜ of each step of an episode.

    Returns:
        The mean as a flat vector, and the variance summed over parameters.
    """

    def compute_logit_gradients(episode: Episode) -> np.ndarray:
        # ∇log π with respect to the logits of each step's state.
        score = np.eye(N_ACTIONS)[episode.actions] - ACTION_PROBABILITIES[episode.states[:-1]]
        return np.asarray(compute_weights(episode))[:, None] * score

    return compute_gradient_moments(compute_logit_gradients)


def compute_gradient_moments(
    compute_logit_gradients: Callable[[Episode], np.ndarray],
) -> tuple[np.ndarray, float]:
    """Return the exact mean, as a flat vector, and the total variance of any gradient estimator.

    `compute_logit_gradients` gives [step, action], the estimate for the logits of each step.
    """
    episodes = enumerate_episodes()
    estimates = []
    for episode in episodes:
        estimate = np.zeros_like(LOGITS)
        np.add.at(estimate, episode.states[:-1], compute_logit_gradients(episode))
        estimates.append(estimate.ravel())
    probabilities = [episode.probability for episode in episodes]
    mean = np.average(estimates, axis=0, weights=probabilities)
    variances = np.average((estimates - mean) ** 2, axis=0, weights=probabilities)
    return mean, float(variances.sum())


@cache
def compute_action_values() -> np.ndarray:
    """Return [state, action], the exact Q of the policy."""
    q_values = np.zeros((N_STATES, N_ACTIONS))
    state_values = np.zeros(N_STATES + 1)
    for state in reversed(range(N_STATES)):  # each step leads to a higher state
        for action, outcomes in OUTCOMES[state].items():
            for probability, next_state, reward in outcomes:
                q_values[state, action] += probability * (reward + GAMMA * state_values[next_state])
        state_values[state] = ACTION_PROBABILITIES[state] @ q_values[state]
    return q_values


@cache
def compute_true_gradient() -> np.ndarray:
    """Return ∇J by dynamic programming, which does not rely on the log-derivative trick."""
    env = _create_tabular_env()

    def compute_objective(logits: jax.Array) -> jax.Array:
        def apply_policy(observation: tuple[jax.Array], mask: jax.Array | None) -> Categorical:
            return Categorical(logits[observation[0], None])

        policy: Any = apply_policy
        return compute_expected_return(policy, env, GAMMA, HORIZON)

    gradient = jax.jit(jax.grad(compute_objective))(LOGITS.astype(np.float32))
    return np.asarray(gradient, float).ravel()


def _create_tabular_env() -> TabularEnv:
    """Return the MDP as a `TabularEnv`, which reads the attributes of Gymnasium's toy text envs."""
    transitions: dict[int, dict[int, list[tuple[float, int, float, bool]]]] = {}
    for state, outcomes_by_action in OUTCOMES.items():
        transitions[state] = {}
        for action, outcomes in outcomes_by_action.items():
            # The terminal state has no row, so a terminating outcome leads to state 0.
            transitions[state][action] = [
                (probability, next_state % N_STATES, reward, next_state == TERMINAL)
                for probability, next_state, reward in outcomes
            ]
    toy_text_env = SimpleNamespace(
        P=transitions,
        initial_state_distrib=np.eye(N_STATES)[0],
        observation_space=spaces.Discrete(N_STATES),
        action_space=spaces.Discrete(N_ACTIONS),
    )
    return TabularEnv(toy_text_env, HORIZON)
