"""Merging the user's settings with a preset and the defaults."""

from collections.abc import Callable, Mapping
from typing import Any

from policygrad.errors import InputError
from policygrad.settings.config import Config, UnusedSetting
from policygrad.settings.model import Settings


def get_explicit_values(
    settings_class: type[Settings], config: Mapping[str, Any] | Settings | None
) -> dict:
    """Return the validated values that the user set in `config`, without defaults.

    Raises:
        InputError: If `config` is not a valid mapping or instance of `settings_class`.
    """
    if isinstance(config, settings_class):
        return {key: getattr(config, key) for key in config.model_fields_set}
    if config is not None and not isinstance(config, Mapping):
        expected = settings_class.__name__
        raise InputError(f"Settings should be a dict or a {expected}, not {type(config)}.")
    values = {str(key): value for key, value in (config or {}).items()}
    return get_explicit_values(settings_class, settings_class(**values))


def resolve_config(
    config_class: type[Config],
    explicit: Mapping[str, Any],
    base: Mapping[str, Any],
    find_unused_settings: Callable[[Config], dict[str, UnusedSetting]] | None = None,
) -> Config:
    """Return the config in which `explicit` overrides `base`.

    Args:
        config_class: The class of the result.
        explicit: The values that the user set.
        base: The values of the preset and the defaults. Unused settings are dropped from these.
        find_unused_settings: Returns unused settings in addition to `Config.get_unused_settings`.

    Raises:
        InputError: If a value is invalid, or `explicit` has a setting that would have no effect.
    """
    values = {**base, **explicit}
    config = config_class(**values)
    unused_settings = config.get_unused_settings()
    if find_unused_settings:
        unused_settings = unused_settings | find_unused_settings(config)
    for key, unused in unused_settings.items():
        if key in explicit and explicit[key] not in unused.allowed_values:
            raise InputError(
                f"{key}={explicit[key]!r} contradicts the other settings: {unused.reason}. "
                "Remove one of the two."
            )
    return config_class(
        **{key: value for key, value in values.items() if key not in unused_settings}
    )
