"""A policy as a pure JAX function of one raw observation."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from policygrad.errors import InputError, PolicygradWarning
from policygrad.inference.forward import NumpyActor, act
from policygrad.inference.validity import replace_invalid_inputs, replace_non_finite_actions
from policygrad.networks.arrays import Array, pytree, static
from policygrad.networks.models import Policy
from policygrad.networks.recurrent import create_initial_carry
from policygrad.networks.scaling import CLIP, Normalizer, Scaling, subtract_origin
from policygrad.spaces import Spaces, get_mask_entry
from policygrad.spaces.entities import resize_axis
from policygrad.spaces.frame_stack import push_frame
from policygrad.spaces.nesting import format_path

# Rounding to float32 is allowed_values while it is below this many standard deviations of a
# feature.
MAX_ROUNDING_STDS = 0.02


@pytree
class JaxPolicy:
    """A policy as a pure function: `carry, action = policy(carry, observation)`.

    It runs under `jit` and `vmap`, and in a compiled env. Its weights are the leaves of a pytree,
    so a later policy replaces it without a recompilation.
    """

    _policy: Policy
    _normalizer: Normalizer
    _spaces: Spaces = static()
    _frame_stack: int = static()

    @classmethod
    def from_actor(cls, actor: NumpyActor, spaces: Spaces, frame_stack: int) -> JaxPolicy:
        """Return the policy of `actor`, for an env with `spaces` and `frame_stack`."""
        return cls(actor.model, actor.normalizer, spaces, frame_stack)

    def initial_carry(self) -> dict[str, Array]:
        """Return the carry for an episode's first step.

        It is empty without `memory` and `frame_stack`.
        """
        network = self._policy.network
        carry: dict[str, Array] = {}
        recurrent_carry = create_initial_carry(network, 1)
        if recurrent_carry is not None:
            carry["memory"] = jnp.asarray(recurrent_carry[0])
        if self._frame_stack > 1:
            carry["has_frames"] = jnp.bool_(False)
            for index, part in zip(
                network.selection.indices, network.selection.inputs, strict=True
            ):
                carry[f"frames_{index}"] = jnp.zeros(part.shape, part.dtype)
        return carry

    def __call__(
        self, carry: dict[str, Array], observation: Any, key: Any = None, action_mask: Any = None
    ) -> tuple[dict[str, Array], Any]:
        """Return the next carry, and the action for one raw observation.

        Args:
            carry: From `initial_carry` or the previous call.
            observation: As the env gives it.
            key: A random key to sample with, or None for the greedy action.
            action_mask: The legal actions, if the agent was trained with masks.

        Raises:
            InputError: If an input is invalid. Under `jit` or `vmap`, an invalid observation gives
                an action within the bounds instead, which `is_valid` detects.
        """
        if set(carry or ()) != set(self.initial_carry()):
            raise InputError("carry must be initial_carry(), or what the last call returned.")
        arrays, mask = self._read_inputs(observation, action_mask)
        arrays, normalizer = self._remove_offsets(arrays)
        policy, normalizer = jax.tree.map(jnp.asarray, (self._policy, normalizer))
        next_carry: dict[str, Array] = {}
        stacked_indices = policy.network.selection.indices if self._frame_stack > 1 else ()
        for index in stacked_indices:
            (pushed,) = push_frame([carry[f"frames_{index}"][None]], [arrays[index]])
            arrays[index] = jnp.where(carry["has_frames"], pushed, arrays[index][:, None])
            next_carry |= {f"frames_{index}": arrays[index][0], "has_frames": jnp.bool_(True)}
        noise = None if key is None else sample_noise(policy, key)[None]
        recurrent_carry = carry["memory"][None] if "memory" in (carry or ()) else None
        with jax.default_matmul_precision("float32"):
            recurrent_carry, action = act(
                policy, normalizer, recurrent_carry, tuple(arrays), mask, noise
            )
        action = replace_non_finite_actions(action)
        action = self._spaces.actions.decode_batch(action, jax.dtypes.canonicalize_dtype)
        if recurrent_carry is not None:
            next_carry["memory"] = recurrent_carry[0]
        return next_carry, jax.tree.map(lambda x: x[0], action)

    def is_valid(self, observation: Any) -> Array:
        """Return whether the network's inputs in `observation` are finite and in range."""
        arrays = self._split_observation(observation, self._policy.network.selection.indices)
        return jnp.asarray(replace_invalid_inputs(self._spaces.observations.inputs, arrays)[1][0])

    def needs_64_bits(self, index: int) -> bool:
        """Return whether 32 bits would lose significant digits of the input array `index`."""
        observations = self._spaces.observations
        scaling = self._normalizer[index]
        if not isinstance(scaling, Scaling) or isinstance(scaling.origin, jax.core.Tracer):
            return False
        size = np.abs(scaling.origin)
        leaf = observations.leaves[index]
        if leaf.dtype.kind in "iu":
            with np.errstate(divide="ignore"):
                max_value = np.where(scaling.inverse_std > 0, size + CLIP / scaling.inverse_std, 0)
            return leaf.dtype.itemsize == 8 and bool((max_value >= 2**31).any())
        is_imprecise = np.spacing(size) * scaling.inverse_std > MAX_ROUNDING_STDS
        return observations.dtypes[index] == np.float64 and bool(is_imprecise.any())

    def _split_observation(self, observation: Any, indices: Sequence[int]) -> list[Any]:
        """Return the arrays at `indices` as batches of one.

        NumPy's keep their precision on the host.
        """
        observations = self._spaces.observations
        arrays = observations.split(observation, indices)
        for index in indices:
            part = observations.inputs[index]
            is_jax = any(isinstance(x, jax.Array) for x in jax.tree.leaves(arrays[index]))
            x = jnp.asarray(arrays[index]) if is_jax else np.asarray(arrays[index])
            if part.is_in_set:  # a network needs one row, if only of padding
                x = resize_axis(x, 0, max(len(x), 1))
            elif x.shape != part.shape:
                raise InputError(
                    f"{observations.create_shape_error(index, x)}. For a batch, use jax.vmap."
                )
            if part.kind != "number" or x.dtype.itemsize < 4:
                x = x.astype(part.dtype)
            elif not is_jax or x.dtype.itemsize == 8:
                x = x.astype(np.float32 if x.dtype == np.float32 else np.float64)
            arrays[index] = x[None]
        return arrays

    def _read_inputs(self, observation: Any, mask: Any) -> tuple[list[Any], Any]:
        """Return the validated arrays of `observation`, and the flat action mask or None."""
        spaces = self._spaces
        selection = self._policy.network.selection
        indices = spaces.get_required_indices(selection) if mask is None else selection.indices
        arrays = self._split_observation(observation, indices)
        if any(isinstance(x, jax.core.Tracer) for x in arrays):
            arrays, _ = replace_invalid_inputs(spaces.observations.inputs, arrays)
        elif problem := spaces.observations.find_invalid_row(jax.tree.map(np.asarray, arrays)):
            raise InputError(f"{problem[1]}.")
        if mask is None and spaces.mask_source == "env":
            raise InputError("This agent was trained with action masks: pass action_mask=.")
        if mask is None and spaces.mask_source == "key":
            mask = get_mask_entry(observation)
        if spaces.actions.has_pointer:
            return arrays, spaces.create_pointer_masks([mask], arrays, jnp)
        if mask is not None:
            return arrays, spaces.actions.flatten_mask(mask, xp=jnp)[None]
        if spaces.mask_source != "observation":
            return arrays, None
        return arrays, spaces.extract_mask(jax.tree.map(jnp.asarray, arrays))

    def _remove_offsets(self, arrays: list[Any]) -> tuple[list[Any], Normalizer]:
        """Return the network's arrays in their own dtypes, and the normaliser that suits them."""
        arrays = list(arrays)
        normalizer = list(self._normalizer)
        for index in self._policy.network.selection.indices:
            x = arrays[index]
            scaling = normalizer[index]
            if isinstance(scaling, Scaling):
                self._warn_if_rounded(index, x)
                # Stacked frames share the newest one's origin, since each takes every position.
                origin = scaling.origin[-1] if self._frame_stack > 1 else scaling.origin
                if not isinstance(origin, jax.core.Tracer):
                    origin = np.asarray(origin)
                x = subtract_origin(x, origin)
                normalizer[index] = replace(scaling, origin=scaling.origin - origin)
            arrays[index] = jnp.asarray(x, self._spaces.observations.inputs[index].dtype)
        return arrays, tuple(normalizer)

    def _warn_if_rounded(self, index: int, x: Array) -> None:
        """Warn if array `index` needs 64 bits, and `x` has fewer."""
        if x.dtype.itemsize < 8 and self.needs_64_bits(index):
            name = format_path("observation", self._spaces.observations.paths[index])
            warnings.warn(
                f"{name} arrived as {x.dtype}, which loses digits that the policy reads. Pass "
                "64-bit values, and call jit or vmap inside `with jax.enable_x64():`.",
                PolicygradWarning,
                stacklevel=4,
            )


def sample_noise(policy: Policy, key: Array) -> Array:
    """Return the noise from `key` for one action of `policy`."""
    gumbel, normal = (jax.random.fold_in(key, n) for n in (2, 3))  # an env takes 0 and 1
    return policy.head.draw_noise(
        lambda size: jax.random.gumbel(gumbel, (size,), jnp.float32),
        lambda size: jax.random.normal(normal, (size,), jnp.float32),
    )
