"""A bounded window of recent rollouts, for an algorithm that asks for `replay_steps`.

Steps are stored before normalisation, since the statistics move. A column, which is one env's part
of one rollout, is the unit of sampling: its steps are consecutive, so returns and recurrent states
can be computed along it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from policygrad.maths.carries import Carries
from policygrad.maths.raw_rollout import RawRollout
from policygrad.networks.arrays import Array, Observation, pytree
from policygrad.networks.initializers import create_template
from policygrad.networks.scaling import Normalizer, Scaling
from policygrad.spaces import Spaces
from policygrad.spaces.entities import count_rows, resize_axis
from policygrad.spaces.inputs import Input

# The axis of a set's rows, after those of the slot, the time and the env.
ROW_AXIS = 3

# The fields of a rollout that are stored. The keys of `ReplayBuffer.steps` are stored names too.
STEP_FIELDS = (
    "observation",
    "next_observation",
    "mask",
    "action",
    "log_prob",
    "reward",
    "terminated",
    "truncated",
    "signals",
)


@pytree
class ReplayBuffer:
    """A ring of rollouts. Each array starts with an axis of slots, one for each rollout.

    Attributes:
        steps: The fields in `STEP_FIELDS`, as [slot, time, env, ...].
        lengths: [slot, env], each column's number of real steps.
        carries: [slot, env, size], the recurrent networks' carries before each column.
        origins: [slot, ...], from which each array of the observations is measured, or None.
        count: The number of rollouts that have been added.
    """

    steps: dict[str, Any]
    lengths: Array
    carries: Carries
    origins: tuple[Array | None, ...]
    count: Array

    @classmethod
    def create_empty(
        cls,
        shape: tuple[int, int, int],
        spaces: Spaces,
        inputs: tuple[Input, ...],
        normalizer: Normalizer,
        carries: Carries,
        signal_names: tuple[str, ...],
    ) -> ReplayBuffer:
        """Return a buffer without rollouts, whose arrays take no memory until they are packed.

        Args:
            shape: The number of slots, and a rollout's rows and columns.
            spaces: The env's spaces.
            inputs: The arrays of an observation.
            normalizer: Their statistics.
            carries: The recurrent networks' carries.
            signal_names: The keys of `info` that the algorithm reads.
        """

        def create_field(element_shape: tuple[int, ...] = (), dtype: Any = np.float32) -> Array:
            return create_template((*shape, *element_shape), dtype)

        def add_slot_axis(x: Array) -> Array:
            return create_template((shape[0], *x.shape), x.dtype)

        actions = spaces.actions
        # `with_row_counts` makes room for the entities of a set.
        observation = tuple(
            create_field((0,) * part.is_in_set + part.shape, _get_stored_dtype(part))
            for part in inputs
        )
        mask_size = actions.n_fixed_logits
        steps = {
            "observation": observation,
            "next_observation": observation,
            "mask": create_field((mask_size,), bool) if spaces.has_mask_array else None,
            "action": create_field((actions.width,), actions.dtype),
            "log_prob": create_field(),
            "reward": create_field(),
            "terminated": create_field(dtype=bool),
            "truncated": create_field(dtype=bool),
            "signals": {name: create_field() for name in signal_names},
        }
        return cls(
            steps=steps,
            lengths=create_template((shape[0], shape[2]), np.int32),
            carries=jax.tree.map(add_slot_axis, carries),
            origins=jax.tree.map(add_slot_axis, _get_origins(normalizer)),
            count=np.zeros((), np.int32),
        )

    def with_row_counts(self, spaces: Spaces, row_counts: Sequence[int]) -> ReplayBuffer:
        """Return this buffer with `row_counts` rows for each entity set of `spaces`."""
        steps = dict(self.steps)
        for each, count in zip(spaces.observations.sets, row_counts, strict=True):
            for name in "observation", "next_observation":
                steps[name] = tuple(
                    resize_axis(x, ROW_AXIS, count) if index in each.indices else x
                    for index, x in enumerate(steps[name])
                )
            if each == spaces.observations.pointer_set:
                mask_size = spaces.actions.n_fixed_logits + count
                steps["mask"] = resize_axis(steps["mask"], ROW_AXIS, mask_size)
        return replace(self, steps=steps)

    def fit_to_sets(self, spaces: Spaces, observation: Observation) -> ReplayBuffer:
        """Return this NumPy buffer, with the rows that its own steps and `observation` need.

        It shrinks again once a large set of `spaces` has left the ring. If nothing changes, the
        result is this very object.
        """
        old_counts = []
        new_counts = []
        for each in spaces.observations.sets:
            index = each.presence_index
            stored = self.steps["observation"][index], self.steps["next_observation"][index]
            old_counts.append(stored[0].shape[-1])
            count = observation[index].shape[-1]
            if old_counts[-1] > count and (used_count := max(map(count_rows, stored))) > count:
                count = min(each.compute_capacity(used_count), old_counts[-1])
            new_counts.append(count)
        return self if new_counts == old_counts else self.with_row_counts(spaces, new_counts)

    def add(self, rollout: RawRollout, carries: Carries, normalizer: Normalizer) -> ReplayBuffer:
        """Return this buffer with `rollout` in place of its oldest one.

        Args:
            rollout: Its observations and rewards are not normalised, and `log_prob` is set.
            carries: The recurrent networks' carries before `rollout`.
            normalizer: The statistics whose origins were subtracted from `rollout`.
        """
        slot = self.count % len(self.lengths)

        def write(stored: Array, new: Array) -> jax.Array:
            if new.shape != stored.shape[1:]:  # the rows of an entity set
                new = resize_axis(new, ROW_AXIS - 1, stored.shape[ROW_AXIS])
            return jax.lax.dynamic_update_index_in_dim(stored, new.astype(stored.dtype), slot, 0)

        steps = {name: getattr(rollout, name) for name in STEP_FIELDS}
        return ReplayBuffer(
            steps=jax.tree.map(write, self.steps, steps),
            lengths=write(self.lengths, rollout.real.sum(0)),
            carries=jax.tree.map(write, self.carries, carries),
            origins=jax.tree.map(write, self.origins, _get_origins(normalizer)),
            count=self.count + 1,
        )

    def sample(
        self, key: Array, factor: int, normalizer: Normalizer, is_padded: bool
    ) -> tuple[RawRollout, Carries]:
        """Return the newest rollout beside random stored columns, and the carries before them all.

        Args:
            key: The random key of the columns, which are drawn uniformly and with replacement.
            factor: The result has this many times the columns of one rollout.
            normalizer: The statistics from whose origins the result is measured.
            is_padded: Whether columns can have fewer real steps than rows.
        """
        slot_count, env_count = self.lengths.shape
        stored_count = jnp.minimum(self.count, slot_count) * env_count
        drawn = jax.random.randint(key, ((factor - 1) * env_count,), 0, stored_count)
        newest = (self.count - 1) % slot_count * env_count + jnp.arange(env_count)
        slots, envs = jnp.divmod(jnp.concat([newest, drawn]), env_count)

        def gather_columns(x: Array) -> jax.Array:
            return jnp.asarray(x)[slots, :, envs].swapaxes(0, 1)

        def move_origins(observation: tuple[Array, ...]) -> tuple[Array, ...]:
            arrays = zip(observation, self.origins, _get_origins(normalizer), strict=True)
            return tuple(
                x if old is None else x + _add_entity_axis(old[slots] - new, x)
                for x, old, new in arrays
            )

        steps: Mapping[str, Any] = jax.tree.map(gather_columns, self.steps)
        rollout = RawRollout(**steps, lengths=self.lengths[slots, envs] if is_padded else None)
        rollout = replace(
            rollout,
            observation=move_origins(rollout.observation),
            next_observation=move_origins(rollout.next_observation),
        )
        return rollout, jax.tree.map(lambda x: x[slots, envs], self.carries)


def _add_entity_axis(offsets: Array, observation: Array) -> Array:
    """Return each column's `offsets`, with an axis for any entities of the array `observation`."""
    return offsets[:, None] if observation.ndim > offsets.ndim + 1 else offsets


def _get_origins(normalizer: Normalizer) -> tuple[Any, ...]:
    """Return the origin of each array of an observation, or None where it has none."""
    return tuple(part.origin if isinstance(part, Scaling) else None for part in normalizer)


def _get_stored_dtype(part: Input) -> Any:
    """Return the dtype of `part` in a rollout, where numbers are relative to a float32 origin."""
    return np.float32 if part.kind == "number" else jax.dtypes.canonicalize_dtype(part.dtype)
