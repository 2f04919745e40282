"""The arrays through which a batch of envs returns the results of a step."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from policygrad.maths.episode_tracker import CONTINUES, OUTCOME_WIDTH, PARTIAL, PENDING, STATUS
from policygrad.spaces import Spaces
from policygrad.spaces.entities import count_rows

# The bytes to which each array is aligned.
ALIGNMENT = 8
# Unlike a `bytearray`, this takes memory only for the pages that are written.
_allocate_lazily = partial(np.zeros, dtype=np.uint8)


class StepBuffer:
    """The latest step of each slot of an `EnvBatch`. Every step overwrites it in place.

    The first axis of each array is the slot. An entity set has room for its `max_rows`, of which
    `fit_to_sets` exposes what the latest step needs. So a set can grow with no new buffer.

    Attributes:
        action: The step's action vector. In a game it may be from an earlier call of `step`.
        active: Whether the slot is to be stepped.
        reward: The step's reward.
        outcome: What the env reported at the end of an episode; see `episode_tracker`.
        signals: The values of the `info` keys in `Spaces.signals`.
        flags: `terminated`, `truncated` and `skipped` as columns. A reset of the whole batch sets
            all three.
        skipped: Whether the step is not a transition, as when a vector env spends it on a reset.
        game_over: In a game, whether the whole game ended, which may be after the agent's episode.
        has_turn: Whether the slot's next action will be used.
        has_agents: Whether the slots are agents of multi-agent games.
        observation: The current observation. After an episode's end, it is the next one's first.
        final_observation: The last observation of the episode that ended.
        mask: The flat action mask for `observation`, or None if the env has no masks.
        policy_inputs: The arrays of `observation`, and any `mask`.
        sets: The entity sets of an observation.
        raw_observations: Each slot's observation as the env gave it, if it is in this process.
    """

    def __init__(self, spaces: Spaces, arrays: Sequence[np.ndarray]) -> None:
        """Name the `arrays` of `spaces`, which are in the order of `from_spaces`."""
        self._spaces = spaces
        self._arrays = arrays
        self.action, self.active, self.reward, self.outcome, self.signals, *rest = arrays
        self.flags, self.game_over, self.has_turn, self._row_counts, mask, *leaves = rest
        self.terminated, self.truncated, self.skipped = self.flags.T
        self.has_agents = bool(self.game_over.size)
        self.sets = spaces.observations.sets
        self.raw_observations: list[Any] = [None] * len(self.reward)
        # The current and the final observations, with all rows of their sets.
        self._stored_observations = tuple(leaves[::2]), tuple(leaves[1::2])
        self._stored_mask = mask
        self._set_views([each.compute_capacity(1) for each in self.sets])

    @classmethod
    def from_spaces(
        cls,
        spaces: Spaces,
        size: int,
        frame_stack: int = 1,
        allocate: Callable[[int], Any] = _allocate_lazily,
    ) -> StepBuffer:
        """Return a buffer whose arrays lie in one block of memory, which workers can share.

        Args:
            spaces: The env's spaces.
            size: The number of slots.
            frame_stack: The number of stacked observations.
            allocate: Returns a zeroed, writable buffer of the given number of bytes.
        """
        actions = spaces.actions
        observations = spaces.observations
        mask_size = actions.n_logits if spaces.masked else 0
        if observations.pointer_set:
            mask_size = actions.n_fixed_logits + observations.pointer_set.max_rows
        # The dtype, the rows of any set, and the further shape of each array.
        columns: list[tuple[Any, int | None, tuple[int, ...]]] = [
            (actions.dtype, None, (actions.width,)),
            (bool, None, ()),
            (np.float64, None, ()),
            (np.float64, None, (OUTCOME_WIDTH,)),
            (np.float32, None, (len(spaces.signals),)),
            (bool, None, (3,)),
            (bool, None, (1 if spaces.n_agents > 1 else 0,)),
            (bool, None, ()),
            (np.int32, None, (2, len(observations.sets))),
            (bool, None, (mask_size,)),
        ]
        max_rows = {index: each.max_rows for each in observations.sets for index in each.indices}
        for index, part in enumerate(observations.get_stacked_inputs(frame_stack)):
            columns += [(observations.dtypes[index], max_rows.get(index), part.shape)] * 2
        offsets = [0]
        for dtype, row_count, shape in columns:
            byte_count = np.dtype(dtype).itemsize * (row_count or 1) * size * math.prod(shape)
            offsets.append(offsets[-1] + -(-byte_count // ALIGNMENT) * ALIGNMENT)
        memory = allocate(offsets.pop())
        arrays = []
        for (dtype, row_count, shape), offset in zip(columns, offsets, strict=True):
            # Rows are outermost in memory, so that small sets touch only its first pages.
            array = np.ndarray((row_count or 1, size, *shape), dtype, memory, offset)
            arrays.append(array.swapaxes(0, 1) if row_count else array[0])
        return cls(spaces, arrays)

    @property
    def has_flags(self) -> bool:
        """Whether any slot is terminated, truncated or skipped."""
        return 1 in self.flags.tobytes()  # much faster than `any` on a few envs

    @property
    def done(self) -> np.ndarray:
        """Whether each slot is terminated or truncated."""
        return self.terminated | self.truncated

    def slice_envs(self, env_indices: slice) -> StepBuffer:
        """Return a view of the slots at `env_indices`."""
        return StepBuffer(self._spaces, [array[env_indices] for array in self._arrays])

    def get_finished_envs(self, whole_games: bool) -> np.ndarray:
        """Return whether each slot's env ended an episode. `whole_games` excludes lost lives."""
        if self.has_agents:
            return self.game_over[:, 0]
        status = self.outcome[:, STATUS]
        is_finished = (self.done & (status != PENDING)) | (self.skipped & (status != 0))
        if whole_games:
            is_finished &= (status != CONTINUES) & (status != PARTIAL)
        return is_finished

    def store_final_observations(self, env_indices: Any) -> None:
        """Copy `observation` to `final_observation` at `env_indices`."""
        rows: dict[int, tuple[slice]] = {}
        for each, count in zip(self.sets, self._row_counts.max((0, 1)), strict=True):
            rows |= dict.fromkeys(each.indices, (slice(count),))
        for index, (current, final) in enumerate(zip(*self._stored_observations, strict=True)):
            selection = env_indices, *rows.get(index, ())
            final[selection] = current[selection]
        self._row_counts[env_indices, 1] = self._row_counts[env_indices, 0]

    def store_observation(self, env_index: int, observation: Any, is_final: bool = False) -> None:
        """Validate `observation`, and copy it to `env_index`: as its final one if `is_final`.

        The copy is immediate, since an env may write its next observation to the same array.

        Raises:
            InputError: If a leaf is missing, has the wrong shape or does not fit its dtype.
        """
        observations = self._spaces.observations
        arrays = self._stored_observations[is_final]
        if not is_final:
            self.raw_observations[env_index] = observation
        parts = observations.split(observation)
        for index in observations.ordinary_indices:
            part = parts[index]
            is_int = type(part) is int  # a fast path for Discrete spaces
            shape = () if is_int else np.shape(part)
            if shape != observations.inputs[index].shape:
                raise observations.create_shape_error(index, part)
            arrays[index][env_index] = part
            if not is_int:
                observations.check_cast(index, part, arrays[index][env_index])
        for set_index, each in enumerate(self.sets):
            presence = parts[each.presence_index]
            each.check_row_count(len(presence))
            position = env_index, int(is_final), set_index
            old_count = self._row_counts.item(position)
            self._row_counts[position] = count = count_rows(presence)
            for index in each.indices:
                stored = arrays[index]
                stored[env_index, :count] = rows = parts[index][:count]
                if rows.dtype != stored.dtype:
                    observations.check_cast(index, rows, stored[env_index, :count])
                if count < old_count:
                    stored[env_index, count:old_count] = 0

    def store_mask(self, env_index: int, mask: Any) -> None:
        """Store the `mask` of the observation at `env_index`, in any form that an env may give.

        Raises:
            InputError: If it does not have one flag for each option.
        """
        spaces = self._spaces
        stored = self._stored_mask
        pointer_set = spaces.observations.pointer_set
        if pointer_set:
            count = self._row_counts[env_index, 0, self.sets.index(pointer_set)]
            presence = spaces.get_presence(self._stored_observations[0])[env_index, : max(count, 1)]
            flat = spaces.create_pointer_mask(mask, presence)
            stored[env_index, : len(flat)] = flat
        else:
            is_flat = getattr(mask, "shape", None) == stored.shape[1:]
            stored[env_index] = mask if is_flat else spaces.actions.flatten_mask(mask)

    def fit_to_sets(self) -> None:
        """Expose as many rows of each set as the current and the final observations need."""
        counts = self._row_counts[:, 0].max(0)
        if self.has_flags:
            counts = np.maximum(counts, self._row_counts[self.done, 1].max(0, initial=0))
        pairs = zip(self.sets, counts.tolist(), strict=True)
        capacities = [each.compute_capacity(count) for each, count in pairs]
        if capacities != self._capacities:
            self._set_views(capacities)

    def _set_views(self, capacities: list[int]) -> None:
        """Set the public arrays to views with these numbers of rows in each set."""
        self._capacities = capacities
        current, final = map(list, self._stored_observations)
        mask = self._stored_mask
        for each, capacity in zip(self.sets, capacities, strict=True):
            for index in each.indices:
                current[index] = current[index][:, :capacity]
                final[index] = final[index][:, :capacity]
            if each == self._spaces.observations.pointer_set:
                mask = mask[:, : self._spaces.actions.n_fixed_logits + capacity]
        self.observation = tuple(current)
        self.final_observation = tuple(final)
        self.mask = mask if mask.shape[1] else None
        self.policy_inputs = self.observation if self.mask is None else (*self.observation, mask)
