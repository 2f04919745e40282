"""Collecting from compiled envs, as pure functions that run inside XLA."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from policygrad.collectors.batch_spec import EPISODE_STRIDE
from policygrad.envs.jax.simulator import Episodes, Simulator, Transition
from policygrad.inference.forward import compute_distribution
from policygrad.maths import sharding
from policygrad.maths.raw_rollout import RawRollout, subtract_rollout_origins
from policygrad.networks.arrays import Array, pytree
from policygrad.networks.models import Policy
from policygrad.networks.recurrent import reset_carry
from policygrad.networks.scaling import Normalizer
from policygrad.random_streams import INTERNAL_KEY_IMPL


@pytree
class EnvState:
    """A batch of envs. Each has its own random stream, so any subset can run by itself."""

    episodes: Episodes
    key_data: jax.Array


class _EpisodeLoopState(NamedTuple):
    """The loop state of `CompiledPlayer.play_episodes`."""

    row: Any
    envs: EnvState
    carry: Array | None
    buffer: RawRollout
    remaining_episodes: jax.Array
    lengths: jax.Array


@dataclass(frozen=True)
class CompiledPlayer:
    """Plays `policy` behind `normalizer` on the envs of `simulator`, sharded over `mesh`."""

    simulator: Simulator
    policy: Policy
    normalizer: Normalizer
    mesh: Mesh | None = None

    def play_steps(
        self, envs: EnvState, carry: Array | None, n_steps: int
    ) -> tuple[EnvState, Array | None, RawRollout]:
        """Return `envs` and the policy's `carry` after `n_steps` steps, and the rollout."""
        simulator = self.simulator
        envs = sharding.split(self.mesh, envs)
        # Random numbers cost far less in bulk than inside the loop, so they are drawn first.
        key_data, keys = _split_keys(envs.key_data, 2 + 2 * n_steps)
        step_keys = keys[2 : 2 + n_steps]
        reset_keys = keys[2 + n_steps :]

        def draw(sample: Any, env_keys: jax.Array, size: int) -> jax.Array:
            sample_env = partial(sample, shape=(n_steps, size), dtype=jnp.float32)
            return jax.vmap(sample_env, out_axes=1)(env_keys)

        noise = self.policy.head.draw_noise(
            partial(draw, jax.random.gumbel, keys[0]), partial(draw, jax.random.normal, keys[1])
        )

        def step(state: Any, inputs: Any) -> tuple[Any, Any]:
            (episodes, carry), (noise, keys, resets) = sharding.split(self.mesh, (state, inputs))
            carry, pi = compute_distribution(
                self.policy, self.normalizer, carry, episodes.observation, episodes.mask
            )
            action = jnp.astype(pi.sample(noise), simulator.spaces.actions.dtype)
            next_episodes, transition = simulator.step(episodes, action, keys, resets)
            row = create_row(episodes, action, transition)
            if carry is not None:
                carry = reset_carry(carry, transition.terminated | transition.truncated)
            return (next_episodes, carry), (subtract_rollout_origins(row, self.normalizer), pi)

        inputs = noise, step_keys, simulator.prepare_resets(reset_keys)
        (episodes, carry), (rollout, pis) = jax.lax.scan(step, (envs.episodes, carry), inputs)
        log_prob = jax.vmap(lambda pi, action: pi.log_prob(action))(pis, rollout.action)
        return EnvState(episodes, key_data), carry, replace(rollout, log_prob=log_prob)

    def play_episodes(
        self, envs: EnvState, carry: Array | None, quotas: Array, group_size: int, row_count: int
    ) -> tuple[EnvState, RawRollout, jax.Array]:
        """Restart the envs, and play whole episodes back to back.

        Args:
            envs: Only their random streams are used.
            carry: The policy's initial carry, or None.
            quotas: [env], the episodes that each plays.
            group_size: How many neighbouring envs have the same start.
            row_count: The length of the buffer.

        Returns:
            The envs afterwards, the padded rollout, and whether the episodes overflowed it.
        """
        # Traced once, for its shapes and for the loop.
        play_stride = jax.jit(partial(self.play_steps, n_steps=EPISODE_STRIDE), inline=True)

        def is_playing(state: _EpisodeLoopState) -> jax.Array:
            return (state.row < row_count) & (state.remaining_episodes > 0).any()

        def extend_buffer(state: _EpisodeLoopState) -> _EpisodeLoopState:
            envs, carry, part = play_stride(state.envs, state.carry)
            write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=state.row, axis=0)
            buffer = jax.tree.map(write, state.buffer, part)
            ended_counts = jnp.cumsum(part.done, 0, dtype=jnp.int32)
            is_in_quota = ended_counts - part.done < state.remaining_episodes
            return _EpisodeLoopState(
                row=state.row + EPISODE_STRIDE,
                envs=envs,
                carry=carry,
                buffer=buffer,
                remaining_episodes=state.remaining_episodes - ended_counts[-1],
                lengths=state.lengths + is_in_quota.sum(0, dtype=jnp.int32),
            )

        envs = start_envs(self.simulator, envs.key_data, group_size)
        _, _, template = jax.eval_shape(play_stride, envs, carry)
        initial = _EpisodeLoopState(
            row=0,
            envs=envs,
            carry=carry,
            buffer=jax.tree.map(lambda x: jnp.zeros((row_count, *x.shape[1:]), x.dtype), template),
            remaining_episodes=jnp.asarray(quotas, jnp.int32),
            lengths=jnp.zeros(len(quotas), jnp.int32),
        )
        final = jax.lax.while_loop(is_playing, extend_buffer, initial)
        has_overflowed = (final.remaining_episodes > 0).any()
        return final.envs, replace(final.buffer, lengths=final.lengths), has_overflowed


def start_envs(simulator: Simulator, key_data: Array, group_size: int = 1) -> EnvState:
    """Return new episodes of `simulator`, one for each random stream in `key_data`.

    Each `group_size` neighbouring envs have the same start.
    """
    key_data, (keys,) = _split_keys(key_data, 1)
    if group_size > 1:
        keys = keys[np.arange(len(keys)) // group_size * group_size]
    return EnvState(simulator.reset(keys), key_data)


def create_row(episodes: Episodes, action: Array, transition: Transition) -> RawRollout:
    """Return one step, without a time axis: `action` in `episodes`, and its `transition`."""
    return RawRollout(
        observation=episodes.observation,
        mask=episodes.mask,
        action=action,
        reward=transition.reward,
        terminated=transition.terminated,
        truncated=transition.truncated,
        next_observation=transition.final_observation,
        outcome=transition.outcome,
        signals=transition.info,
    )


def _split_keys(key_data: Array, count: int) -> tuple[jax.Array, jax.Array]:
    """Return each env's next key as data, and [count, env] keys to use now."""
    streams = jax.random.wrap_key_data(jnp.asarray(key_data), impl=INTERNAL_KEY_IMPL)
    keys = jax.vmap(lambda key: jax.random.split(key, 1 + count), out_axes=1)(streams)
    return jax.random.key_data(keys[0]), keys[1:]
