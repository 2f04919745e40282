"""What chooses the actions on envs that the host steps: an agent, or a rule or teacher."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from policygrad.collectors.buffer import Act
from policygrad.envs.vector.batch import EnvBatch
from policygrad.errors import InputError
from policygrad.evaluation.rules import Rule
from policygrad.inference.actor import Actor
from policygrad.inference.constant_features import ConstantFeatureCheck
from policygrad.networks.recurrent import create_initial_carry
from policygrad.spaces.nesting import RowError, get_part


class HostPolicy(Protocol):
    """Anything that chooses actions for a batch of host envs."""

    def bind(self, envs: EnvBatch) -> Act:
        """Return a function that gives action vectors for the current observations of `envs`."""


class AgentPolicy:
    """The network of `actor`. It samples from `rng`, or is greedy without one."""

    def __init__(
        self,
        actor: Actor,
        rng: np.random.Generator | None,
        feature_check: ConstantFeatureCheck | None = None,
    ) -> None:
        self._actor = actor
        self._rng = rng
        self._feature_check = feature_check

    def bind(self, envs: EnvBatch) -> Act:
        """Return a function that gives the network's actions for `envs`."""
        actor = self._actor
        step_buffer = envs.buffer
        rng = self._rng
        check = self._feature_check
        noise = None if rng is None else actor.draw_noise(rng, (envs.size,))
        act = actor.bind_to_buffer(
            step_buffer, create_initial_carry(actor.model.network, envs.size), noise
        )
        is_checked = check is not None and check.can_warn(actor)
        if rng is None and not is_checked:
            return act

        def prepare_and_act() -> np.ndarray:
            if rng is not None and noise is not None:
                noise[...] = actor.draw_noise(rng, (envs.size,))
            if check is not None and is_checked:
                check.check(actor, [x[step_buffer.has_turn] for x in step_buffer.observation])
            return act()

        return prepare_and_act


class RulePolicy:
    """A rule under the agent's conditions: its actions are clipped, and the masks hold.

    It is asked before each step, so it may read the live env. Each env and agent has a copy of the
    rule. It plays one copy of a game at a time, so an agent's id also identifies its column.

    Args:
        rule: The user's function or object.
        description: Begins each error message, as in "The teacher".
        agent_ids: The ids of a game's agents.
    """

    def __init__(self, rule: Any, description: str, agent_ids: Sequence[Any]) -> None:
        self._rule = Rule(rule)
        self._description = description
        self._agent_ids = agent_ids

    def bind(self, envs: EnvBatch) -> Act:
        """Return a function that asks the rule for each of `envs` whose turn it is."""
        step_buffer = envs.buffer
        spaces = envs.spaces
        rules = [self._rule, *(self._rule.copy() for _ in range(1, envs.size))]
        is_first = np.ones(envs.size, bool)
        reader = _ObservationReader(envs)

        def act() -> np.ndarray:
            np.logical_or(is_first, step_buffer.done, out=is_first)
            vectors = spaces.actions.choose_first_legal(envs.size, step_buffer.mask)
            for env_index in np.flatnonzero(step_buffer.has_turn & step_buffer.active).tolist():
                vectors[env_index] = self._query_rule(
                    rules[env_index], envs, env_index, reader.read(env_index), is_first[env_index]
                )
                is_first[env_index] = False
            return vectors

        return act

    def _query_rule(
        self, rule: Rule, envs: EnvBatch, env_index: int, observation: Any, is_first: Any
    ) -> np.ndarray:
        """Return the action vector that `rule` chooses in one env, or raise an `InputError`."""
        actions = envs.spaces.actions
        masks = None if envs.buffer.mask is None else envs.buffer.mask[[env_index]]
        mask = None if masks is None else actions.to_env_mask(masks[0])
        agent_id = self._agent_ids[env_index] if self._agent_ids else env_index
        try:
            action = rule.choose_action(observation, mask, bool(is_first), agent_id)
            parts = [[copy.copy(get_part(action, path, "action"))] for path in actions.paths]
        except Exception as error:
            raise InputError(
                f"{self._description} failed on {envs.name}, at {observation!s:.300}: "
                f"{type(error).__name__}: {str(error).rstrip('.')}."
            ) from error
        try:
            vector = actions.encode(parts, 1, should_clip=True)
            if masks is not None and actions.find_illegal_row(vector, masks) is not None:
                raise RowError(
                    0,
                    f"the mask does not allow {actions.decode_rows(vector)[0]}"
                    f"{', or no entity has that index' * actions.has_pointer}. Give it an "
                    "action_mask parameter, and have it choose among those",
                )
        except RowError as error:
            raise InputError(
                f"{self._description} returned an invalid action for {observation!s:.300}: {error}."
            ) from None
        return vector[0]


class _AttributeDict(dict):
    """A `Dict` observation, which the env may have given as a named tuple."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class _ObservationReader:
    """Rebuilds the env's own form of an observation from a batch's arrays."""

    def __init__(self, envs: EnvBatch) -> None:
        self._envs = envs
        observations = envs.spaces.observations
        self._dtypes = [leaf.dtype for leaf in observations.leaves]
        self._is_stacked = envs.buffer.observation[0].ndim > 1 + len(observations.inputs[0].shape)

    def read(self, env_index: int) -> Any:
        """Return a copy of the newest observation of the env at `env_index`."""
        raw = self._envs.get_raw_observation(env_index)
        if self._envs.buffer.sets:
            return _with_attributes(copy.deepcopy(raw))
        parts = []
        for array, dtype in zip(self._envs.buffer.observation, self._dtypes, strict=True):
            value = array[env_index, -1] if self._is_stacked else array[env_index]
            # A copy, in the declared dtype or in a more precise one that the env gave.
            parts.append(value.astype(np.result_type(value, dtype) if dtype.kind == "f" else dtype))
        observation = self._envs.spaces.observations.join(parts, range(len(parts)))
        if isinstance(observation, dict):
            return _with_attributes({**(raw if isinstance(raw, Mapping) else {}), **observation})
        return observation


def _with_attributes(value: Any) -> Any:
    """Return `value` with each nested dict readable by attribute too."""
    if not isinstance(value, dict):
        return value
    return _AttributeDict({key: _with_attributes(part) for key, part in value.items()})
