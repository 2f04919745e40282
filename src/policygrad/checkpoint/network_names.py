"""The stored names of the built-in networks' arrays. See `tensor_names.py`, which has the rest."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from policygrad.networks.entity_layers import AttentionLayer, MessagePassing, SetEncoder
from policygrad.networks.entity_networks import EntityNetwork, PointerHead, RecurrentEntityNetwork
from policygrad.networks.layers import Convolution, Linear
from policygrad.networks.models import Critic, ImageEncoder, Network, Policy
from policygrad.networks.recurrent import GRU, LSTM, GatedNetwork
from policygrad.networks.scaling import ChannelGain, Scaling, Whitening

NETWORK_FIELDS: dict[type, dict[str, str]] = {
    Policy: {"network": "network", "log_std": "log_std"},
    Critic: {"network": "network"},
    Network: {"encoders": "encoders", "table": "table", "layers": "layers"},
    GatedNetwork: {"encoder": "encoder", "cell": "cell", "decoder": "decoder"},
    EntityNetwork: {"encoders": "sets", "torso": "torso", "pointer": "pointer"},
    SetEncoder: {
        "rows": "rows",
        "context": "context",
        "graph": "graph",
        "attention": "attention",
        "output": "output",
    },
    MessagePassing: {"edges": "edges", "rounds": "rounds"},
    AttentionLayer: {
        "projection": "projection",
        "output": "output",
        "hidden": "hidden",
        "feedforward": "feedforward",
    },
    PointerHead: {"key": "key", "score": "score"},
    GRU: {"weight": "weight"},
    LSTM: {"weight": "weight"},
    ImageEncoder: {"convolutions": "convolutions"},
    Convolution: {"linear": "linear"},
    Linear: {"weight": "weight", "bias": "bias"},
    Scaling: {"origin": "origin", "mean": "mean", "inverse_std": "inverse_std"},
    ChannelGain: {"gain": "gain"},
}
NETWORK_FIELDS[RecurrentEntityNetwork] = NETWORK_FIELDS[EntityNetwork]
NETWORK_FIELDS[Whitening] = NETWORK_FIELDS[Scaling] | {"whitening": "whitening"}


def fill_from_tensors(template: Any, name: str, tensors: Mapping[str, np.ndarray]) -> Any:
    """Return `template`, which is stored under `name`, with its arrays taken from `tensors`.

    Raises:
        ValueError: If an array has another shape or dtype. A missing one is a `KeyError`.
    """
    if isinstance(template, np.ndarray):
        array = tensors[name]
        if array.shape != template.shape or array.dtype != np.float32:
            actual = f"{array.dtype}{list(array.shape)}"
            raise ValueError(f"{name} is {actual}; expected float32{list(template.shape)}")
        return array
    if isinstance(template, tuple):
        return tuple(
            fill_from_tensors(x, f"{name}/{index}", tensors) for index, x in enumerate(template)
        )
    if template is None:
        return None
    fields = {
        field: fill_from_tensors(getattr(template, field), f"{name}/{stored_name}", tensors)
        for field, stored_name in NETWORK_FIELDS[type(template)].items()
    }
    return replace(template, **fields)
