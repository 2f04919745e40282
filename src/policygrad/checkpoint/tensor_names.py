"""The name under which a checkpoint holds each array.

Users' files and `set_weights` calls depend on these names, so they are spelled out here and do not
follow the fields. When a field is renamed, change its key below and keep its value.
"""

from collections.abc import Iterator
from typing import Any

import jax

from policygrad.checkpoint.network_names import NETWORK_FIELDS
from policygrad.collectors.replay import ReplayBuffer
from policygrad.collectors.running_stats import EpisodeInfo, RunningStats
from policygrad.maths.action_critic import ActionCritic
from policygrad.maths.custom_networks import CustomNetwork, CustomRecurrentNetwork
from policygrad.maths.learner import Learner
from policygrad.networks.scaling import ChannelGain, Scaling, Whitening
from policygrad.normalization.normalizers import Decorrelator, ImageGain, RewardScale, Standardizer
from policygrad.training.state import TrainState

ROOTS = {
    "policy": "policy",
    "critic": "critic",
    "extras": "extras",
    "stats": "tally",
    "carries": "memory",
    "replay": "replay",
}
# A learner's optimiser state stands beside its network, by position: its names are Optax's own.
OPTIMIZER = "_optimizer"
FIELDS: dict[type, dict[str, str]] = {
    **NETWORK_FIELDS,
    CustomNetwork: {"weights": "weights"},
    CustomRecurrentNetwork: {"weights": "weights"},
    ActionCritic: {
        "encoder": "encoder",
        "action_weight": "action_weight",
        "offset": "offset",
        "layers": "layers",
    },
    ReplayBuffer: {
        "steps": "steps",
        "lengths": "lengths",
        "carries": "memory",
        "origins": "origins",
        "count": "count",
    },
    RunningStats: {
        "normalizer": "normalizer",
        "is_frozen": "is_frozen",
        "reward_scale": "reward_scale",
        "unfinished": "unfinished",
        "steps_since_done": "steps_since_done",
        "recent": "recent",
        "latest": "latest",
        "has_success_info": "knows_success",
        "timestep_digits": "clock",
        "next_n_episodes": "next_n_episodes",
        "next_to_stagger": "next_to_stagger",
        "key_data": "key_data",
        "info": "info",
    },
    EpisodeInfo: {"unfinished": "unfinished", "recent": "recent"},
    Standardizer: {
        **NETWORK_FIELDS[Scaling],
        "std": "std",
        "count": "count",
        "drift_steps": "unusual_steps",
        "last_outlier": "last_outlier",
        "low_variance_steps": "calm_steps",
        "low_variance_mean": "calm_mean",
    },
    ImageGain: NETWORK_FIELDS[ChannelGain],
    RewardScale: {
        "rms": "rms",
        "count": "count",
        "max_magnitude": "largest",
        "low_magnitude_steps": "calm_steps",
    },
}
FIELDS[Decorrelator] = (
    FIELDS[Standardizer] | NETWORK_FIELDS[Whitening] | {"correlation": "correlation"}
)


def get_named_arrays(state: TrainState) -> dict[str, Any]:
    """Return each array of `state` by its stored name."""
    return {name: x for name, x, is_leaf in _iterate_state_nodes(state) if is_leaf}


def get_leaf_indices(state: TrainState) -> dict[str, int]:
    """Return the index of each array among the flattened leaves of `state`, by its stored name."""
    leaves, treedef = jax.tree.flatten(state)
    return get_named_arrays(jax.tree.unflatten(treedef, range(len(leaves))))


def find_custom_networks(state: TrainState) -> dict[str, CustomNetwork]:
    """Return each user's network in `state` by its stored name."""
    return {name: x for name, x, _ in _iterate_state_nodes(state) if isinstance(x, CustomNetwork)}


def is_network_array(name: str) -> bool:
    """Return whether `name` is an array of a network or an extra, as opposed to training state."""
    is_run_state = name.startswith((ROOTS["stats"], ROOTS["carries"], ROOTS["replay"]))
    return not is_run_state and not name.split("/")[-2].endswith(OPTIMIZER)


def _iterate_state_nodes(state: TrainState) -> Iterator[tuple[str, Any, bool]]:
    """Yield the stored name of each node of `state`, the node, and whether it is a leaf."""
    policy, critic, extras = state.agent
    trees = policy, critic, dict(extras), state.stats, state.carries, state.replay
    for root, tree in zip(ROOTS.values(), trees, strict=True):
        yield from _iterate_nodes(root, tree)


def _iterate_nodes(name: str, node: Any) -> Iterator[tuple[str, Any, bool]]:
    """Yield the same for `node`, whose stored name is `name`, and for all below it."""
    if isinstance(node, Learner):
        yield from _iterate_nodes(name, node.network)
        yield from _iterate_nodes(name + OPTIMIZER, jax.tree.leaves(node.optimizer_state))
        return
    is_leaf = node is not None and jax.tree_util.all_leaves([node])
    yield name, node, is_leaf
    if not is_leaf:
        for (key,), child in jax.tree.leaves_with_path(node, lambda x: x is not node):
            field_name = jax.tree_util.keystr((key,), simple=True)
            stored = FIELDS[type(node)][field_name] if type(node) in FIELDS else field_name
            yield from _iterate_nodes(f"{name}/{stored}", child)
