"""Estimates of the memory that a run needs, by the setting that determines it."""

from collections import Counter
from typing import Any

import jax
import numpy as np

from policygrad.algorithms.base import Needs
from policygrad.collectors.batch_spec import BatchSpec
from policygrad.collectors.memory_budget import MemoryBudget, select_causes
from policygrad.envs.jax.simulator import MAX_CHEAP_RESET_BYTES
from policygrad.maths.carries import Carries
from policygrad.networks.builder import BuiltInNetwork
from policygrad.networks.models import Network, Policy
from policygrad.networks.recurrent import GatedNetwork
from policygrad.settings.config import Config
from policygrad.spaces import Spaces
from policygrad.training.state import TrainState

# Copies of the weights of a policy and a critic: their own, the optimiser's, gradients, and the
# states of a chunk in flight.
BYTES_PER_PARAMETER = 160
# The states that a chunk holds, and the copy that packing makes.
REPLAY_COPY_COUNT = 4
# The copies of each flag of an action mask.
BYTES_PER_MASK_FLAG = 6


def estimate_step_memory(
    config: Config, spaces: Spaces, carries: Carries, pass_count: int, env_bytes: int
) -> MemoryBudget:
    """Return the memory of one step during an update.

    Args:
        config: The run's settings.
        spaces: The env's spaces.
        carries: Those of the recurrent networks.
        pass_count: How often an update passes over the batch.
        env_bytes: The size of one compiled env's state.
    """
    inputs = spaces.observations.get_stacked_inputs(config.frame_stack)
    row_counts = {i: each.typical_rows for each in spaces.observations.sets for i in each.indices}
    observation_bytes = 5 * sum(
        row_counts.get(index, 1) * part.size * np.dtype(part.dtype).itemsize
        for index, part in enumerate(inputs)
    )
    carry_bytes = 3 * sum(carry[0].nbytes for carry in carries.values())
    action_bytes = BYTES_PER_MASK_FLAG * spaces.actions.n_logits + 16 * spaces.actions.width
    shuffle_bytes = 8 * pass_count
    step_bytes = observation_bytes + carry_bytes + action_bytes + shuffle_bytes + 128
    if env_bytes <= MAX_CHEAP_RESET_BYTES:  # a reset state is then prepared for each step
        step_bytes += env_bytes
    bytes_by_setting = {
        "frame_stack": observation_bytes if config.frame_stack > 1 else 0,
        "memory_size": carry_bytes if config.memory else 0,
        "n_epochs": shuffle_bytes if hasattr(config, "n_epochs") else 0,
    }
    return MemoryBudget(step_bytes, select_causes(bytes_by_setting, step_bytes))


def estimate_network_memory(policy: Policy, frame_stack: int) -> dict[str, int]:
    """Return the bytes for networks like `policy` with `frame_stack`, by the setting to lower."""
    network = policy.network
    counts: Counter[str] = Counter()
    if isinstance(network, GatedNetwork):
        counts["memory_size"] = count_parameters((network.encoder, network.cell))
    elif isinstance(network, Network) and frame_stack > 1:
        input_count = count_parameters((network.layers[0], network.table))
        counts["frame_stack"] = input_count - input_count // frame_stack
    is_built_in = isinstance(network, BuiltInNetwork)
    remainder_setting = "hidden_sizes" if is_built_in else "the size of your policy"
    counts[remainder_setting] = count_parameters(policy) - counts.total()
    return {setting: BYTES_PER_PARAMETER * count for setting, count in counts.items()}


def estimate_replay_memory(template: TrainState, needs: Needs, batch: BatchSpec) -> dict[str, int]:
    """Return the bytes that replay adds to a `batch`, by the setting to lower.

    `template` is a state of the run, whose algorithm has `needs`.
    """
    if template.replay is None:
        return {}
    buffer_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(template.replay))
    factor = min(needs.replay_factor, len(template.replay.lengths))
    return {
        "replay_steps": REPLAY_COPY_COUNT * buffer_bytes,
        "replay_factor": factor * batch.typical_step_count * batch.memory.step_bytes,
        "q_hidden_sizes": BYTES_PER_PARAMETER // 2 * count_parameters(template.agent.extras) // 3,
    }


def count_parameters(tree: Any) -> int:
    """Return the number of elements in the arrays of `tree`."""
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
