"""Signs, outside the training metrics, that a run will not do what its user expects."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from policygrad.collectors.running_stats import EPISODE_WINDOW
from policygrad.maths.learner import Agent
from policygrad.monitoring.health import MIN_EPISODES
from policygrad.networks.recurrent import RecurrentNetwork
from policygrad.settings.schedule import Schedule
from policygrad.spaces.actions import is_discrete
from policygrad.spaces.layout import format_key
from policygrad.spaces.nesting import format_path, list_leaves
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.state import State

MIN_SUSPICIOUS_STD = 50


def get_training_warnings(
    spec: AgentSpec, state: State, goal: int, batch_steps: int
) -> Iterator[str]:
    """Yield warnings about settings of `spec` before training from `state` to `goal` steps.

    `batch_steps` is the typical size of a batch.
    """
    rate = getattr(spec.config, "learning_rate", None)
    timesteps = state.timesteps
    if (
        isinstance(rate, Schedule)
        and rate.end == 0
        and goal > max(rate.steps, timesteps) + batch_steps
    ):
        yield (
            f"learning_rate is 0 from step {rate.steps:,} on, so the policy learns nothing after "
            "that. Give it a longer schedule, or an end above 0."
        )
    if spec.needs.n_episodes == 1 and getattr(spec.config, "baseline", None) == "mean":
        yield "baseline='mean' averages the other episodes, and there are none. Raise n_episodes."
    if timesteps:
        return
    for each in spec.spaces.observations.sets:
        if spec.spaces.may_need_pointer and each.max_rows in spec.spaces.actions.option_counts:
            yield (
                f"An action has as many options as {each.name} has rows, but the policy cannot "
                "tell those rows apart. If it indexes them, set "
                f"pointer_input={format_key(each.path)!r}."
            )
    warmup_steps = getattr(spec.config, "warmup_steps", 0)
    if 0 < -(-goal // batch_steps) * batch_steps < warmup_steps:
        yield (
            f"The policy starts to learn after warmup_steps={warmup_steps:,}, so these {goal:,} "
            "steps train only the critics. Train for longer, or lower warmup_steps."
        )
    unseen = _describe_critic_inputs(spec, state.unpack().agent)
    if unseen:
        yield (
            f"The critic does not see {unseen}, on which the policy acts, so its advantages can "
            "bias the gradient. Give it that too, unless its other inputs have that information."
        )
    for path, leaf in list_leaves(spec.spaces.actions.space, "action"):
        bound = 0 if is_discrete(leaf) else _find_placeholder_bound(leaf, spec.config.initial_std)
        if bound:
            yield (
                f"{format_path('action', path)} has bounds of ±{bound:g}, so the first actions are "
                f"about that large. If the bounds only mean 'no limit', give the env its real "
                f"range or infinite bounds, or set initial_std={1 / bound:.1g}."
            )


def describe_greedy_gap(
    training: Mapping[str, float], scores: Mapping[str, Any], cluster_size: int = 1
) -> str | None:
    """Return a warning if the greedy `scores` are far below the `training` metrics, or else None.

    `cluster_size` episodes of training count as one sample; see `health.get_cluster_size`.
    """
    sample_count = min(training.get("episodes", 0), EPISODE_WINDOW) / cluster_size
    if training.get("episodes", 0) < MIN_EPISODES * cluster_size or sample_count < 2:
        return None
    sampled = training["mean_reward"]
    greedy = scores["mean_reward"]
    sampled_std = training["std_reward"]
    counts = sample_count, scores["n_episodes"]
    error = max(sampled_std, scores["std_reward"]) * math.sqrt(sum(1 / n for n in counts))
    if sampled - greedy > max(3 * error, 1.5 * sampled_std, max(abs(sampled), abs(greedy)) / 3):
        return (
            f"Greedy actions score {greedy:.4g}, and training's sampled ones {sampled:.4g}. "
            "The task may need a random policy, or the greedy one loops: act and evaluate with "
            "deterministic=False (--sampled, or eval_deterministic=False)."
        )
    return None


def _describe_critic_inputs(spec: AgentSpec, agent: Agent) -> str:
    """Return what the policy reads and the critic does not, or "" if there is nothing."""
    if agent.critic is None:
        return ""
    policy, critic = (each.network.network for each in (agent.policy, agent.critic))
    paths = spec.spaces.observations.paths
    indices = set(policy.selection.indices)
    unseen = [
        format_path("observation", paths[i])
        for i in sorted(indices - set(critic.selection.indices))
    ]
    if isinstance(policy, RecurrentNetwork) and not isinstance(critic, RecurrentNetwork):
        unseen.append("the episode's history")
    return " or ".join(unseen)


def _find_placeholder_bound(box: Any, initial_std: float) -> float:
    """Return a bound of `box` that looks like "no limit", such as 100, 999 or 1e6; or 0."""
    high = box.high.astype(float)[(box.low == -box.high.astype(float)) & np.isfinite(box.high)]
    high = high[(high * initial_std >= MIN_SUSPICIOUS_STD) & (high < 1e8)]
    is_round = np.abs(high - 10 ** np.log10(high).round()) <= 1
    return float(high[is_round | (high >= 1e4)].max(initial=0))
