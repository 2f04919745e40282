"""Checking a compiled env's rollout against its spaces. Host envs are checked at each step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from policygrad.envs.jax.simulator import Simulator
from policygrad.maths.raw_rollout import RawRollout
from policygrad.networks.arrays import Array, Observation


class InvalidStep(NamedTuple):
    """Where an env left its spaces, and how."""

    row: int
    env_index: int
    problem: str


def is_valid_rollout(rollout: RawRollout, simulator: Simulator) -> jax.Array:
    """Return whether all real steps of `rollout` are finite and in the spaces of `simulator`."""
    spaces = simulator.spaces
    inputs = spaces.observations.get_stacked_inputs(simulator.frame_stack)
    flags: list[Array] = []
    for observation in rollout.observation, rollout.next_observation:
        for part, x in zip(inputs, observation, strict=True):
            if part.is_in_set and part.dtype == "int32":
                flags.append(part.is_valid_in_set(x, observation))
            elif part.dtype not in ("uint8", "bool"):
                flags.append(part.is_in_range(x) if part.kind == "category" else jnp.isfinite(x))
    flags += map(jnp.isfinite, _get_numbers(rollout, simulator).values())
    if rollout.mask is not None:
        start = 0
        for choices, options in spaces.actions.groups:
            mask = rollout.mask[..., start : start + choices * options]
            flags.append(mask.reshape(*rollout.reward.shape, choices, options).any(-1))
            start += choices * options
        if spaces.actions.has_pointer:
            flags.append(rollout.mask[..., start:].any(-1))
    is_padding = ~rollout.real[..., None]
    return jnp.array(
        [(x.reshape(*rollout.reward.shape, -1) | is_padding).all() for x in flags]
    ).all()


def find_invalid_step(rollout: RawRollout, simulator: Simulator) -> InvalidStep | None:
    """Return the first step of a NumPy `rollout` that is invalid for `simulator`, if any."""
    spaces = simulator.spaces
    newest_frame = -1 if simulator.frame_stack > 1 else ...

    def check_observation(observation: Observation, row: int) -> tuple[int, str] | None:
        arrays = [np.asarray(x)[row, envs][:, newest_frame] for x in observation]
        return spaces.observations.find_invalid_row(arrays)

    for row, real in enumerate(np.asarray(rollout.real)):
        envs = np.flatnonzero(real)
        before_step = check_observation(rollout.observation, row)
        if rollout.mask is not None:
            masks = np.asarray(rollout.mask)[row, envs]
            before_step = before_step or spaces.actions.find_invalid_row(masks)
        if before_step:
            return InvalidStep(row, int(envs[before_step[0]]), before_step[1])
        after_step = check_observation(rollout.next_observation, row)
        if after_step:
            return InvalidStep(row + 1, int(envs[after_step[0]]), after_step[1])
        for name, values in _get_numbers(rollout, simulator).items():
            for env_index in envs[~np.isfinite(np.asarray(values)[row, envs])].tolist():
                return InvalidStep(row + 1, env_index, f"{name} is {values[row, env_index]}")
    return None


def _get_numbers(rollout: RawRollout, simulator: Simulator) -> dict[str, Array]:
    """Return the reward and the signals, by the names that an error gives them."""
    signals = rollout.signals or {}
    numbers = {f"info[{name!r}]": signals[name] for name in simulator.spaces.signals}
    return {"reward": rollout.reward, **numbers}
