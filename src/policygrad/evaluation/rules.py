"""Calling a user's rule or teacher, whichever of the usual signatures it has."""

import contextlib
import inspect
from typing import Any

import gymnasium as gym
import numpy as np

from policygrad.deep_copy import copy_deeply
from policygrad.envs.layers import is_from
from policygrad.errors import InputError
from policygrad.spaces import MASK_KEYS

# A copy of a rule shares arrays of at least this size, such as weights, with the original.
SHARED_ARRAY_BYTES = 2**16


class Rule:
    """A function from an observation to an action, or an object with such a `predict` method.

    It gets `action_mask`, `episode_start` and `agent_id` if it has a parameter of that name. One
    with a `state` parameter is called as Stable-Baselines3's `predict` is.
    """

    def __init__(self, rule: Any) -> None:
        function = _get_function(rule)
        if not callable(function) or isinstance(rule, type):
            hint = " Pass an instance of that class." if isinstance(rule, type) else ""
            raise InputError(
                "A rule must be a function from an observation to an action, or an object with "
                f"such a predict method; got {rule!r:.80}.{hint}"
            )
        self._function = function
        self._state: Any = None
        parameters: list[inspect.Parameter] = []
        with contextlib.suppress(ValueError):  # a built-in function may have no signature
            parameters = list(inspect.signature(function).parameters.values())
        self._keywords = {x.name for x in parameters[1:]}
        if any(x.kind == x.VAR_KEYWORD for x in parameters):
            self._keywords.add(MASK_KEYS[0])

    def choose_action(self, observation: Any, mask: Any, is_first: bool, agent_id: Any) -> Any:
        """Return the rule's action for `observation`.

        It gets `mask`, `is_first` as `episode_start`, and `agent_id` if its signature has them.
        """
        arguments: dict[str, Any] = {
            "episode_start": is_first,
            "agent_id": agent_id,
        }
        if mask is not None:
            arguments |= dict.fromkeys(MASK_KEYS, mask)
        if self._passes_state:
            arguments["state"] = None if is_first else self._state
            arguments["episode_start"] = np.array([is_first])
            arguments["deterministic"] = True
        result = self._function(
            observation, **{name: x for name, x in arguments.items() if name in self._keywords}
        )
        is_pair = isinstance(result, tuple) and len(result) == 2
        if is_pair and (self._passes_state or result[1] is None):
            result, self._state = result
        return result

    def copy(self) -> Rule:
        """Return this rule with a state of its own. Any env that it reads stays the live one.

        Raises:
            InputError: If it follows episodes, and can neither be copied nor tell them apart.
        """
        rule = Rule(self._function)
        if self._passes_state:
            return rule
        try:
            rule._function = copy_deeply(self._function, is_shared=_is_shared_by_copies)
        except Exception as error:
            if "episode_start" in self._keywords and "agent_id" not in self._keywords:
                raise InputError(
                    "A rule with an episode_start parameter needs a copy for each agent and env, "
                    f"but it cannot be copied ({error}). Give it an agent_id parameter, and keep "
                    "its state by that."
                ) from error
        return rule

    @property
    def _passes_state(self) -> bool:
        """Whether the function has the signature of Stable-Baselines3's `predict`."""
        return {"state", "deterministic"} <= self._keywords


def _get_function(rule: Any) -> Any:
    """Return `rule` if it is callable and no Stable-Baselines3 policy, or else its `predict`."""
    uses_call = callable(rule) and not is_from(rule, "stable_baselines3.")
    return rule if uses_call else getattr(rule, "predict", None)


def _is_shared_by_copies(value: Any) -> bool:
    """Return whether `value` is an env or a large array, which copies of a rule share."""
    is_env = isinstance(value, gym.Env | gym.vector.VectorEnv) or is_from(value, "pettingzoo.")
    return is_env or (isinstance(value, np.ndarray) and value.nbytes >= SHARED_ARRAY_BYTES)
