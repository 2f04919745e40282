"""Running recurrent networks through a rollout, to attach their carries to its observations."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from policygrad.maths.history import History, RecurrentObservation
from policygrad.maths.raw_rollout import RawRollout
from policygrad.maths.recurrence import get_row
from policygrad.networks.arrays import Array
from policygrad.networks.recurrent import RecurrentNetwork, reset_carry
from policygrad.networks.scaling import Normalizer, normalize

# [env, size] for each recurrent network, by its `carry_name`.
type Carries = dict[str, Array]


def attach_history[T: RawRollout](
    rollout: T, networks: dict[str, RecurrentNetwork], carries: Carries, normalizer: Normalizer
) -> tuple[T, Carries]:
    """Return `rollout` with recurrent observations, and the carries that follow it.

    Args:
        rollout: Its observations are not yet normalised.
        networks: The recurrent networks, by `carry_name`.
        carries: Their carries before the first row.
        normalizer: The statistics that the policy acted with.
    """
    if not networks:
        return rollout, {}
    done = rollout.done
    last = rollout.last_rows, jnp.arange(rollout.reward.shape[1])
    is_start = jnp.pad(done[:-1], ((1, 0), (0, 0)))
    before: Carries = {}
    after: Carries = {}
    next_carries: Carries = {}
    for name, network in networks.items():
        initial = carries[name]
        after[name] = _compute_carries(rollout, network, initial, normalizer)
        before[name] = reset_carry(jnp.concat([initial[None], after[name][:-1]]), is_start)
        final = reset_carry(after[name][last], done[last])
        next_carries[name] = jnp.where(rollout.real[0, :, None], final, initial)
    history = History(before, is_start)
    next_history = History(after, jnp.zeros_like(done), is_consecutive=False)
    rollout = replace(
        rollout,
        observation=RecurrentObservation.from_arrays(rollout.observation, history),
        next_observation=RecurrentObservation.from_arrays(rollout.next_observation, next_history),
    )
    return rollout, next_carries


def _compute_carries(
    rollout: RawRollout, network: RecurrentNetwork, initial: Array, normalizer: Normalizer
) -> jax.Array:
    """Return [time, env, size], the carry of `network` after each row."""
    done = rollout.done

    def step_row(time: jax.Array, state: tuple[jax.Array, Array]) -> tuple[jax.Array, Array]:
        carries, carry = state
        observation = normalize(normalizer, tuple(get_row(x, time) for x in rollout.observation))
        carry, _ = network.step(carry, network.encode(observation))
        carries = jax.lax.dynamic_update_index_in_dim(carries, carry, time, 0)
        return carries, reset_carry(carry, get_row(done, time))

    row_count = len(done) if rollout.lengths is None else rollout.lengths.max()
    carries = jnp.zeros((len(done), *initial.shape), jnp.float32)
    return jax.lax.fori_loop(0, row_count, step_row, (carries, initial))[0]
