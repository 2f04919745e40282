"""The flat settings of `policygrad train`, whether from flags or from a file."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from policygrad.algorithms import find_algorithm
from policygrad.errors import InputError
from policygrad.settings.config import OTHER_LIBRARY_KEYS, describe_field
from policygrad.settings.hardware import Device, NDevices, NWorkers
from policygrad.settings.model import Integer, NoneAsText, Settings
from policygrad.settings.monitor import MonitorConfig
from policygrad.settings.schedule import with_schedule_lengths
from policygrad.training.presets import PRESET_HELP, get_preset_timesteps


class RunSettings(Settings):
    """The arguments of `Trainer` that flags or a file can give, and `total_timesteps`.

    Each field with a description gets a flag.
    """

    algorithm: str
    env: str
    env_kwargs: dict[str, Any] | None = None
    total_timesteps: Annotated[
        Integer, Field(ge=1, le=2**53), describe_field("env steps to train for")
    ] = 300_000
    seed: Annotated[Integer, Field(ge=0), describe_field("seed of all random numbers")] = 0
    preset: Annotated[str | None, NoneAsText, describe_field(PRESET_HELP)] = None
    compiled: Annotated[
        bool | None,
        NoneAsText,
        describe_field("true: require the env's JAX implementation; false: use the Gymnasium env"),
    ] = None
    n_workers: NWorkers = 0
    device: Device = "auto"
    n_devices: NDevices = None


def split_settings(values: Mapping[str, Any]) -> tuple[RunSettings, dict[str, Any], MonitorConfig]:
    """Split flat settings by the class that they belong to.

    Args:
        values: The settings from a file, from flags, or from both.

    Returns:
        The run's settings, the algorithm's config as a dict, and the monitor's config.

    Raises:
        InputError: `algorithm` or `env` is missing, a key is unknown, or a value is invalid.
    """
    for key in "algorithm", "env":
        if key not in values:
            raise InputError(
                f"No {key} was given. Name it as in `policygrad train vpg CartPole-v1`, or by "
                f"the key {key} at the top level of the settings file."
            )
    algorithm = find_algorithm(values["algorithm"])
    config_class = algorithm.config_class
    non_config_keys = [*RunSettings.model_fields, *MonitorConfig.model_fields]
    for key, value in values.items():
        if key in non_config_keys or key in config_class.model_fields:
            continue
        if isinstance(value, Mapping) and key not in OTHER_LIBRARY_KEYS:
            raise InputError(f"Unknown section {key!r}. Settings go at the top level of the file.")
        raise config_class.create_unknown_key_error(key, extra_keys=non_config_keys)

    def select_values(settings_class: type[Settings]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if key in settings_class.model_fields}

    settings = RunSettings(**select_values(RunSettings))
    if "total_timesteps" not in values:
        preset_timesteps = get_preset_timesteps(algorithm, settings.preset, settings.env)
        if preset_timesteps:
            settings = settings.model_copy(update={"total_timesteps": preset_timesteps})
    config = select_values(config_class)
    config = with_schedule_lengths(config_class, config, settings.total_timesteps)
    return settings, config, MonitorConfig(**select_values(MonitorConfig))
