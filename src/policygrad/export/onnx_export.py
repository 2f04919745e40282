"""The greedy policy as one ONNX graph, from raw observations to the env's actions."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from policygrad.checkpoint.files import write_atomically
from policygrad.checkpoint.outputs import ONNX, check_output
from policygrad.errors import InputError
from policygrad.export.onnx_arrays import Graph
from policygrad.inference.forward import act, compute_value, describe_distribution
from policygrad.inference.validity import replace_invalid_inputs, replace_non_finite_actions
from policygrad.networks.recurrent import RecurrentNetwork
from policygrad.spaces.nesting import Path, list_leaves
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.state import State, get_critic


def export_onnx(
    path: str | os.PathLike[str],
    spec: AgentSpec,
    state: State,
    probabilities: bool,
    value: bool,
    validity: bool = False,
) -> None:
    """Write the policy of `spec` in `state` to `path`.

    `probabilities`, `value` and `validity` are as in `Trainer.export_onnx`.

    Raises:
        InputError: If a network or the distribution is custom, or `value` has no critic.
    """
    agent, stats, *_ = state.unpack()
    policy = agent.policy.network
    critic = get_critic(agent) if value else None
    if value and critic is None:
        raise InputError("value=True needs a critic, and this agent has no critic.")
    _check_built_in(spec, ["policy", "critic"] if value else ["policy"])
    check_output(path, ONNX)

    graph = Graph()
    indices = set(spec.spaces.get_required_indices(policy.network.selection))
    if critic:
        indices.update(critic.network.selection.indices)
    observation, is_valid = _add_observation_inputs(graph, spec, indices)
    mask = _add_mask_input(graph, spec, observation)
    carry = _add_carry_input(graph, policy.network, "carry")
    policy_inputs = policy, stats.normalizer, carry, observation, mask

    actions = spec.spaces.actions
    action: Any
    next_carry, action = act(*policy_inputs, None)
    action = replace_non_finite_actions(action)
    if not validity:
        action = graph.require_rows(is_valid, action, "observation_is_not_finite_or_in_its_space")
    paths = [keys for keys, _ in list_leaves(actions.space, "action")]
    outputs = dict(zip(_create_names("action", paths), actions.decode(action), strict=True))
    outputs["next_carry"] = next_carry
    if probabilities:
        _, description = describe_distribution(*policy_inputs)
        parts = actions.describe_leaf_distributions(*description)
        for suffix, part in zip(_create_names("", paths), parts, strict=True):
            named = part if isinstance(part, dict) else {"probabilities": part}
            outputs |= {name + suffix: x for name, x in named.items()}
    if critic:
        if not policy.has_value:
            carry = _add_carry_input(graph, critic.network, "critic_carry")
        next_carry, scaled_value = compute_value(critic, stats.normalizer, carry, observation)
        outputs["value"] = scaled_value * stats.reward_scale.scale
        outputs["next_critic_carry"] = None if policy.has_value else next_carry
    if validity:
        outputs["is_valid"] = is_valid
    outputs = {name: x for name, x in outputs.items() if x is not None}
    write_atomically(path, graph.to_bytes(outputs))


def _check_built_in(spec: AgentSpec, roles: list[str]) -> None:
    """Raise an `InputError` if the network of any of `roles`, or the distribution, is custom."""
    for role in roles:
        if getattr(spec.custom_parts, role) is not None:
            raise InputError(
                f"Only the built-in networks export to ONNX, and this {role} is custom. "
                "export_jax writes any policy."
            )
    if spec.algorithm.distribution is not None:
        raise InputError(
            "Only the built-in distributions export to ONNX, and this one is custom. Use "
            "export_jax."
        )


def _add_observation_inputs(graph: Graph, spec: AgentSpec, indices: set[int]) -> tuple[Any, Any]:
    """Add an input for each array in `indices`. Return the valid observation, and `is_valid`."""
    observations = spec.spaces.observations

    inputs = observations.get_stacked_inputs(spec.config.frame_stack)
    names = _create_names("observation", observations.paths)
    arrays: list[Any] = [None] * len(inputs)
    for index in sorted(indices):
        part = inputs[index]
        row_axis = None if part.presence_index is None else _get_row_axis_name(part.presence_index)
        symbol = graph.add_input(
            names[index], part.shape, observations.leaves[index].dtype, row_axis
        )
        arrays[index] = symbol.astype(observations.dtypes[index])
    arrays, is_valid = replace_invalid_inputs(inputs, arrays)
    return tuple(arrays), is_valid


def _add_mask_input(graph: Graph, spec: AgentSpec, observation: Any) -> Any:
    """Return the action mask: a part of `observation`, a new input, or None."""
    if spec.spaces.mask_source == "observation":
        return spec.spaces.extract_mask(observation, is_stacked=spec.config.frame_stack > 1)
    actions = spec.spaces.actions
    if not actions.has_pointer:
        return (
            graph.add_input("action_mask", (actions.n_logits,), bool)
            if spec.spaces.masked
            else None
        )
    presence = spec.spaces.get_presence(observation)
    if spec.spaces.masked:
        size = actions.n_fixed_logits + 1
        mask = graph.add_input("action_mask", (), bool, row_axis="options", example_rows=size)
        *other_flags, pointer_flags = actions.split_env_mask(mask)
        mask = graph.concat([*other_flags, graph.trim_like(pointer_flags, presence)], axis=1)
    else:
        first_column = presence[:, :1] | ~presence[:, :1]
        mask = graph.concat([first_column] * actions.n_fixed_logits + [presence], axis=1)
    return actions.limit_to_entities(mask, presence)


def _get_row_axis_name(presence_index: int) -> str:
    """Return the name of the axis that the arrays of one set share."""
    return f"rows_{presence_index}"


def _add_carry_input(graph: Graph, network: Any, name: str) -> Any:
    """Return a new input called `name` if `network` is recurrent, or else None."""
    if not isinstance(network, RecurrentNetwork):
        return None
    return graph.add_input(name, (network.carry_size,), np.float32)


def _create_names(role: str, paths: Iterable[Path]) -> list[str]:
    """Return a dotted name for each path. A duplicate, from keys with dots, gets an underscore."""
    names: list[str] = []
    for keys in paths:
        name = ".".join([role, *map(str, keys)])
        while name in names:
            name += "_"
        names.append(name)
    return names
