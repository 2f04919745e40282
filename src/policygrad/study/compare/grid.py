"""Expanding the arguments of `compare` into cells, each validated before any run starts."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from policygrad.algorithms import Algorithm, find_algorithm, get_algorithm_label
from policygrad.envs.source import EnvSource
from policygrad.errors import InputError, PolicygradError, create_unknown_name_error
from policygrad.fingerprint import Fingerprint
from policygrad.imitation.config import ImitationConfig
from policygrad.settings.hardware import HardwareSettings
from policygrad.settings.resolve import get_explicit_values
from policygrad.settings.schedule import with_schedule_lengths
from policygrad.study.compare.cell import Cell, CellIdentity, copy_algorithm_and_parts
from policygrad.study.compare.sources import StudyEnv
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.custom_parts import CustomParts
from policygrad.training.options import RunOptions
from policygrad.training.presets import get_preset_values
from policygrad.training.runner import Runner

MAX_CELLS = 1000
PART_KEYS = ("policy", "critic", "optimizer", "extra_loss")
VARIANT_KEYS = ("algorithm", "config", "preset", "imitate", *PART_KEYS)

# One item of the `algorithms` argument. Its keys are among `VARIANT_KEYS`, with "algorithm" set.
type Variant = Mapping[str, Any]


class _Combination(NamedTuple):
    """A variant with one value for each varied key that its algorithm has."""

    label: str
    variant_label: str
    config: dict[str, Any]


def create_cells(
    algorithms: Any,
    envs: Mapping[str, StudyEnv],
    *,
    shared_config: Mapping[str, Any],
    vary: Mapping[str, Sequence[Any]],
    preset: str | None,
    shared_parts: Mapping[str, Any],
    total_timesteps: int,
    eval_episodes: int,
    eval_seed: int | None,
) -> list[Cell]:
    """Create and validate a cell for each env, algorithm and combination of varied values.

    Args:
        algorithms: As in `compare`.
        envs: The envs by label.
        shared_config: Settings for each algorithm that can use them.
        vary: Lists of values by key, for each algorithm that has the key.
        preset: The preset of each algorithm that does not name one.
        shared_parts: For each of `PART_KEYS` and "imitate", the value for each algorithm that does
            not set one, or None.
        total_timesteps: The number of env steps of each run.
        eval_episodes: The number of greedy episodes that score a run.
        eval_seed: The seed of those episodes, or None for the run's seed.

    Returns:
        The cells, ordered by env, then algorithm, then varied values.

    Raises:
        InputError: No algorithm can use a setting or the critic, a label occurs twice, there are
            over `MAX_CELLS` cells, or a cell is invalid.
    """
    variants = _parse_variants(algorithms)
    _check_keys(variants, shared_config, vary)
    cell_count = len(envs) * len(variants) * math.prod(map(len, vary.values()))
    if cell_count > MAX_CELLS:
        raise InputError(
            f"algorithms, envs and vary give {cell_count:,} cells; the limit is {MAX_CELLS:,}. "
            "Vary fewer settings at once."
        )
    combinations = _expand_variants(variants, shared_config, vary, total_timesteps)
    _check_unique_labels("algorithms and vary", [combination.label for combination in combinations])
    algorithm_fingerprints = {
        label: Fingerprint(variant["algorithm"]) for label, variant in variants.items()
    }
    combinations = _drop_unused_shared_keys(combinations, variants, shared_config)

    cells = []
    for env_label, env in envs.items():
        env_fingerprints = env.compute_fingerprints()
        for label, variant_label, config in combinations:
            variant = {"preset": preset, **variants[variant_label]}
            try:
                spec = create_agent_spec(variant, config, shared_parts, env.source)
                _validate_agent_spec(spec, env.source)
            except PolicygradError as error:
                raise type(error)(f"{label} on {env_label}: {error}") from error.__cause__
            # `spec` has copies of the parts, which the validation may have changed.
            parts = {key: variant.get(key, shared_parts[key]) for key in spec.custom_parts.names}
            fingerprints = {"algorithm": algorithm_fingerprints[variant_label], **env_fingerprints}
            fingerprints |= {key: Fingerprint(part) for key, part in parts.items()}
            teacher = variant.get("imitate", shared_parts["imitate"])
            imitation_config = None
            if teacher is not None:
                imitation_config = ImitationConfig.from_argument(teacher)
                fingerprints["teacher"] = Fingerprint(dict(imitation_config))
            cell = Cell(
                env_label=env_label,
                label=label,
                source=env.source.adapt_to_agent(spec.spaces),
                algorithm=variant["algorithm"],
                config=spec.get_settings(),
                parts=CustomParts(**parts),
                total_timesteps=total_timesteps,
                eval_episodes=eval_episodes,
                eval_seed=eval_seed,
                identity=CellIdentity.from_fingerprints(fingerprints),
                imitation_config=imitation_config,
                eval_source=env.eval_source and env.eval_source.adapt_to_agent(spec.spaces),
            )
            cells.append(cell)
    if shared_parts["critic"] is not None and all(cell.parts.critic is None for cell in cells):
        raise InputError(
            "critic was given, but no algorithm of the study has a separate critic with these "
            "settings. Remove critic."
        )
    return cells


def create_agent_spec(
    variant: Variant,
    config: Mapping[str, Any],
    shared_parts: Mapping[str, Any],
    source: EnvSource,
) -> AgentSpec:
    """Resolve the settings of one cell.

    Args:
        variant: The algorithm, its preset or None, and any parts that only it gets.
        config: The settings that the user gave, which override the preset and the env's defaults.
        shared_parts: For each of `PART_KEYS`, the value to use if `variant` has none.
        source: The training env.

    Returns:
        A spec with seed 0, which has copies of the algorithm and the parts.
    """
    algorithm = variant["algorithm"]
    parts = {key: variant.get(key, shared_parts[key]) for key in PART_KEYS}
    explicit = get_explicit_values(algorithm.config_class, config)
    preset_values = get_preset_values(algorithm, variant["preset"], source.name, explicit)
    defaults = source.config_defaults | dict(preset_values)
    needs = algorithm.needs(algorithm.config_class(**{**defaults, **explicit}))
    if "critic" not in variant and (needs.shared_torso or not needs.has_critic):
        parts["critic"] = None  # like a shared setting, it goes only to cells that can use it
    algorithm, copied_parts = copy_algorithm_and_parts(algorithm, CustomParts(**parts))
    return AgentSpec.create(algorithm, explicit, defaults, copied_parts, source.spaces, 0)


def convert_numpy(value: Any) -> Any:
    """Return an array or NumPy scalar `value` as Python lists and numbers; any other unchanged."""
    return value.tolist() if hasattr(value, "tolist") else value


def _parse_variants(algorithms: Any) -> dict[str, Variant]:
    """Return the `algorithms` argument of `compare` as variants by label."""
    labelled: list[tuple[str, Variant]] = []
    if isinstance(algorithms, Mapping):
        for label, value in algorithms.items():
            variant = dict(value) if isinstance(value, Mapping) else {"algorithm": value}
            for key in variant:
                if key not in VARIANT_KEYS:
                    raise create_unknown_name_error(f"key of {label!r}", key, VARIANT_KEYS)
            variant["algorithm"] = find_algorithm(variant.get("algorithm") or label)
            labelled.append((str(label), variant))
    else:
        for value in algorithms if isinstance(algorithms, list | tuple) else [algorithms]:
            algorithm = find_algorithm(value)
            labelled.append((get_algorithm_label(algorithm), {"algorithm": algorithm}))
    if not labelled:
        raise InputError(f"algorithms must have at least one algorithm; got {algorithms!r}.")
    _check_unique_labels("algorithms", [label for label, _ in labelled])
    return dict(labelled)


def _check_unique_labels(parameter: str, labels: Iterable[str]) -> None:
    """Raise if a label that comes from the argument `parameter` occurs twice."""
    seen = set()
    for label in labels:
        if label in seen:
            raise InputError(
                f"The labels from {parameter} must be distinct; got {label!r} twice. Remove one, "
                "or give them different labels."
            )
        seen.add(label)


def _check_keys(
    variants: Mapping[str, Variant],
    shared_config: Mapping[str, Any],
    vary: Mapping[str, Sequence[Any]],
) -> None:
    """Raise if no algorithm has a key, or if a varied key is also set or has no list of values."""
    config_classes = [variant["algorithm"].config_class for variant in variants.values()]
    known_keys = [key for config_class in config_classes for key in config_class.model_fields]
    for key in [*shared_config, *vary]:
        if key not in known_keys:
            raise config_classes[0].create_unknown_key_error(key, extra_keys=known_keys)
    configs = [shared_config, *(variant.get("config", {}) for variant in variants.values())]
    for key, values in vary.items():
        is_scalar = not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0
        if isinstance(values, str | Mapping) or is_scalar or not len(values):
            raise InputError(
                f"vary[{key!r}] must be a non-empty list of values; got {values!r:.80}."
            )
        if any(key in config for config in configs):
            raise InputError(f"{key} is in both config and vary. Remove it from one of them.")


def _expand_variants(
    variants: Mapping[str, Variant],
    shared_config: Mapping[str, Any],
    vary: Mapping[str, Sequence[Any]],
    total_timesteps: int,
) -> list[_Combination]:
    """Return each variant with each combination of the varied values that its algorithm has."""
    combinations = []
    for variant_label, variant in variants.items():
        config_class = variant["algorithm"].config_class
        fields = config_class.model_fields
        base_config = {key: value for key, value in shared_config.items() if key in fields}
        base_config |= dict(variant.get("config", {}))
        varied_keys = [key for key in vary if key in fields]
        for values in itertools.product(*(vary[key] for key in varied_keys)):
            label = variant_label
            config = dict(base_config)
            for key, value in zip(varied_keys, values, strict=True):
                label += f" {key}={value!s}"
                config[key] = convert_numpy(value)
            config = with_schedule_lengths(config_class, config, total_timesteps)
            combinations.append(_Combination(label, variant_label, config))
    return combinations


def _drop_unused_shared_keys(
    combinations: Sequence[_Combination],
    variants: Mapping[str, Variant],
    shared_keys: Iterable[str],
) -> list[_Combination]:
    """Remove each shared setting from the combinations in which it has no effect.

    A setting that has no effect in any of them stays, so that validation rejects it with a reason.
    """
    unused_key_sets = [
        _find_unused_keys(shared_keys, variants[variant_label]["algorithm"], config)
        for _, variant_label, config in combinations
    ]
    unused_everywhere = set.intersection(*unused_key_sets)
    reduced = []
    for combination, unused_keys in zip(combinations, unused_key_sets, strict=True):
        variant_keys = variants[combination.variant_label].get("config", {}).keys()
        dropped_keys = unused_keys - unused_everywhere - variant_keys
        config = {
            key: value for key, value in combination.config.items() if key not in dropped_keys
        }
        reduced.append(combination._replace(config=config))
    return reduced


def _find_unused_keys(
    keys: Iterable[str], algorithm: Algorithm, values: Mapping[str, Any]
) -> set[str]:
    """Return those of `keys` that `algorithm` lacks, or that have no effect given `values`."""
    try:
        config = algorithm.config_class(**values)
        unused_keys = config.get_unused_settings() | CustomParts().find_unused_settings(
            algorithm, config
        )
    except InputError:  # raised again, with the cell's label, when the cell is validated
        return set()
    return {key for key in keys if key in unused_keys or key not in values}


def _validate_agent_spec(spec: AgentSpec, source: EnvSource) -> None:
    """Raise if `spec` cannot train on `source`. Custom parts are checked by tracing an update."""
    runner = Runner(spec, RunOptions(HardwareSettings.from_options("cpu", 1)), lambda: source)
    if spec.custom_part_names:
        runner.trace_update()
