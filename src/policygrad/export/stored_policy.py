"""Rebuilding a built-in policy and its normaliser from a checkpoint's tensors, without JAX."""

import math
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np

from policygrad.checkpoint.network_names import fill_from_tensors
from policygrad.networks.builder import NetworkSpec, build_policy
from policygrad.networks.distributions import CONTINUOUS_DISTRIBUTIONS, Head
from policygrad.networks.initializers import create_template, initialize_as_template
from policygrad.networks.layers import ACTIVATIONS
from policygrad.networks.models import Policy
from policygrad.networks.scaling import ChannelGain, Normalizer, Scaling, Whitening
from policygrad.spaces import Spaces
from policygrad.spaces.inputs import Input

NORMALIZER = "tally/normalizer"
MAX_LAYERS = 64
MAX_WIDTH = 65_536


def restore_policy(
    spaces: Spaces, settings: Mapping[str, Any], tensors: Mapping[str, np.ndarray]
) -> Policy:
    """Return the policy for `spaces` that a checkpoint's `settings` and `tensors` describe.

    Raises:
        ValueError: If they are invalid or inconsistent. A missing entry is a `LookupError`.
    """
    spec = NetworkSpec.from_settings(settings, spaces, "policy")
    if spec.activation not in ACTIVATIONS or len(spec.hidden_sizes) > MAX_LAYERS:
        raise ValueError("its layers are of no known kind")
    for size in *spec.hidden_sizes, spec.memory_size if spec.memory else 1:
        validate_size(size, MAX_WIDTH)
    distribution = settings.get("action_distribution", "gaussian")
    if distribution not in CONTINUOUS_DISTRIBUTIONS:
        raise ValueError(f"its action_distribution, {distribution!r:.80}, is unknown")
    validate_size(spec.entity_size, MAX_WIDTH)
    validate_size(spec.entity_layers, MAX_LAYERS)
    head = Head.from_actions(spaces.actions, distribution)
    # A custom algorithm can have a shared torso without a setting for it, so only the weights tell.
    prefix = "policy/network/torso" if spec.selection.has_sets else "policy/network"
    prefix += "/decoder" if spec.memory else ""
    output_size = len(tensors[f"{prefix}/layers/{len(spec.hidden_sizes)}/bias"])
    has_value = output_size > head.n_outputs + head.has_pointer * spec.entity_size
    template = build_policy(spec, head, has_value, 1.0, initialize_as_template)
    return fill_from_tensors(template, "policy", tensors)


def restore_normalizer(
    inputs: tuple[Input, ...], tensors: dict[str, np.ndarray], format_version: int
) -> Normalizer:
    """Return the normaliser of `inputs` from the `tensors` of a file of `format_version`."""
    return tuple(
        _restore_transform(f"{NORMALIZER}/{index}", part, tensors, format_version)
        for index, part in enumerate(inputs)
    )


def validate_size(size: Any, maximum: int) -> int:
    """Return `size`, or raise a `ValueError` unless it is an integer from 1 to `maximum`."""
    if type(size) is not int or not 1 <= size <= maximum:
        raise ValueError(f"a size of {size!r:.80} is not from 1 to {maximum:,}")
    return size


def _restore_transform(
    name: str, part: Input, tensors: dict[str, np.ndarray], format_version: int
) -> Scaling | ChannelGain | None:
    """Return the transform of one array of an observation, stored under `name`, if there is one."""
    zeros = create_template(part.shape)
    template: Scaling | ChannelGain
    if f"{name}/gain" in tensors:
        template = ChannelGain(create_template(part.channel_shape), part)
    elif f"{name}/whitening" in tensors:
        whitening = create_template((math.prod(part.shape),) * 2)
        template = Whitening(zeros, zeros, zeros, whitening, presence_index=part.presence_index)
    elif f"{name}/mean" in tensors:
        template = Scaling(zeros, zeros, zeros, presence_index=part.presence_index)
    else:
        return None
    implicit = {f"{name}/origin": zeros} if format_version == 1 else {}
    return fill_from_tensors(template, name, ChainMap(implicit, tensors))
