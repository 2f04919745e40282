"""Conversion between the values of Gymnasium spaces and the arrays that networks use.

Workers and deployed policies import this package, so it depends only on NumPy. The parts that
compiled envs and the ONNX export call are written against the array API.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from policygrad.errors import InputError
from policygrad.spaces.actions import Actions, is_discrete
from policygrad.spaces.entities import EntitySettings, count_rows, resize_axis
from policygrad.spaces.inputs import InputSelection
from policygrad.spaces.kinds import Space
from policygrad.spaces.layout import MASK_KEYS
from policygrad.spaces.nesting import get_options, get_part, list_leaves
from policygrad.spaces.observations import NO_ENTITY_SETTINGS, Observations

# The source of action masks. "env": a method, or the `info` of every reset and step.
# "observation": arrays of a Dict observation. "key": an entry of one that is no network input,
# since the action has a pointer. "steps": the `info` of some steps only.
MaskSource = Literal["env", "observation", "key", "steps"]


def get_mask_entry(observation: Any) -> Any:
    """Return the action mask of a Dict `observation`, or raise an `InputError` if it has none."""
    first_key, second_key = MASK_KEYS
    keys = observation if isinstance(observation, Mapping) else dir(observation)
    return get_part(observation, (second_key if second_key in keys else first_key,), "observation")


@dataclass(frozen=True, eq=False)
class Spaces:
    """The interface between an agent and its env.

    Attributes:
        observations: Converts the env's observations to network inputs.
        actions: Converts the policy's samples to the env's actions.
        mask_source: The source of action masks, or None if all actions are always legal.
        signals: The `info` keys that training records at each step.
        n_agents: The number of agents in each env. All have the same spaces.
        entity_settings: The settings that `with_entities` has applied.
    """

    observations: Observations
    actions: Actions
    mask_source: MaskSource | None
    signals: tuple[str, ...] = ()
    n_agents: int = 1
    entity_settings: EntitySettings = NO_ENTITY_SETTINGS

    @classmethod
    def create(
        cls,
        observation_space: Space,
        action_space: Space,
        masked: bool,
        example: Any = None,
        n_agents: int = 1,
    ) -> Spaces:
        """Return the interface of an env.

        Args:
            observation_space: The observation space of one agent.
            action_space: The action space of one agent.
            masked: Whether the env provides action masks by a method or in `info`.
            example: An actual observation, whose dtypes may be wider than the space declares.
            n_agents: The number of agents in the env.

        Raises:
            InputError: If a space is empty, too large or of an unsupported type.
        """
        observations = Observations(observation_space, example)
        actions = Actions(action_space)
        spaces = cls(observations, actions, mask_source=None, n_agents=n_agents)
        if not actions.n_logits:
            return spaces
        if masked:
            return replace(spaces, mask_source="env")
        mask_size = sum(observations.inputs[index].size for index in spaces.mask_leaves)
        if mask_size == actions.n_logits:
            return replace(spaces, mask_source="observation")
        return spaces

    @property
    def masked(self) -> bool:
        """Whether the env provides action masks."""
        return self.mask_source is not None

    @property
    def has_mask_array(self) -> bool:
        """Whether the policy gets a mask: the env's, or one that limits a pointer to its set."""
        return self.masked or self.actions.has_pointer

    @property
    def may_need_pointer(self) -> bool:
        """Whether there is an entity set and a discrete action, and `pointer_input` is not set."""
        actions = self.actions
        return bool(self.observations.sets and actions.n_logits) and not actions.has_pointer

    def with_entities(self, settings: EntitySettings) -> Spaces:
        """Return these spaces with the entity sets and the pointer that `settings` name.

        Raises:
            InputError: If `settings` do not fit the spaces.
        """
        if settings == self.entity_settings:
            return self
        actions = Actions(self.actions.space, settings)
        observations = self.observations.with_entities(settings, actions.pointer_size)
        mask_source = self.mask_source
        if mask_source in ("observation", "key"):
            mask_source = "key" if observations.has_mask_key else "observation"
        if actions.has_pointer and mask_source == "observation":
            raise InputError(
                "With pointer_input, an action_mask in the observation must be a key of its "
                "outermost Dict. Move it there, or give it in info."
            )
        return replace(
            self,
            observations=observations,
            actions=actions,
            mask_source=mask_source,
            entity_settings=settings,
        )

    def get_presence(self, observation: Any) -> Any:
        """Return the presence array of the set that the pointer indexes, from `observation`."""
        assert self.observations.pointer_set is not None
        return observation[self.observations.pointer_set.presence_index]

    def create_pointer_mask(self, mask: Any, presence: Any, xp: Any = np) -> Any:
        """Return one observation's flat mask, with a flag of the pointer for each of `presence`.

        Args:
            mask: In any form that an env may give. None allows every option.
            presence: The presence array of the pointer's set, without a batch axis.
            xp: The array namespace of the result.

        Raises:
            InputError: If `mask` has no flag for some entity.
        """
        fixed_count = self.actions.n_fixed_logits
        if mask is None:
            return xp.ones(fixed_count + len(presence), bool)
        flat = self.actions.flatten_mask(mask, xp=xp)
        entity_count = count_rows(presence) if isinstance(presence, np.ndarray) else len(presence)
        if len(flat) < fixed_count + entity_count:
            raise InputError(
                f"action_mask has {len(flat)} flags; expected at least {fixed_count + entity_count}"
                f", with one for each of the {entity_count} entities"
            )
        return resize_axis(flat, 0, fixed_count + len(presence))

    def create_pointer_masks(self, masks: Sequence[Any], observation: Any, xp: Any = np) -> Any:
        """Return the policy's mask for a batch, from each one's `masks` and the `observation`.

        `xp` is the array namespace of the result.

        Raises:
            InputError: If `masks` do not fit the batch.
        """
        presence = self.get_presence(observation)
        if len(masks) != len(presence) or isinstance(masks, Mapping):
            raise InputError(
                f"action_mask should be a list of {len(presence)} masks, like the batch"
            )
        flat = [self.create_pointer_mask(*x, xp) for x in zip(masks, presence, strict=True)]
        return self.actions.limit_to_entities(xp.asarray(flat), xp.asarray(presence))

    def extract_mask(self, observation: Any, is_stacked: bool = False) -> Any:
        """Return the [batch, n_logits] masks contained in the batched `observation`.

        If `is_stacked`, the masks are read from the newest frame.
        """
        parts = [observation[index] for index in self.mask_leaves]
        xp = parts[0].__array_namespace__()
        sizes = [self.observations.inputs[index].size for index in self.mask_leaves]
        if is_stacked:
            parts = [part[:, part.shape[1] - 1 :] for part in parts]
        flat = [
            part.reshape((-1, size)).astype(np.float32)
            for part, size in zip(parts, sizes, strict=True)
        ]
        flags = xp.concat(flat, axis=1)
        return flags * flags > 0

    def get_required_indices(self, selection: InputSelection) -> tuple[int, ...]:
        """Return the indices of the arrays that a policy needs: `selection`, and any masks."""
        mask_indices = self.mask_leaves if self.mask_source == "observation" else []
        return (
            tuple(sorted({*selection.indices, *mask_indices}))
            if mask_indices
            else selection.indices
        )

    def adapt_to_agent(self, agent: Spaces) -> Spaces:
        """Return these spaces with the entity sets, image axes and mask source of `agent`."""
        spaces = self.with_entities(agent.entity_settings)
        observations = spaces.observations.with_height_axes(agent.observations.height_axes)
        masks = "env" if self.mask_source == "env" else agent.mask_source
        return replace(spaces, observations=observations, mask_source=masks)

    def find_mismatch(self, other: Spaces) -> str | None:
        """Return why an agent trained on these spaces cannot act in `other`, or None if it can."""
        try:
            other_signature = other.adapt_to_agent(self)._signature
        except InputError as error:
            return str(error).removesuffix(".")
        comparisons = [
            ("observation", self.observations.space, other.observations.space),
            ("action", self.actions.space, other.actions.space),
        ]
        for index, (role, expected, actual) in enumerate(comparisons):
            if self._signature[index] != other_signature[index]:
                return f"its {role} space is {actual!s:.300}, but the agent's is {expected!s:.300}"
        if self.mask_source == "env" and other.mask_source != "env":
            return "the agent uses action masks and the other does not"
        return None

    @cached_property
    def mask_leaves(self) -> list[int]:
        """The indices of the observation arrays whose path contains one of `MASK_KEYS`."""
        paths = self.observations.paths
        return [index for index, path in enumerate(paths) if set(path) & set(MASK_KEYS)]

    @cached_property
    def _signature(self) -> tuple[Any, Any]:
        """Hashable descriptions of the observation and action spaces, for comparison."""
        action_leaves = []
        for index, (path, leaf) in enumerate(list_leaves(self.actions.space, "action")):
            limits: Any = get_options(leaf) if is_discrete(leaf) else (leaf.low, leaf.high)
            if index == self.actions.pointer_index:  # which serves any size
                limits = limits[:1]
            limit_bytes = [np.asarray(limit, float).tobytes() for limit in limits]
            action_leaves.append((path, leaf.shape, leaf.dtype.kind, *limit_bytes))
        return (self.observations.paths, self.observations.inputs), tuple(action_leaves)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Spaces)
            and self.mask_source == other.mask_source
            and self.signals == other.signals
            and self._signature == other._signature
        )

    def __hash__(self) -> int:
        return hash(self._signature)
