"""A user's Equinox module as a network: its float arrays are weights, and the rest constants."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any, NoReturn, override

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from policygrad.errors import InputError
from policygrad.maths.arrays import as_stored, from_stored
from policygrad.networks.arrays import Array, Observation, pytree, static
from policygrad.networks.layers import Arithmetic
from policygrad.networks.recurrent import RecurrentNetwork
from policygrad.spaces import Spaces
from policygrad.spaces.inputs import Input, InputSelection

EXAMPLE_COUNT = 4


@pytree
class CustomNetwork:
    """A user's `module` with its current `weights`, applied to a batch."""

    weights: Any
    module: CustomModule = static()
    arithmetic: Arithmetic = static(default=Arithmetic(), kw_only=True)

    @property
    def selection(self) -> InputSelection:
        """The arrays of an observation that the network reads."""
        return self.module.selection

    def encode(self, observation: Observation) -> Observation:
        """Return the selected arrays of `observation`."""
        return self.selection.take(observation)

    def step(self, carry: Array | None, encoded: Observation) -> tuple[Array, Array]:
        """Return the carry that follows `carry`, and the outputs for the batch `encoded`."""
        precision = jax.config.values["jax_default_matmul_precision"]
        if self.arithmetic.dtype == "bfloat16":
            precision = "BF16_BF16_F32"
        with jax.default_matmul_precision(precision):
            return jax.vmap(functools.partial(self.module.apply, self.weights))(carry, encoded)

    def __call__(self, observation: Observation) -> Array:
        return self.step(None, self.encode(observation))[1]


@pytree
class CustomRecurrentNetwork(CustomNetwork, RecurrentNetwork):
    """A user's module that has an `initial_carry` method."""

    carry_name: str = static()
    __call__ = RecurrentNetwork.__call__

    @property
    @override
    def carry_size(self) -> int:
        return self.module.carry_size


def as_module(role: str, module: Any, key: Array) -> Any:
    """Return `module`, or its result for `key` if it is a function.

    Raises:
        InputError: If that is not an Equinox module. `role` names the argument.
    """
    import equinox as eqx  # only users' modules need it, and it is slow to import

    if callable(module) and not isinstance(module, eqx.Module):
        module = module(key)
    if not isinstance(module, eqx.Module):
        raise InputError(
            f"{role} must be an Equinox module, or a function from a key to one; got "
            f"{type(module).__name__}."
        )
    return module


def is_recurrent(module: Any) -> bool:
    """Return whether the user's `module` takes and returns a carry."""
    return hasattr(module, "initial_carry")


class CustomModule:
    """The code and constants of a user's module, which takes one observation in its space's
    nesting.

    Args:
        role: "policy", "critic" or "network", for error messages.
        module: An Equinox module, or a function from a random key to one.
        key: The argument of that function.
        spaces: The env's spaces.
        selection: The arrays of an observation that the module gets.
    """

    def __init__(
        self, role: str, module: Any, key: Array, spaces: Spaces, selection: InputSelection
    ) -> None:
        import equinox as eqx

        module = as_module(role, module, key)
        self.role = role
        self.selection = selection
        self._spaces = spaces
        self._combine = eqx.combine
        self.carry_size = 0
        if is_recurrent(module):
            self.carry_size = jax.eval_shape(lambda: ravel_pytree(module.initial_carry())[0]).size
            if not self.carry_size:
                raise InputError(f"Your {role}'s initial_carry() must return at least one array.")
        self.initial_weights, rest = eqx.partition(
            module, lambda x: eqx.is_array(x) and _is_float(x)
        )
        self._constants, self._static_fields = eqx.partition(rest, eqx.is_array)
        if not jax.tree.leaves(self.initial_weights):
            raise InputError(f"Your {role} has no float arrays, so it has nothing to learn.")

    @property
    def constants(self) -> list[np.ndarray]:
        """The arrays that are not trained, such as masks and indices."""
        return [np.asarray(as_stored(x)) for x in jax.tree.leaves(self._constants)]

    def set_constants(self, arrays: Sequence[np.ndarray]) -> None:
        """Replace `constants` by the `arrays` of a checkpoint.

        Raises:
            InputError: If their shapes differ.
        """
        templates, treedef = jax.tree.flatten(self._constants)
        if [x.shape for x in arrays] != [x.shape for x in self.constants]:
            raise InputError(
                f"Your {self.role} has other boolean or integer arrays than the checkpoint's. Pass "
                "the same module as in training."
            )
        leaves = map(from_stored, map(jnp.asarray, arrays), templates, strict=True)
        self._constants = jax.tree.unflatten(treedef, leaves)

    def create_network(self, output_sizes: list[int], carry_name: str) -> tuple[CustomNetwork, int]:
        """Return the network with its initial weights, and its number of outputs.

        Args:
            output_sizes: The valid numbers of outputs.
            carry_name: The name of its carries, if it is recurrent.

        Raises:
            InputError: If the module fails on an observation, or has another number of outputs.
        """
        weights = jax.tree.map(lambda x: np.asarray(as_stored(x)), self.initial_weights)
        example = tuple(x[0] for x in self._examples)
        try:
            size = math.prod(jax.eval_shape(self._apply_from_start, weights, example).shape)
        except InputError:
            raise
        except Exception as error:
            self._raise_call_error(error, example)
        if size not in output_sizes:
            raise InputError(
                f"Your {self.role} gives {size} outputs; expected {min(output_sizes)}."
            )
        if self.carry_size:
            return CustomRecurrentNetwork(weights, self, carry_name), size
        return CustomNetwork(weights, self), size

    def apply(self, weights: Any, carry: Any, observation: Observation) -> tuple[Any, jax.Array]:
        """Return the carry after `carry`, and the flat outputs, for `weights` and one
        `observation`.
        """
        # Weights are learned in float32, in which small steps are not rounded away.
        weights = jax.tree.map(from_stored, weights, self.initial_weights)
        module = self._combine(weights, self._constants, self._static_fields)
        nested = self._spaces.observations.join(
            self._as_floats(observation), self.selection.indices
        )
        if self.carry_size:
            carry, outputs = self._step_module(module, carry, nested)
        else:
            carry = None
            outputs = module(nested)
        flat_outputs = jnp.concat([jnp.ravel(x) for x in jax.tree.leaves(outputs)])
        return carry, flat_outputs.astype(jnp.float32)

    def compute_signature(self, weights: Any) -> np.ndarray:
        """Return the outputs with `weights` on fixed observations, which identify the module's
        code.
        """
        return np.asarray(self._apply_to_batch(weights, self._examples))

    def has_signature(self, weights: Any, signature: np.ndarray) -> bool:
        """Return whether `signature` is that of `weights`, within another machine's rounding."""
        actual = self.compute_signature(weights)
        is_half_precision = any(x.dtype.itemsize < 4 for x in jax.tree.leaves(self.initial_weights))
        relative_tolerance = 0.05 if is_half_precision else 1e-3
        tolerance = relative_tolerance * np.abs(np.nan_to_num(actual)).max() + 1e-6
        if actual.shape != signature.shape:
            return False
        return np.allclose(actual, signature, rtol=0, atol=tolerance, equal_nan=True)

    def _step_module(self, module: Any, carry: Array, observation: Any) -> tuple[Array, Any]:
        """Call a recurrent module.

        `carry` is stored relative to its initial carry, so zero starts.
        """
        initial = module.initial_carry()
        origin, unflatten = ravel_pytree(initial)
        result = module(observation, unflatten((origin + carry).astype(origin.dtype)))
        is_pair = isinstance(result, tuple) and len(result) == 2
        outputs, next_carry = result if is_pair else (None, None)
        expected_shapes = jax.tree.map(jnp.shape, initial)
        if jax.tree.map(jnp.shape, next_carry) != expected_shapes:
            raise InputError(
                f"Your {self.role} must return (outputs, carry), with a carry of the shapes that "
                f"initial_carry() gives: {expected_shapes}."
            )
        for old, new in zip(jax.tree.leaves(initial), jax.tree.leaves(next_carry), strict=True):
            if _is_float(new) and not _is_float(old):
                raise InputError(
                    f"Your {self.role}'s initial_carry() has integers where its next carry has "
                    "floats, which would be rounded away. Start with floats, as jnp.zeros does."
                )
        return ravel_pytree(next_carry)[0].astype(jnp.float32) - origin, outputs

    def _apply_from_start(self, weights: Any, observation: Observation) -> jax.Array:
        """Return the outputs at an episode's start. A recurrent module takes two steps."""
        carry, outputs = self.apply(weights, jnp.zeros(self.carry_size, jnp.float32), observation)
        return self.apply(weights, carry, observation)[1] if self.carry_size else outputs

    def _raise_call_error(self, error: Exception, example: Observation) -> NoReturn:
        """Raise an `InputError` that explains why the module raised `error` on `example`."""
        if re.search(r"requires a key|required.* argument: '(key|state)'", str(error)):
            raise InputError(
                f"Your {self.role} needs a random key or a state, as dropout and batch "
                "normalisation do. A policy gradient must be that of the policy which acted, and "
                "these change the policy at each call: PPO's first ratio would not be 1. "
                "Remove them, or pass eqx.nn.inference_mode(module). To regularise, use "
                "eqx.nn.LayerNorm, optimizer=optax.adamw or ent_coef."
            ) from error
        if not self.carry_size and re.search("argument: '(carry|hidden|h)'", str(error)):
            raise InputError(
                f"Your {self.role} takes a carry, so give it an initial_carry() method too, "
                "and return (outputs, carry)."
            ) from error
        shapes = [x.shape for x in jax.eval_shape(self._as_floats, example)]
        shape = self._spaces.observations.join(shapes, self.selection.indices)
        raise InputError(
            f"Your {self.role} failed on one observation, of shape {shape}: "
            f"{type(error).__name__}: {error}"
        ) from error

    @functools.cached_property
    def _apply_to_batch(self) -> Any:
        """`_apply_from_start`, compiled for a batch of observations."""
        return jax.jit(jax.vmap(self._apply_from_start, (None, 0)))

    @functools.cached_property
    def _examples(self) -> Observation:
        """A fixed batch of valid observations."""
        return tuple(map(_create_examples, self.selection.inputs))

    def _as_floats(self, observation: Observation) -> list[Array]:
        """Convert one observation to floats: images to 0–1, and categories to one-hot vectors."""

        def convert(part: Input, x: Array) -> Array:
            if part.kind == "category":
                indices = part.get_one_hot_positions(x[None])[0]
                return jnp.zeros(part.n_categories, jnp.float32).at[indices].set(1)
            return part.scale_pixels(x) if part.kind == "image" else x.astype(jnp.float32)

        return list(map(convert, self.selection.inputs, observation, strict=True))


def reject_shared_weights(modules: Sequence[CustomModule]) -> None:
    """Raise an `InputError` if `modules` share a weight matrix, whose copies would diverge."""
    paths_by_id: dict[int, str] = {}
    for module in modules:
        for keys, weight in jax.tree.leaves_with_path(module.initial_weights):
            path = module.role + jax.tree_util.keystr(keys)
            if weight.ndim > 1 and paths_by_id.setdefault(id(weight), path) != path:
                raise InputError(
                    f"{paths_by_id[id(weight)]} and {path} are one array, but would be trained as "
                    "two. To share layers, set shared_torso=True and give only a policy, whose "
                    "last output is the value. To start two from the same values, give one a "
                    "copy.deepcopy."
                )


def _create_examples(part: Input) -> np.ndarray:
    """Return fixed values of `part` from a golden-ratio sequence, the same under every NumPy."""
    shape = EXAMPLE_COUNT, *part.shape
    fractions = (np.arange(1, math.prod(shape) + 1) * 0.6180339887 % 1).reshape(shape)
    if part.kind == "category":
        starts = np.reshape(part.starts, part.shape)
        counts = np.reshape(part.counts, part.shape)
        return (starts + np.floor(fractions * counts)).astype(part.dtype)
    if part.kind == "flag":
        return fractions.round().astype(part.dtype)
    low, high = part.pixel_range if part.kind == "image" else (-2, 2)
    return (low + fractions * (high - low)).astype(part.dtype)


def _is_float(x: Any) -> bool:
    """Return whether `x` has a floating-point or complex dtype."""
    return jnp.issubdtype(jnp.result_type(x), jnp.inexact)
