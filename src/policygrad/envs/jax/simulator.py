"""A compiled env as a batch with autoreset, a time limit and frame stacking."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from policygrad.envs.jax import params
from policygrad.envs.vector.errors import EnvCopyError, create_env_error
from policygrad.envs.vector.game_monitor import SUCCESS_KEYS
from policygrad.envs.vector.info import NUMBERS, flatten_info
from policygrad.errors import InputError
from policygrad.maths.arrays import select
from policygrad.maths.episode_tracker import FAILED, OUTCOME_WIDTH, SUCCEEDED, SUCCESS_CODE
from policygrad.networks.arrays import Observation, pytree
from policygrad.random_streams import USER_KEY_IMPL
from policygrad.spaces import Spaces, get_mask_entry
from policygrad.spaces.entities import resize_axis
from policygrad.spaces.frame_stack import push_frame, start_stack

# A reset is cheap if it stays within these sizes and uses none of `EXPENSIVE_PRIMITIVES`.
MAX_CHEAP_RESET_BYTES = 1024
MAX_CHEAP_RESET_OPERATIONS = 300
EXPENSIVE_PRIMITIVES = ("while", "scan", "sort", "dot_general")
# Expensive resets are computed in groups, with one slot for this many envs of the batch.
ENVS_PER_RESET_SLOT = 64
MAX_EXACT_INTEGER = 2**24  # in float32
RESET_FIELDS = ("state", "observation")
STEP_FIELDS = ("state", "observation", "reward", "terminated", "truncated")


@pytree
class Episodes:
    """The current episode of each env in a batch.

    Attributes:
        state: The env's state pytree.
        observation: The current observation, with stacked frames.
        mask: The flat action mask, if the env has masks.
        elapsed: The number of steps since the last reset.
    """

    state: Any
    observation: Observation
    mask: jax.Array | None
    elapsed: jax.Array


class Transition(NamedTuple):
    """The result of one step of each env in a batch."""

    final_observation: Observation  # before any reset
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: dict[str, jax.Array]

    @property
    def outcome(self) -> jax.Array | None:
        """The outcome rows for `EpisodeTracker`, or None if `info` has no success key."""
        flags = [self.info[key] != 0 for key in SUCCESS_KEYS if key in self.info]
        if not flags:
            return None
        success_code = jnp.where(jnp.any(jnp.stack(flags), 0), SUCCEEDED, FAILED)
        outcome = jnp.zeros((*success_code.shape, OUTCOME_WIDTH), jnp.float32)
        return outcome.at[..., SUCCESS_CODE].set(success_code)


@dataclass(frozen=True)
class Simulator:
    """Pure functions that reset and step a batch of copies of a `CompiledEnv`.

    Attributes:
        name: The env's name in error messages.
        env: The compiled env. It is excluded from comparisons, since it may not be hashable.
        spaces: Its observation and action spaces.
        time_limit: The episode length at which a step is truncated, if any.
        frame_stack: The number of stacked observations.
        key_impl: The PRNG implementation of the keys that the env receives.
        keeps_integers: Whether integers too large for float32 stay integers, so that the normalizer
            can subtract its offset exactly.
    """

    name: str
    env: Any = field(compare=False)
    spaces: Spaces
    time_limit: int | None
    frame_stack: int = 1
    key_impl: str = USER_KEY_IMPL
    keeps_integers: bool = True

    def with_params(self, values: list[jax.Array]) -> Simulator:
        """Return a simulator whose env has `values` as its traced `env_params`."""
        return replace(self, env=params.with_traced_values(self.env, values))

    def reset(self, keys: jax.Array) -> Episodes:
        """Return a new episode for each of `keys`."""

        def reset(key: jax.Array) -> tuple[Any, ...]:
            state, observation = _validate_result(self.env.reset(key), "reset", RESET_FIELDS)
            return state, *self._encode_with_mask(state, observation)

        state, observation, mask = jax.vmap(reset)(self._convert_keys(keys))
        if self.frame_stack > 1:
            observation = start_stack(observation, self.frame_stack)
        return Episodes(state, observation, mask, elapsed=jnp.zeros(len(keys), jnp.int32))

    def prepare_resets(self, keys: jax.Array) -> Episodes | jax.Array:
        """Return the `start` argument of `step` for each row of the [time, env] `keys`.

        Cheap resets are precomputed, which costs far less than computing them inside a loop, even
        if few are used. For expensive resets the result is `keys`, and `step` computes only those
        it needs.
        """
        program = jax.make_jaxpr(self.reset)(keys[0, :1])
        operations = list(_iterate_primitives(program.jaxpr))
        is_cheap = (
            len(operations) <= MAX_CHEAP_RESET_OPERATIONS
            and _count_bytes(program.out_avals) <= MAX_CHEAP_RESET_BYTES
        )
        is_cheap &= not set(operations) & set(EXPENSIVE_PRIMITIVES)
        return jax.vmap(self.reset)(keys) if is_cheap else keys

    def step(
        self, episodes: Episodes, action: jax.Array, keys: jax.Array, start: Episodes | jax.Array
    ) -> tuple[Episodes, Transition]:
        """Step every env, and reset those whose episode ends.

        Args:
            episodes: The current episodes.
            action: The policy's action vectors, [env, width].
            keys: One random key for each env's step.
            start: One row of the result of `prepare_resets`.

        Returns:
            The episodes after any resets, and the transition before them.
        """
        stepped, transition = self.step_without_reset(episodes, action, keys)
        done = transition.terminated | transition.truncated
        if isinstance(start, Episodes):
            return select(done, start, stepped), transition
        return self._reset_finished_envs(stepped, done, start), transition

    def step_without_reset(
        self, episodes: Episodes, action: jax.Array, keys: jax.Array
    ) -> tuple[Episodes, Transition]:
        """Return `step` of `episodes`, `action` and `keys`, but without resetting finished envs."""

        def step(key: jax.Array, state: Any, action: Any) -> tuple[Any, ...]:
            result = self.env.step(key, state, action)
            info: Mapping[Any, Any] = {}
            if isinstance(result, tuple) and len(result) == 6 and isinstance(result[5], Mapping):
                info = result[5]
                result = result[:5]
            result = _validate_result(result, "step", STEP_FIELDS)
            state, observation, reward, terminated, truncated = result
            return (
                state,
                *self._encode_with_mask(state, observation),
                _to_scalar("reward", reward, jnp.float32),
                _to_scalar("terminated", terminated, bool),
                _to_scalar("truncated", truncated, bool),
                self._convert_info(info),
            )

        env_action = self.spaces.actions.decode_batch(action, jax.dtypes.canonicalize_dtype)
        state, observation, mask, reward, terminated, truncated, info = jax.vmap(step)(
            self._convert_keys(keys), episodes.state, env_action
        )
        pairs = zip(observation, episodes.observation, strict=True)
        observation = tuple(part.astype(previous.dtype) for part, previous in pairs)
        if self.frame_stack > 1:
            observation = push_frame(episodes.observation, observation)
        elapsed = episodes.elapsed + 1
        if self.time_limit is not None:
            truncated |= elapsed >= self.time_limit
        transition = Transition(observation, reward, terminated, truncated, info)
        return Episodes(state, observation, mask, elapsed), transition

    def verify(self) -> int:
        """Trace a reset and a step, so that errors appear before training.

        Returns:
            The size of one env's `Episodes`, in bytes.

        Raises:
            EnvError: If tracing fails, or `step` changes the shapes or dtypes of the state.
        """
        keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), 1))
        action = jax.ShapeDtypeStruct((1, self.spaces.actions.width), self.spaces.actions.dtype)
        method = "reset"
        try:
            after_reset = jax.eval_shape(self.reset, keys)
            method = "step"
            after_step = jax.eval_shape(self.step_without_reset, after_reset, action, keys)[0]
            reset_types = _describe_state(after_reset.state)
            step_types = _describe_state(after_step.state)
            for path in reset_types | step_types:
                reset_type = reset_types.get(path, "missing")
                step_type = step_types.get(path, "missing")
                if step_type != reset_type:
                    raise InputError(
                        f"state{path} is {step_type} here but {reset_type} after reset. "
                        "Give it the same shapes and dtypes"
                    )
        except Exception as error:
            problem = EnvCopyError.from_exception(None, error).problem
            raise create_env_error(self.name, None, f"in {method}()", problem) from error
        return _count_bytes(after_reset)

    def _reset_finished_envs(
        self, episodes: Episodes, done: jax.Array, keys: jax.Array
    ) -> Episodes:
        """Reset the envs that are `done`, in groups of a fixed size, each from its own key."""
        env_count = len(done)
        group_size = math.ceil(env_count / ENVS_PER_RESET_SLOT)
        padded_count = math.ceil(env_count / group_size) * group_size
        # The padding indices are out of bounds, so their updates are dropped.
        done_indices = jnp.flatnonzero(done, size=padded_count, fill_value=env_count)

        def reset_group(group_index: jax.Array, episodes: Episodes) -> Episodes:
            env_indices = done_indices.reshape(-1, group_size)[group_index]
            started = self.reset(keys[jnp.minimum(env_indices, env_count - 1)])
            return jax.tree.map(
                lambda old, new: old.at[env_indices].set(new, mode="drop"), episodes, started
            )

        group_count = -(-done.sum() // group_size)
        return jax.lax.fori_loop(0, group_count, reset_group, episodes)

    def _convert_info(self, info: Mapping[Any, Any]) -> dict[str, jax.Array]:
        """Return the scalar entries of `info` as float32, with nested keys joined by dots."""
        if "action_mask" in info and not self.spaces.masked:
            raise InputError("info holds an action_mask. Give it by a method, action_mask(state)")
        info = dict(flatten_info(info))
        for name in self.spaces.signals:
            if name not in info:
                raise InputError(f"the run needs info[{name!r}], a sixth value from step")
        scalars = {}
        for key, value in info.items():
            is_scalar = isinstance(value, (*NUMBERS, jax.Array)) and jnp.size(value) == 1
            if is_scalar or key in self.spaces.signals:
                scalars[str(key)] = _to_scalar(f"info[{key!r}]", value, jnp.float32)
        return scalars

    def _convert_keys(self, keys: jax.Array) -> jax.Array:
        """Return keys with the same data as `keys`, and the implementation `key_impl`."""
        return jax.random.wrap_key_data(jax.random.key_data(keys), impl=self.key_impl)

    def _encode_observation(self, observation: Any) -> Observation:
        """Validate one env's observation, and return one array for each leaf of its space."""
        observations = self.spaces.observations
        parts = observations.split(observation)
        for each in observations.sets:
            row_count = len(parts[each.presence_index])
            each.check_row_count(row_count)
            for index in each.indices:  # a network needs one row, if only of padding
                parts[index] = resize_axis(parts[index], 0, max(row_count, 1))
        arrays = []
        for index, part in enumerate(parts):
            part = jnp.asarray(part)
            dtype = observations.inputs[index].dtype
            if dtype != "float32" and jnp.issubdtype(part.dtype, jnp.floating):
                raise InputError(f"observation has {part.dtype} where its space has whole numbers")
            is_int32_number = dtype == "float32" and part.dtype in (jnp.int32, jnp.uint32)
            stays_integer = (
                self.keeps_integers and is_int32_number and self._has_large_integers(index)
            )
            arrays.append(part if stays_integer else part.astype(dtype))
            input_spec = observations.inputs[index]
            if arrays[-1].shape[input_spec.is_in_set :] != input_spec.shape:
                raise observations.create_shape_error(index, arrays[-1])
        return tuple(arrays)

    def _has_large_integers(self, index: int) -> bool:
        """Return whether the observation leaf at `index` has integers that float32 would round."""
        observations = self.spaces.observations
        leaf = observations.leaves[index]
        if observations.inputs[index].kind != "number" or leaf.dtype.kind not in "iu":
            return False
        return max(-int(leaf.low.min()), int(leaf.high.max())) > MAX_EXACT_INTEGER

    def _encode_with_mask(
        self, state: Any, observation: Any
    ) -> tuple[Observation, jax.Array | None]:
        """Return one env's observation arrays, and its flat action mask or None."""
        arrays = self._encode_observation(observation)
        spaces = self.spaces
        if spaces.mask_source == "observation":
            return arrays, spaces.extract_mask([array[None] for array in arrays])[0]
        mask = self.env.action_mask(state) if spaces.mask_source == "env" else None
        if spaces.mask_source == "key":
            mask = get_mask_entry(observation)
        if spaces.actions.has_pointer:
            return arrays, spaces.create_pointer_masks([mask], [x[None] for x in arrays], jnp)[0]
        return arrays, spaces.actions.flatten_mask(mask, xp=jnp) if spaces.masked else None


def _validate_result(result: Any, method: str, fields: tuple[str, ...]) -> tuple[Any, ...]:
    """Return `result`, or raise `InputError` unless it is a tuple with a value for each field."""
    if not isinstance(result, tuple) or len(result) != len(fields):
        raise InputError(f"{method} should return ({', '.join(fields)})")
    return result


def _to_scalar(name: str, value: Any, dtype: Any) -> jax.Array:
    """Return `value` as a scalar of `dtype`, or raise `InputError` unless it has one element."""
    if jnp.size(value) != 1:
        raise InputError(f"{name} has shape {jnp.shape(value)}, but should be one value")
    return jnp.asarray(value).astype(dtype).reshape(())


def _count_bytes(tree: Any) -> int:
    """Return the total size of the arrays in `tree`, in bytes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _describe_state(state: Any) -> dict[str, str]:
    """Return the dtype and unbatched shape of each leaf of `state` as text, by path."""
    leaves = jax.tree.leaves_with_path(state)
    return {
        jax.tree_util.keystr(path): f"{leaf.dtype}{list(leaf.shape[1:])}" for path, leaf in leaves
    }


def _iterate_primitives(jaxpr: Any) -> Iterator[str]:
    """Yield the primitive name of each equation of `jaxpr` and of its nested jaxprs."""
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in core.jaxprs_in_params(equation.params):
            yield from _iterate_primitives(inner)
