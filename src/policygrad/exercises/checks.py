"""Checking a student's answer. Each check returns feedback, or raises `WrongAnswerError`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from policygrad.exercises.task import (
    GAMMA,
    LOGITS,
    Episode,
    compute_action_values,
    compute_estimator_moments,
    compute_gradient_moments,
    compute_true_gradient,
    enumerate_episodes,
)
from policygrad.maths import returns

# The function that the student wrote.
type Answer = Callable[..., Any]
# Gives one number for each step of an episode.
type StepFunction = Callable[[Episode], np.ndarray]

# Derivatives are central differences, so that an answer may use plain Python, NumPy or JAX.
DIFFERENCE_STEP = 1e-2
MAX_RELATIVE_BIAS = 0.005
GAE_LAMBDA = 0.6
CLIP_EPS = 0.2

_jit_rewards_to_go = jax.jit(returns.rewards_to_go)
_jit_generalized_advantages = jax.jit(returns.generalized_advantages)


class WrongAnswerError(Exception):
    """An answer is wrong. The message tells the student how."""


def check_reward_to_go(answer: Answer) -> str:
    """Check that `answer` computes rewards-to-go, and return their estimator's variance."""

    def call_answer(episode: Episode) -> np.ndarray:
        return _to_step_values(answer(episode.rewards.copy(), GAMMA), episode)

    def format_arguments(episode: Episode) -> str:
        return f"rewards={episode.rewards.tolist()}, gamma={GAMMA}"

    def repeat_whole_return(episode: Episode) -> np.ndarray:
        return np.full(len(episode.rewards), _compute_rewards_to_go(episode)[0])

    mistakes: dict[str, StepFunction] = {
        "Each reward is discounted from the episode's start. Count from step t instead.": (
            _compute_unbiased_weights
        ),
        "The reward of step t itself is missing.": (
            lambda episode: _compute_rewards_to_go(episode) - episode.rewards
        ),
        "Later rewards are not discounted.": lambda episode: episode.rewards[::-1].cumsum()[::-1],
        "They are in reverse order.": lambda episode: _compute_rewards_to_go(episode)[::-1],
    }
    _check_step_values(call_answer, _compute_rewards_to_go, mistakes, format_arguments)
    feedback = _check_unbiased(lambda episode: episode.discounts * call_answer(episode))
    _, whole_return_variance = compute_estimator_moments(repeat_whole_return)
    return f"{feedback} With whole returns it is {whole_return_variance:.3g}."


def check_reinforce_loss(answer: Answer) -> str:
    """Check that the loss `answer` has an unbiased gradient, and return its variance."""

    def compute_weights(episode: Episode) -> np.ndarray:
        return -_compute_loss_gradient(answer, episode.log_probs, episode.rewards, GAMMA)

    return _check_unbiased(compute_weights)


def check_baseline_loss(answer: Answer) -> str:
    """Check a loss with a baseline.

    Args:
        answer: The student's correction of the loss in `find-the-bug`.

    Returns:
        Its variance, and the variance without a baseline.

    Raises:
        WrongAnswerError: Its gradient is biased, or it does not halve the variance.
    """

    def compute_weights(episode: Episode) -> np.ndarray:
        arguments = (episode.rewards, episode.values, GAMMA)
        return -_compute_loss_gradient(answer, episode.log_probs, *arguments)

    feedback = _check_unbiased(compute_weights)
    _, variance = compute_estimator_moments(compute_weights)
    _, variance_without_baseline = compute_estimator_moments(_compute_unbiased_weights)
    if variance > variance_without_baseline / 2:
        raise WrongAnswerError(
            "It is unbiased now, but no quieter than with no baseline. Subtract the state's value."
        )
    return f"{feedback} With no baseline it is {variance_without_baseline:.3g}."


def check_gae(answer: Answer) -> str:
    """Check that `answer` computes GAE, and return its bias and variance at three values of λ."""

    def call_answer(gae_lambda: float, episode: Episode) -> np.ndarray:
        values = answer(episode.rewards.copy(), episode.values, GAMMA, gae_lambda)
        return _to_step_values(values, episode)

    def compute_weights(gae_lambda: float, episode: Episode) -> np.ndarray:
        return episode.discounts * call_answer(gae_lambda, episode)

    def format_arguments(gae_lambda: float, episode: Episode) -> str:
        return (
            f"rewards={episode.rewards.tolist()}, values={episode.values.tolist()}, "
            f"gamma={GAMMA}, lam={gae_lambda}"
        )

    mistakes: dict[str, StepFunction] = {
        "Later errors should decay by gamma * lam.": partial(_compute_gae, GAE_LAMBDA / GAMMA),
        "They are in reverse order.": lambda episode: _compute_gae(0.0, episode)[::-1],
        "These are the critic's targets.": (
            lambda episode: _compute_gae(0.0, episode) + episode.values[:-1]
        ),
        "The next value needs its discount.": (
            lambda episode: episode.rewards + np.diff(episode.values)
        ),
    }
    lines = ["The critic here is only roughly right, so:"]
    for gae_lambda in 0.0, GAE_LAMBDA, 1.0:
        _check_step_values(
            partial(call_answer, gae_lambda),
            partial(_compute_gae, gae_lambda),
            mistakes,
            partial(format_arguments, gae_lambda),
        )
        mean, variance = compute_estimator_moments(partial(compute_weights, gae_lambda))
        bias = _compute_relative_bias(mean)
        lines.append(
            f"At lam={gae_lambda}, the bias is {bias:.0%} and the variance {variance:.3g}."
        )
    return "\n".join(lines)


def check_ppo_loss(answer: Answer) -> str:
    """Check that `answer` clips as PPO does, and return its variance at ratios of 1."""
    for clip_eps in CLIP_EPS, 0.5:
        _check_clipping(answer, clip_eps)

    def compute_weights(episode: Episode) -> np.ndarray:
        advantages = episode.discounts * _compute_gae(1.0, episode)
        log_probs = episode.log_probs
        gradient = _compute_loss_gradient(answer, log_probs, log_probs, advantages, CLIP_EPS)
        return -len(advantages) * gradient

    feedback = _check_unbiased(compute_weights)
    return f"It clips where it should. At ratios of 1 it is VPG's loss:\n{feedback}"


def check_expected_loss(answer: Answer) -> str:
    """Check the loss `answer`, which gets the exact Q of every action.

    Returns:
        Its variance, and that of sampled actions with a baseline.

    Raises:
        WrongAnswerError: Its gradient is biased.
    """

    def compute_logit_gradients(episode: Episode) -> np.ndarray:
        states = episode.states[:-1]
        q_values = compute_action_values()[states]

        def compute_loss(flat_logits: np.ndarray) -> Any:
            odds = np.exp(flat_logits.reshape(q_values.shape))
            return answer(odds / odds.sum(1, keepdims=True), q_values.copy(), GAMMA)

        gradient = _compute_loss_gradient(compute_loss, LOGITS[states].ravel())
        return -gradient.reshape(q_values.shape)

    mean, variance = compute_gradient_moments(compute_logit_gradients)
    _check_mean(mean)
    _, sampled_variance = compute_estimator_moments(
        lambda episode: episode.discounts * _compute_gae(1.0, episode)
    )
    return (
        f"Its mean gradient is the exact one. Its variance is {variance:.3g}, all from which "
        f"states are visited. With sampled actions and a baseline it is {sampled_variance:.3g}."
    )


# By the names in `starters.toml`.
CHECKS = {
    "reward-to-go": check_reward_to_go,
    "reinforce-loss": check_reinforce_loss,
    "find-the-bug": check_baseline_loss,
    "gae": check_gae,
    "ppo-loss": check_ppo_loss,
    "expected-loss": check_expected_loss,
}


def _check_clipping(answer: Answer, clip_eps: float) -> None:
    """Check the gradient on both sides of each bound, with a positive and a negative advantage."""
    bounds = [1 - clip_eps, 1 + clip_eps]
    margin = 1.2 * DIFFERENCE_STEP  # so that no finite difference crosses a bound
    near_bounds = np.outer(bounds, [1 - margin, 1 + margin]).ravel()
    ratios = np.tile(near_bounds, 2)
    advantages = np.repeat([2.0, -3.0], len(near_bounds))
    step_count = len(ratios)
    old_log_probs = np.full(step_count, -1.0)
    log_probs = old_log_probs + np.log(ratios)
    gradient = _compute_loss_gradient(answer, log_probs, old_log_probs, advantages, clip_eps)
    actual = -step_count * gradient
    is_clipped = np.where(advantages > 0, ratios > 1 + clip_eps, ratios < 1 - clip_eps)
    expected = np.where(is_clipped, 0, ratios * advantages)
    if _is_close(actual, -expected):
        raise WrongAnswerError("Its sign is wrong: a loss is lowered.")
    if _is_close(actual, step_count * expected):
        raise WrongAnswerError("Take the mean.")
    for index in range(step_count):
        if not _is_close(actual[index], expected[index]):
            behaviour = "no longer move the policy"
            if expected[index]:
                behaviour = f"have the weight {expected[index]:.3g}"
            raise WrongAnswerError(
                f"At clip_eps={clip_eps}, a step with advantage {advantages[index]:g} and ratio "
                f"{ratios[index]:.2f} should {behaviour}. Yours gives it the weight "
                f"{actual[index]:.3g}."
            )


def _check_step_values(
    compute_actual: StepFunction,
    compute_expected: StepFunction,
    mistakes: Mapping[str, StepFunction],
    format_arguments: Callable[[Episode], str],
) -> None:
    """Raise if two functions differ on any episode, and show the longest such episode.

    `mistakes` maps a hint to the function that a student with that mistake would write.
    """
    episodes = sorted(enumerate_episodes(), key=lambda episode: -len(episode.rewards))
    for episode in episodes:
        actual = compute_actual(episode)
        expected = compute_expected(episode)
        if _is_close(actual, expected):
            continue
        message = (
            f"For {format_arguments(episode)}, yours gives {actual.round(3).tolist()}, and "
            f"{expected.round(3).tolist()} is right."
        )
        for hint, compute_mistake in mistakes.items():
            if all(_is_close(compute_actual(other), compute_mistake(other)) for other in episodes):
                raise WrongAnswerError(f"{message} {hint}")
        raise WrongAnswerError(message)


def _check_unbiased(compute_weights: StepFunction) -> str:
    """Return the variance of the estimator with these step weights, or raise if it is biased."""
    mean, variance = compute_estimator_moments(compute_weights)
    _check_mean(mean)
    return f"Its mean gradient is the exact one. Its variance is {variance:.3g}."


def _check_mean(mean: np.ndarray) -> None:
    """Raise a `WrongAnswerError`, with a hint for a usual mistake, unless `mean` is exactly ∇J."""
    bias = _compute_relative_bias(mean)
    if bias < MAX_RELATIVE_BIAS:
        return
    mistakes: dict[str, StepFunction] = {
        "Its sign is wrong: a loss is lowered, so it is the objective negated.": (
            lambda episode: -_compute_unbiased_weights(episode)
        ),
        "The weight gamma**t of step t is missing.": _compute_rewards_to_go,
        "Sum over the steps. A mean gives the steps of long episodes too little weight.": (
            lambda episode: _compute_unbiased_weights(episode) / len(episode.rewards)
        ),
        "Each action gets only its own reward, and none of the later ones.": (
            lambda episode: episode.discounts * episode.rewards
        ),
        "What it subtracts depends on the action that it judges.": (
            lambda episode: (
                _compute_unbiased_weights(episode) - episode.discounts * episode.values[1:]
            )
        ),
    }
    lines = [
        f"Its mean gradient is {bias:.0%} off the exact one.",
        f"yours: {mean.round(3).tolist()}",
        f"exact: {compute_true_gradient().round(3).tolist()}",
    ]
    for hint, compute_mistake in mistakes.items():
        mistaken_mean, _ = compute_estimator_moments(compute_mistake)
        if _is_close(mean, mistaken_mean):
            lines.append(hint)
    raise WrongAnswerError("\n".join(lines))


def _compute_rewards_to_go(episode: Episode) -> np.ndarray:
    """Return Gₜ for each step, from the library's implementation."""
    return np.asarray(_jit_rewards_to_go(episode.to_rollout(), GAMMA), float)[:, 0]


def _compute_unbiased_weights(episode: Episode) -> np.ndarray:
    """Return γᵗ·Gₜ for each step: the weights of REINFORCE without a baseline."""
    return episode.discounts * _compute_rewards_to_go(episode)


def _compute_gae(gae_lambda: float, episode: Episode) -> np.ndarray:
    """Return the generalised advantage estimate of each step, from the library's implementation."""
    advantages = _jit_generalized_advantages(episode.to_rollout(), GAMMA, gae_lambda)
    return np.asarray(advantages, float)[:, 0]


def _compute_loss_gradient(loss: Answer, log_probs: np.ndarray, *arguments: Any) -> np.ndarray:
    """Differentiate `loss(log_probs, *arguments)` numerically with respect to `log_probs`."""

    def evaluate_loss(perturbation: np.ndarray) -> float:
        # The answer may change its arrays in place.
        copies = [np.copy(argument) if np.ndim(argument) else argument for argument in arguments]
        value = loss(log_probs + perturbation, *copies)
        if value is None or np.size(value) != 1:
            raise WrongAnswerError(f"A loss is one number, and yours gives {value!r:.80}.")
        return float(np.asarray(value).item())

    perturbations = DIFFERENCE_STEP * np.eye(len(log_probs))
    differences = [evaluate_loss(step) - evaluate_loss(-step) for step in perturbations]
    return np.array(differences) / (2 * DIFFERENCE_STEP)


def _to_step_values(result: Any, episode: Episode) -> np.ndarray:
    """Return an answer's `result` as floats, or raise unless it has one value for each step."""
    if result is None or np.shape(result) != episode.rewards.shape:
        raise WrongAnswerError(
            f"Give one number for each of {len(episode.rewards)} steps, not {result!r:.80}."
        )
    return np.asarray(result, float)


def _compute_relative_bias(mean: np.ndarray) -> float:
    """Return the distance from `mean` to the true gradient, relative to that gradient's norm."""
    true_gradient = compute_true_gradient()
    return float(np.linalg.norm(mean - true_gradient) / np.linalg.norm(true_gradient))


def _is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether two arrays are equal within the error of the finite differences."""
    return bool(np.allclose(actual, expected, rtol=2e-3, atol=2e-3))
