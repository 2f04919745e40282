"""A trained policy by itself. It needs only NumPy and safetensors."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from policygrad.checkpoint.file_format import (
    FORMAT,
    CheckpointFile,
    describe_spaces,
    locate_checkpoint,
    read_file,
    read_spaces,
    report_as_corrupt,
)
from policygrad.errors import InputError
from policygrad.export.stored_policy import (
    NORMALIZER,
    restore_normalizer,
    restore_policy,
    validate_size,
)
from policygrad.inference.forward import NumpyActor
from policygrad.inference.prediction import Predictor
from policygrad.spaces import Spaces

if TYPE_CHECKING:
    from policygrad.inference.jax_policy import JaxPolicy

REQUIRED_PREFIXES = ("policy/", NORMALIZER, "spaces/", "modules/distribution")
MAX_FRAMES = 256


def load_policy(path: str | os.PathLike[str], *, best: bool = False) -> FrozenPolicy:
    """Load a trained policy for inference. This needs only NumPy and safetensors.

    Args:
        path: A checkpoint file, or a run directory.
        best: For a run directory, whether to load its best checkpoint instead of its latest.

    Returns:
        The policy with its observation statistics.

    Raises:
        InputError: If the file is missing or damaged, or has a custom network or distribution.
    """
    return FrozenPolicy(read_file(locate_checkpoint(path, best), REQUIRED_PREFIXES))


def create_frozen_policy(
    spaces: Spaces, config: Mapping[str, Any], seed: int, custom_parts: list[str], arrays: Mapping
) -> FrozenPolicy:
    """Return what `load_policy` would give for a checkpoint with these contents.

    Args:
        spaces: The env's spaces.
        config: The settings, as plain data.
        seed: The run's seed.
        custom_parts: The names of the user's parts.
        arrays: The state's arrays, by their stored names.
    """
    tensors = {
        name: np.array(x) for name, x in arrays.items() if name.startswith(REQUIRED_PREFIXES)
    }
    document = {"format": FORMAT, "config": config, "seed": seed, "own_parts": custom_parts}
    document |= describe_spaces(spaces, tensors)
    return FrozenPolicy(CheckpointFile(Path("This agent"), document, tensors))


class FrozenPolicy:
    """A policy that acts as its trainer did.

    It can be pickled, and each copy has its own history.
    """

    def __init__(self, file: CheckpointFile) -> None:
        self._file = file
        path, document, tensors = file
        self._spaces = spaces = read_spaces(file)
        with report_as_corrupt(path, "settings"):
            is_custom = "policy" in document["own_parts"] or "modules/distribution" in tensors
        if is_custom:
            raise InputError(
                f"{path} has a custom network or distribution, which only JAX can run. Use "
                "trainer.jax_policy(), or trainer.export_jax(path) for a file."
            )
        with report_as_corrupt(path, "policy"):
            config = document["config"]
            self._frame_stack = validate_size(config["frame_stack"], MAX_FRAMES)
            inputs = spaces.observations.get_stacked_inputs(self._frame_stack)
            normalizer = restore_normalizer(inputs, tensors, document["format"])
            self._actor = NumpyActor(restore_policy(spaces, config, tensors), normalizer)
            self._predictor = Predictor(spaces, self._frame_stack, document["seed"])

    def predict(
        self,
        observation: Any,
        deterministic: bool = True,
        *,
        action_mask: Any = None,
        episode_start: Any = None,
        agent_id: Any = None,
    ) -> Any:
        """Return the action for a raw observation, or a batch of them.

        `observation`, `deterministic`, `action_mask`, `episode_start` and `agent_id` are as in
        `Trainer.predict`.
        """
        inputs = observation, deterministic, action_mask, episode_start, agent_id
        return self._predictor.predict(self._actor, *inputs)

    def action_probabilities(
        self,
        observation: Any,
        *,
        action_mask: Any = None,
        episode_start: Any = None,
        agent_id: Any = None,
    ) -> Any:
        """Return each option's probability, or the `mean` and `std` of continuous actions.

        `observation`, `action_mask`, `episode_start` and `agent_id` are as in `Trainer.predict`.
        """
        return self._predictor.compute_probabilities(
            self._actor, observation, action_mask, episode_start, agent_id
        )

    def seed(self, seed: int) -> None:
        """Set the `seed` of the actions that `predict` samples.

        Until then, all copies sample alike.
        """
        self._predictor.seed(seed)

    def copy(self) -> FrozenPolicy:
        """Return a policy with the same weights and an empty history."""
        return FrozenPolicy(self._file)

    def jax_policy(self) -> JaxPolicy:
        """Return the same policy as a pure JAX function."""
        from policygrad.inference.jax_policy import JaxPolicy

        return JaxPolicy.from_actor(self._actor, self._spaces, self._frame_stack)

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenPolicy, (self._file,)

    def __repr__(self) -> str:
        spaces = self._spaces.observations.space, self._spaces.actions.space
        return f"<FrozenPolicy from {spaces[0]!s:.200} to {spaces[1]!s:.200}>"
