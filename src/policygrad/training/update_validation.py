"""Checking that an algorithm's `update` keeps its contract, while it is traced."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.base import Algorithm
from policygrad.errors import InputError
from policygrad.maths.learner import Agent, Learner, Metrics, map_learners
from policygrad.maths.rollout import Rollout

COUNTERS = ("timesteps", "episodes", "updates")
SCORES = ("current_reward", "mean_reward", "std_reward", "mean_length", "success_rate")
RESERVED_METRICS = (*COUNTERS, "seconds", *SCORES)
RESERVED_PREFIXES = (
    "_",
    "info/",
    "info_sum/",
    "info_final/",
    "eval_info_",
    *(f"eval_{name}" for name in RESERVED_METRICS),
)

# The leaves of an object's attributes, by attribute name and path inside any containers.
type _Attributes = dict[tuple[str, Any], Any]


class NoCritic:
    """Stands for `agent.critic` with a shared torso, and raises an `InputError` at any use."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise InputError(
            "With shared_torso there is no agent.critic: the policy's network gives the value too. "
            "Train it by measures.joint_loss(policy_loss, value_loss), or leave shared_torso off."
        )


def run_validated_update(
    algorithm: Algorithm, config: Any, agent: Agent, rollout: Rollout, key: Array
) -> tuple[Agent, Metrics]:
    """Call the `update` of `algorithm` with `config`, `agent`, `rollout` and `key`.

    Returns:
        The agent as a state stores it, with any extras that were not returned, and the metrics.

    Raises:
        InputError: If `update` sets an attribute, or returns a malformed agent or metric.
    """
    name = type(algorithm).__name__
    attributes = _get_attributes(algorithm)
    result = algorithm.update(config, agent, rollout, key)
    _check_attributes(algorithm, attributes)
    is_pair = isinstance(result, tuple) and len(result) == 2
    if not (is_pair and isinstance(result[0], Agent) and isinstance(result[1], Mapping)):
        raise InputError(
            f"{name}.update must return (an Agent, a dict of metrics); got {type(result).__name__}."
        )
    next_agent, metrics = result
    _check_metrics(name, metrics)
    next_agent = _complete_agent(name, _strip_optimizers(agent), _strip_optimizers(next_agent))
    return next_agent, dict(metrics)


def is_reserved_metric(name: str) -> bool:
    """Return whether `name` belongs to the metrics of every run."""
    return name in RESERVED_METRICS or name.startswith(RESERVED_PREFIXES)


def _check_attributes(algorithm: Algorithm, before: _Attributes) -> None:
    """Raise an `InputError` if `update` has changed an attribute of `algorithm`."""
    for key, value in _get_attributes(algorithm).items():
        name, path = key
        is_unchanged = key in before and before[key] is value
        # A list that grows by plain values is a debugging log, not state.
        is_log_entry = path and key not in before and not isinstance(value, jax.Array)
        is_cache = isinstance(getattr(type(algorithm), name, None), functools.cached_property)
        if not (is_unchanged or is_log_entry or is_cache):
            raise InputError(
                f"{type(algorithm).__name__}.update sets self.{name}, which has no effect: update "
                "is traced once, and then runs compiled. State between updates belongs in "
                "agent.extras, and a value that follows the step count in a Scheduled setting."
            )


def _check_metrics(algorithm_name: str, metrics: Metrics) -> None:
    """Raise an `InputError` unless each metric is a scalar with an unreserved name."""
    for name, value in metrics.items():
        if not isinstance(name, str) or is_reserved_metric(name):
            raise InputError(
                f"{algorithm_name} reports a metric {name!r}, but that name is reserved. "
                f"Rename it, as in {f'my_{name}'!r}."
            )
        if jnp.ndim(value):
            raise InputError(f"The metric {name!r} has shape {value.shape}; report one number.")


def _strip_optimizers(agent: Agent) -> Agent:
    """Return `agent` without the fields that training attaches to its learners."""
    if isinstance(agent.critic, NoCritic):
        agent = agent._replace(critic=None)
    return map_learners(lambda learner: Learner(learner.network, learner.optimizer_state), agent)


def _complete_agent(algorithm_name: str, before: Agent, after: Agent) -> Agent:
    """Return `after` with the dtypes of `before`, and with the extras that it lacks."""
    for key in after.extras.keys() - before.extras.keys():
        raise InputError(
            f"{algorithm_name}.update returns extras[{key!r}], which {algorithm_name}.extras() "
            "does not declare. Give its first value there."
        )
    if before.critic is not None and after.critic is None:
        raise InputError(
            f"{algorithm_name}.update returns no critic. Return Agent(policy, critic), or give its "
            "config a has_critic property that is False."
        )

    def cast_part(description: str, old: Any, new: Any) -> Any:
        expected = _describe_arrays(old)
        actual = _describe_arrays(new)
        if actual != expected:
            raise InputError(
                f"{algorithm_name}.update changes the form of {description}, from "
                f"{expected[1]!s:.200} to {actual[1]!s:.200}. Return the same kind of object, "
                "with the same shapes."
            )
        return jax.tree.map(lambda x, y: jnp.asarray(y, x.dtype), old, new)

    extras = {**before.extras, **after.extras}
    return Agent(
        cast_part("the policy", before.policy, after.policy),
        before.critic and cast_part("the critic", before.critic, after.critic),
        {key: cast_part(f"extras[{key!r}]", x, extras[key]) for key, x in before.extras.items()},
    )


def _describe_arrays(tree: Any) -> tuple[Any, list[str]]:
    """Return the structure of `tree`, and each leaf's kind and shape, as in "float[3, 2]"."""
    leaves, treedef = jax.tree.flatten(tree)
    descriptions = []
    for leaf in leaves:
        kind = "float" if jnp.issubdtype(jnp.result_type(leaf), jnp.inexact) else "int"
        descriptions.append(f"{kind}{list(jnp.shape(leaf))}")
    return treedef, descriptions


def _get_attributes(algorithm: Algorithm) -> _Attributes:
    """Return the leaves of the class and instance attributes of `algorithm`."""
    attributes = {**vars(type(algorithm)), **vars(algorithm)}
    return {
        (name, path): leaf
        for name, value in attributes.items()
        if not name.startswith("__")
        for path, leaf in jax.tree.leaves_with_path(value)
    }
