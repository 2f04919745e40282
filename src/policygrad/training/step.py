"""One step of training, as pure functions: `collect` a rollout, then `learn` from it."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from policygrad.backend.packing import Packed
from policygrad.collectors.batch_spec import EpisodeBatchSpec
from policygrad.collectors.compiled import CompiledPlayer, EnvState
from policygrad.collectors.replay import ReplayBuffer
from policygrad.collectors.rollout_validation import is_valid_rollout
from policygrad.collectors.running_stats import StatsUpdate
from policygrad.envs.info_names import InfoNames
from policygrad.maths import sharding
from policygrad.maths.arithmetic import with_arithmetic
from policygrad.maths.arrays import compute_masked_mean, is_all_finite, select
from policygrad.maths.batches import Steps
from policygrad.maths.carries import attach_history
from policygrad.maths.history import find_recurrent_networks
from policygrad.maths.learner import Agent, Learner, Metrics, map_learners
from policygrad.maths.raw_rollout import RawRollout
from policygrad.maths.rollout import Rollout, merge_envs
from policygrad.networks.arrays import Array
from policygrad.networks.layers import Arithmetic
from policygrad.networks.models import Critic, Policy
from policygrad.networks.scaling import Normalizer, normalize
from policygrad.normalization.compensation import InputChanges, compensate_networks, measure_changes
from policygrad.training.run_spec import RunSpec
from policygrad.training.state import (
    CARRIES,
    POLICY,
    REPLAY,
    STATS,
    PackedTrainState,
    TrainState,
    get_critic,
)
from policygrad.training.status import CHECKED_LOSSES, UpdateReport, UpdateStatus
from policygrad.training.update_validation import NoCritic, run_validated_update

# The state of a run on one group of compiled envs.
FusedState = tuple[PackedTrainState, Packed[EnvState]]


class CollectResult(NamedTuple):
    """The envs after a rollout, the rollout, and whether whole episodes overflowed its buffer."""

    envs: Packed[EnvState]
    rollout: RawRollout
    has_overflowed: jax.Array | None


class LearnResult(NamedTuple):
    """The state after an update, its report, and how the observation statistics changed."""

    parts: PackedTrainState
    report: UpdateReport
    input_changes: InputChanges


def step(
    spec: RunSpec, row_count: int, table: Array, env_params: list[jax.Array], state: FusedState
) -> tuple[FusedState, UpdateReport]:
    """Collect from compiled envs, and learn.

    Args:
        spec: The run.
        row_count: The length of the rollout's buffer.
        table: The float settings, from `Hyperparameters.create_table`.
        env_params: The numbers in the env's parameters.
        state: The state before the step.

    Returns:
        The next state, which is `state` if the update is rejected, and the report.
    """
    parts, envs = state
    envs, rollout, has_overflowed = collect(spec, row_count, env_params, parts, envs)
    parts, (metrics, status), _ = learn(spec, table, parts, (rollout,))
    if has_overflowed is not None:
        status = status._replace(is_complete=~has_overflowed)
    return select(status.is_accepted, (parts, envs), state), UpdateReport(metrics, status)


def collect(
    spec: RunSpec,
    row_count: int,
    env_params: list[jax.Array],
    parts: PackedTrainState,
    envs: Packed[EnvState],
) -> CollectResult:
    """Return a rollout of compiled envs. The host plays all others; see `collectors/host.py`.

    Args:
        spec: The run.
        row_count: The length of the rollout's buffer.
        env_params: The numbers in the env's parameters.
        parts: The state, with the policy that acts.
        envs: One group of envs.
    """
    assert spec.simulator is not None
    agent, stats, carries, _ = _unpack_for_training(spec, parts)
    mesh = spec.placement.mesh
    simulator = spec.simulator.with_params(env_params)
    player = CompiledPlayer(simulator, agent.policy.network, stats.normalizer, mesh)
    carry = carries.get(POLICY)
    has_overflowed = None
    if isinstance(spec.batch, EpisodeBatchSpec):
        quotas = spec.batch.compute_quotas(stats.next_n_episodes)
        next_envs, rollout, has_overflowed = player.play_episodes(
            envs.unpack(), carry, quotas, spec.batch.group_size, row_count
        )
    else:
        next_envs, _, rollout = player.play_steps(envs.unpack(), carry, row_count)
    next_envs, rollout = sharding.replicate(mesh, (next_envs, rollout))
    # Several groups also share the critic's forward pass. A single one leaves it to `learn`, so
    # that it can collect while the critic is still being fitted.
    if spec.env_group_count > 1:
        valued = _add_values(spec, get_critic(agent), stats.normalizer, rollout)
        rollout = replace(rollout, value=valued.value, next_value=valued.next_value)
    return CollectResult(Packed.from_tree(next_envs), rollout, has_overflowed)


def learn(
    spec: RunSpec,
    table: Array,
    parts: PackedTrainState,
    rollouts: tuple[RawRollout, ...],
    defers_compensation: bool = False,
) -> LearnResult:
    """Update the statistics, and run the algorithm's `update` on the normalised rollout.

    Args:
        spec: The run.
        table: The float settings, from `Hyperparameters.create_table`.
        parts: The state before the update.
        rollouts: One for each group of envs.
        defers_compensation: If true, the caller must apply `compensate_parts`. The networks then
            do not depend on the new statistics, so another program can compute those.

    Returns:
        The result, whether or not its status accepts it.
    """
    before = _unpack_for_training(spec, parts)
    agent, stats, carries, replay = before
    raw = Rollout.from_raw(merge_envs(rollouts), spec.create_layout(rollouts[0].observation))
    config = spec.hyperparameters.get_config_at(table, stats.timesteps)

    with jax.default_matmul_precision("float32"):  # where a GPU would keep 10 bits of 23
        update = stats.update(raw, config)
        normalizer, changes = measure_changes(
            agent,
            stats.normalizer,
            update.stats.normalizer,
            raw.observation,
            raw.real,
            stats.timesteps,
        )
    next_stats, key = replace(update.stats, normalizer=normalizer).split_key()
    episode_count = spec.batch.compute_next_episode_count(raw.n_steps, raw.n_episodes)
    next_stats = replace(next_stats, next_n_episodes=episode_count)

    # Observations are normalised as the policy saw them, by the statistics from before this batch.
    networks = find_recurrent_networks(agent)
    rollout, carries = attach_history(raw, networks, carries, stats.normalizer)
    rollout = prepare_rollout(
        spec, agent.policy.network, get_critic(agent), stats.normalizer, rollout
    )
    rollout = replace(rollout, reward=update.reward, reward_scale=next_stats.reward_scale.scale)
    if replay is not None:
        key, replay_key = jax.random.split(key)
        replay, rollout = _attach_replay(spec, before, raw, rollout, replay_key)
    agent = _attach_optimizers(spec, config, agent)
    agent, algorithm_metrics = run_validated_update(
        spec.agent.algorithm, config, agent, rollout, key
    )
    agent = with_arithmetic(agent, Arithmetic())
    if not defers_compensation:
        agent = compensate_networks(TrainState.from_parts(parts).agent, agent, changes)

    parts = TrainState(agent, next_stats, carries, replay).pack()
    episode_metrics, current_episode_count = next_stats.compute_metrics(config.tracked_info)
    metrics = _get_scheduled_values(spec, config) | algorithm_metrics | episode_metrics
    metrics |= _compute_info_metrics(spec, raw)
    metrics = {name: jnp.float32(value) for name, value in metrics.items()}
    status = UpdateStatus(
        step_count=raw.n_steps.astype(jnp.int32),
        episode_count=raw.n_episodes.astype(jnp.int32),
        current_episode_count=current_episode_count.astype(jnp.int32),
        outlier_distance=jnp.float32(update.outlier_distance),
        # A stored step that is not finite also reaches the networks, which are far smaller.
        is_part_finite={name: is_all_finite(x) for name, x in parts.items() if name != REPLAY},
        is_loss_finite={x: jnp.isfinite(metrics[x]) for x in CHECKED_LOSSES if x in metrics},
        is_env_valid=None if spec.simulator is None else is_valid_rollout(raw, spec.simulator),
        is_capped=_detect_capped_episode(spec, raw, update),
    )
    return LearnResult(parts, UpdateReport(metrics, status), changes)


def compensate_parts(
    before: PackedTrainState, after: PackedTrainState, changes: InputChanges
) -> PackedTrainState:
    """Return `after` with its networks adapted to the `changes` of the statistics.

    `before` is the state before the update, and `after` may have a subset of its parts.
    """
    compensated = dict(after)
    if any(changes):
        for name in sorted(after.keys() - {STATS, CARRIES}):
            tree = compensate_networks(before[name].unpack(), after[name].unpack(), changes)
            compensated[name] = Packed.from_tree(tree)
    return compensated


def prepare_rollout(
    spec: RunSpec, policy: Policy, critic: Critic | None, normalizer: Normalizer, raw: RawRollout
) -> Rollout:
    """Return `raw` as an algorithm gets it: normalised, with log-probabilities and values.

    Args:
        spec: The run.
        policy: The policy that collected `raw`.
        critic: Gives the values, if it is not None.
        normalizer: The statistics that `policy` acted with.
        raw: With its history attached, if a network is recurrent.
    """
    rollout = _add_values(spec, critic, normalizer, raw)
    if rollout.log_prob is None:

        def compute_log_prob(steps: Steps) -> Array:
            pi = policy(normalize(normalizer, steps.observation), steps.mask)
            return pi.log_prob(steps.action)

        log_prob = rollout.batch().map(compute_log_prob).reshape(rollout.reward.shape)
        rollout = replace(rollout, log_prob=log_prob)
    terminated = rollout.terminated
    if not (critic and spec.needs.bootstrap_time_limits):
        terminated = terminated | rollout.truncated
    layout = replace(
        rollout.layout,
        has_custom_loss=bool({"algorithm", "extra_loss"} & set(spec.agent.custom_part_names)),
        window=spec.window or len(rollout.reward),
    )
    return replace(
        rollout,
        observation=normalize(normalizer, rollout.observation),
        next_observation=normalize(normalizer, rollout.next_observation),
        terminated=terminated,
        signals={name: (rollout.signals or {})[name] for name in spec.needs.signals},
        layout=layout,
    )


def _attach_replay(
    spec: RunSpec, state: TrainState, raw: RawRollout, rollout: Rollout, key: jax.Array
) -> tuple[ReplayBuffer, Rollout]:
    """Return the buffer of `state` with `raw` added, and `rollout` with a sample of that buffer.

    `rollout` is `raw` as the algorithm gets it, and the sample is prepared in the same way.
    """
    agent, stats, carries, replay = state
    assert replay is not None
    reward = rollout.reward * rollout.reward_scale  # with any outliers clipped
    stored = replace(raw, reward=reward, log_prob=rollout.log_prob, signals=rollout.signals)
    replay = replay.add(stored, carries, stats.normalizer)
    factor = min(spec.needs.replay_factor, len(replay.lengths))
    sample, carries = replay.sample(key, factor, stats.normalizer, raw.lengths is not None)
    sample, _ = attach_history(sample, find_recurrent_networks(agent), carries, stats.normalizer)
    sample = prepare_rollout(
        spec, agent.policy.network, get_critic(agent), stats.normalizer, sample
    )
    scale = rollout.reward_scale
    sample = replace(sample, reward=sample.reward / scale, reward_scale=scale)
    return replay, replace(rollout, replay=sample)


def _unpack_for_training(spec: RunSpec, parts: PackedTrainState) -> TrainState:
    """Return the state with the run's arithmetic set on its networks."""
    state = TrainState.from_parts(parts)
    return state._replace(agent=with_arithmetic(state.agent, spec.arithmetic))


def _attach_optimizers(spec: RunSpec, config: Any, agent: Agent) -> Agent:
    """Attach the optimiser and `max_grad_norm` to each learner, and `extra_loss` to the policy."""
    custom_parts = spec.agent.custom_parts
    optimizer = custom_parts.get_optimizer(config)

    def attach(learner: Learner) -> Learner:
        return Learner(learner.network, learner.optimizer_state, config.max_grad_norm, optimizer)

    agent = map_learners(attach, agent)
    policy = replace(agent.policy, extra_loss=custom_parts.extra_loss)
    return Agent(policy, NoCritic() if spec.needs.shared_torso else agent.critic, agent.extras)


def _add_values(
    spec: RunSpec, critic: Critic | None, normalizer: Normalizer, raw: RawRollout
) -> Rollout:
    """Return `raw` with the run's layout, and with the values of `critic` unless it has some."""
    rollout = Rollout.from_raw(raw, spec.create_layout(raw.observation))
    if critic is None or rollout.value is not None:
        return rollout
    return rollout.valued_by(lambda observation: critic(normalize(normalizer, observation)))


def _get_scheduled_values(spec: RunSpec, config: Any) -> Metrics:
    """Return the current value of each setting that takes a schedule and has an effect."""
    unused = spec.agent.find_unused_settings() | spec.agent.config.get_unused_settings()
    names = spec.hyperparameters.schedulable_names
    return {name: getattr(config, name) for name in names if name not in unused}


def _compute_info_metrics(spec: RunSpec, raw: RawRollout) -> Metrics:
    """Return the mean of each `info` value of a compiled env. Host envs report their own."""
    if spec.simulator is None:
        return {}
    episode_prefixes = tuple(getattr(spec.simulator.env, "episode_info", ()))
    means: dict[str, Any] = {}
    for name, values in (raw.signals or {}).items():
        if name.startswith(episode_prefixes):
            means[name] = jnp.mean(values, where=raw.done)
        else:
            means[name] = compute_masked_mean(values, raw.real)
    metrics: dict[str, Any] = InfoNames().as_metrics(means)
    return metrics


def _detect_capped_episode(spec: RunSpec, raw: RawRollout, update: StatsUpdate) -> Array | None:
    """Return whether a compiled env reached `episode_cap`, or None if the cap does not apply."""
    batch = spec.batch
    if spec.simulator is None or not isinstance(batch, EpisodeBatchSpec) or batch.time_limit:
        return None
    return ((update.step_numbers >= batch.episode_cap) & raw.truncated).any()
