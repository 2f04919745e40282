"""Restoring an agent's spec from a checkpoint and the arguments that the user passes with it."""

from typing import Any

from policygrad.algorithms import ALGORITHMS, Algorithm, find_algorithm
from policygrad.checkpoint import format_1
from policygrad.checkpoint.file_format import create_corruption_error
from policygrad.checkpoint.metadata import Checkpoint
from policygrad.errors import InputError
from policygrad.settings.resolve import get_explicit_values
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.custom_parts import CustomParts

# The weights depend on these settings, so a load cannot change them.
NETWORK_KEYS = (
    "hidden_sizes",
    "activation",
    "layer_norm",
    "action_distribution",
    "input_spread",
    "shared_torso",
    "frame_stack",
    "memory",
    "memory_size",
    "policy_inputs",
    "critic_inputs",
    "entity_inputs",
    "entity_encoder",
    "entity_size",
    "entity_layers",
    "pointer_input",
    "pointer_action",
    "normalize_obs",
    "decorrelate_obs",
    "normalize_rewards",
)
# These shape the arrays that `weights_only` discards.
TRAINING_STATE_KEYS = ("optimizer", "q_hidden_sizes")
# Another algorithm takes these from the checkpoint.
INHERITED_KEYS = (*NETWORK_KEYS, "initial_std")


def restore_spec(
    checkpoint: Checkpoint,
    algorithm: Any,
    overrides: Any,
    custom_parts: CustomParts,
    seed: int | None,
    fixed_env_count: int | None,
    weights_only: bool,
) -> AgentSpec:
    """Return the spec of a stored agent.

    Args:
        checkpoint: The stored agent.
        algorithm: The user's `algorithm` argument, or None for the stored one.
        overrides: The user's `config`, which overrides the stored settings.
        custom_parts: The user's networks, optimiser and extra loss.
        seed: A new seed, or None for the stored one.
        fixed_env_count: The number of envs, if the user has passed instances.
        weights_only: Whether only the networks and normalisers are kept.

    Raises:
        InputError: If a custom part is missing, or an argument contradicts the checkpoint.
    """
    saved = checkpoint.metadata
    _check_custom_parts(checkpoint, algorithm, custom_parts, weights_only)
    if algorithm is None and saved.algorithm not in ALGORITHMS:
        problem = f"it names an unknown algorithm, {saved.algorithm!r:.80}"
        raise create_corruption_error(checkpoint.path, problem)
    algorithm = find_algorithm(algorithm or saved.algorithm)
    config_class = algorithm.config_class
    is_same_algorithm = algorithm.name == saved.algorithm
    if is_same_algorithm:
        base = format_1.get_implicit_settings(config_class) | saved.config
    else:
        base = _get_inherited_settings(checkpoint, algorithm, weights_only)
    try:
        saved_config = config_class(**base)
    except InputError as error:
        raise create_corruption_error(checkpoint.path, str(error)) from None
    if is_same_algorithm:
        base = dict(saved_config)
    explicit = get_explicit_values(config_class, overrides)
    fixed_keys = NETWORK_KEYS if weights_only else (*NETWORK_KEYS, *TRAINING_STATE_KEYS)
    for key in fixed_keys:
        if key in base and key in explicit and explicit[key] != getattr(saved_config, key):
            hint = "Pass weights_only=True" if key in TRAINING_STATE_KEYS else "Leave it out"
            raise InputError(
                f"{key} cannot change from the checkpoint's {base[key]!r}; got {explicit[key]!r}. "
                f"{hint}."
            )
    if seed not in (None, saved.seed) and not weights_only:
        raise InputError(
            f"seed={seed} differs from the checkpoint's {saved.seed}, whose random state a load "
            "continues. For a new seed, pass weights_only=True."
        )
    seed = saved.seed if seed is None else seed
    return AgentSpec.create(
        algorithm, explicit, base, custom_parts, checkpoint.spaces, seed, fixed_env_count
    )


def _check_custom_parts(
    checkpoint: Checkpoint, algorithm: Any, custom_parts: CustomParts, weights_only: bool
) -> None:
    """Raise an `InputError` unless the user has passed each custom part that the load needs."""
    required = set(checkpoint.metadata.own_parts)
    if weights_only:
        required &= {"policy", "critic", "algorithm"}
    if algorithm is not None:
        required.discard("algorithm")
    missing = sorted(required - set(custom_parts.names))
    if missing:
        arguments = " and ".join(f"{name}=" for name in missing)
        hint = " On the command line, that is --algorithm FILE.py:CLASS."
        raise InputError(
            f"{checkpoint.path} was trained with a custom {' and '.join(missing)}, which a file "
            f"cannot hold. Pass {arguments} again.{hint if 'algorithm' in missing else ''}"
        )


def _get_inherited_settings(
    checkpoint: Checkpoint, algorithm: Algorithm, weights_only: bool
) -> dict[str, Any]:
    """Return the stored settings that apply to another `algorithm`."""
    saved = checkpoint.metadata
    if not weights_only:
        prefix = "the custom " if "algorithm" in saved.own_parts else ""
        raise InputError(
            f"{checkpoint.path} was trained with {prefix}{saved.algorithm:.80}. Give that "
            f"algorithm, or to continue with {algorithm.name}, pass weights_only=True to "
            "Trainer.from_checkpoint."
        )
    # A file from before these settings has the networks that their values here describe.
    settings: dict[str, Any] = {"layer_norm": False, "action_distribution": "gaussian"}
    settings |= {key: saved.config[key] for key in INHERITED_KEYS if key in saved.config}
    supports_shared_torso = "shared_torso" in algorithm.config_class.model_fields
    if not supports_shared_torso and settings.pop("shared_torso", False):
        raise InputError(
            f"{checkpoint.path} has a shared torso, which {algorithm.name} cannot use."
        )
    return settings
