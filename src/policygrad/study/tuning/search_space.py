"""The values that a search may give each setting.

Optuna samples a *position* for each setting: a float in [0, 1] for a `Range`, and an index for a
`Choice`. The domain converts between positions and values.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from policygrad.errors import InputError
from policygrad.settings.config import Config
from policygrad.settings.schedule import with_schedule_lengths
from policygrad.study.compare.grid import convert_numpy
from policygrad.training.agent_spec import AgentSpec

# All are float settings, so no trial recompiles. An algorithm gets those that it has.
DEFAULT_RANGES = {
    "gamma": (0.9, 0.9995),
    "gae_lambda": (0.7, 0.995),
    "ent_coef": (1e-4, 0.05),
    "clip_eps": (0.1, 0.4),
    "target_kl": (0.003, 0.1),
    "cg_damping": (0.01, 1.0),
    "vf_rate_factor": (0.5, 10.0),
    "initial_std": (0.25, 2.0),
    "input_spread": (0.3, 3.0),
}
# With continuous actions, a larger entropy bonus makes the standard deviation grow without bound.
CONTINUOUS_ENT_COEF_RANGE = (1e-5, 0.01)
# With `target_entropy` the bonus adapts, and `ent_coef` is only its value at that entropy.
TARGETED_ENT_COEF_RANGE = (1e-3, 1.0)
# A good learning rate depends on the algorithm and optimiser, so its range is around the default.
LEARNING_RATE_KEYS = ("learning_rate", "vf_learning_rate", "q_learning_rate")
LEARNING_RATE_FACTOR = 8
# These set an effective horizon of 1 / (1 − value), so they are searched in log(1 − value).
HORIZON_KEYS = ("gamma", "gae_lambda")
# A positive range whose bounds differ by at least this factor is searched on a log scale.
LOG_SCALE_RATIO = 5
MAX_CHOICES = 1000


@dataclass(frozen=True, repr=False)
class Range:
    """A numeric interval, including its bounds.

    Attributes:
        low: The lowest value.
        high: The highest value.
        is_integer: Whether values are rounded to integers.
        is_horizon: Whether positions are uniform in log(1 − value).
    """

    low: float
    high: float
    is_integer: bool = False
    is_horizon: bool = False

    @property
    def representative_values(self) -> list[Any]:
        """The two bounds, as they are rounded for a trial."""
        return [self.get_value(0), self.get_value(1)]

    def create_distribution(self, optuna: ModuleType) -> Any:
        """Return the distribution of positions, from the module `optuna`."""
        return optuna.distributions.FloatDistribution(0, 1)

    def get_value(self, position: float) -> float:
        """Return the value at `position` in [0, 1], rounded to three significant digits.

        The rounding keeps a settings file readable, and lets it reproduce the trial exactly.
        """
        low = self._to_search_scale(self.low)
        high = self._to_search_scale(self.high)
        value = self._from_search_scale((1 - position) * low + position * high)
        if self.is_horizon:
            value = 1 - _round_significant(1 - value, 3)
        elif not self.is_integer:
            value = _round_significant(value, 3)
        value = min(max(_round_significant(value, 12), self.low), self.high)
        return round(value) if self.is_integer else value

    def get_position(self, value: Any) -> float:
        """Return the position nearest to `value`, or 0.5 if it is not a number."""
        if not isinstance(value, int | float):
            return 0.5
        low = self._to_search_scale(self.low)
        high = self._to_search_scale(self.high)
        clipped = min(max(value, self.low), self.high)
        return (self._to_search_scale(clipped) - low) / (high - low)

    def __str__(self) -> str:
        return f"{self.low:.4g} to {self.high:.4g}"

    def __repr__(self) -> str:
        # `Search.key` hashes this text, so it does not follow the names of the fields.
        flags = f"is_whole={self.is_integer}, is_horizon={self.is_horizon}"
        return f"Range(low={self.low!r}, high={self.high!r}, {flags})"

    @property
    def _is_log_scale(self) -> bool:
        """Whether the range is wide enough for positions to be uniform in log(value)."""
        return self.low > 0 and self.high >= LOG_SCALE_RATIO * self.low

    def _to_search_scale(self, value: float) -> float:
        """Map `value` to the scale on which positions are uniform."""
        if self.is_horizon:
            return math.log(1 - value)
        return math.log(value) if self._is_log_scale else value

    def _from_search_scale(self, coordinate: float) -> float:
        """Invert `_to_search_scale`."""
        if self.is_horizon:
            return 1 - math.exp(coordinate)
        return math.exp(coordinate) if self._is_log_scale else coordinate


@dataclass(frozen=True, repr=False)
class Choice:
    """A list of values. Optuna gets their indices, since it cannot store values such as lists."""

    values: list[Any]

    @property
    def representative_values(self) -> list[Any]:
        """All the values."""
        return self.values

    def create_distribution(self, optuna: ModuleType) -> Any:
        """Return the distribution of indices, from the module `optuna`."""
        return optuna.distributions.CategoricalDistribution(range(len(self.values)))

    def get_value(self, position: float) -> Any:
        """Return the value at the index `position`."""
        return self.values[int(position)]

    def get_position(self, value: Any) -> int:
        """Return the index of `value`, or 0 if it is not in the list."""
        return self.values.index(value) if value in self.values else 0

    def __str__(self) -> str:
        return " or ".join(map(str, self.values))

    def __repr__(self) -> str:
        # `Search.key` hashes this text, so it does not follow the name of the field.
        return f"Choice(ends={self.values!r})"


type SearchSpace = dict[str, Range | Choice]


def create_search_space(
    spec: AgentSpec,
    fixed_config: Mapping[str, Any],
    search: Mapping[str, Any],
    only: bool,
    total_timesteps: int,
) -> SearchSpace:
    """Combine the default ranges with the user's.

    Args:
        spec: The agent with default settings, which determines the default ranges.
        fixed_config: The settings that are not searched.
        search: By key, a tuple (low, high), a list of values, or None to exclude the key.
        only: Whether to omit the default ranges.
        total_timesteps: The default length of a schedule in a list of values.

    Returns:
        The domain of each searched setting.

    Raises:
        InputError: A key is unknown or also fixed, a domain is invalid, or no setting is left.
    """
    config_class = type(spec.config)
    for key, domain in search.items():
        if key not in config_class.model_fields:
            raise config_class.create_unknown_key_error(key)
        if key in fixed_config and domain is not None:
            raise InputError(f"{key} is in both config and search. Remove it from one of them.")
    domains: dict[str, Any] = {}
    if not only:
        default_ranges = _get_default_ranges(spec)
        domains = {key: bounds for key, bounds in default_ranges.items() if key not in fixed_config}
    domains.update(search)
    space = {
        key: _parse_domain(config_class, key, convert_numpy(domain), total_timesteps)
        for key, domain in domains.items()
        if domain is not None
    }
    if not space:
        raise InputError(
            f"There is nothing to search with search={dict(search)!r:.80} and only={only}. Add a "
            "setting to search, or fix fewer in config."
        )
    return space


def _get_default_ranges(spec: AgentSpec) -> dict[str, tuple[float, float]]:
    """Return the default range of each setting that has an effect in `spec`."""
    settings = spec.get_settings()
    ranges = {}
    for key in LEARNING_RATE_KEYS:
        rate = settings.get(key)
        if isinstance(rate, dict):  # a schedule
            rate = rate.get("start")
        if rate:
            ranges[key] = (rate / LEARNING_RATE_FACTOR, rate * LEARNING_RATE_FACTOR)
    for key, bounds in DEFAULT_RANGES.items():
        if settings.get(key) is not None:
            ranges[key] = bounds
    if "target_kl" in ranges and settings["target_kl"] > ranges["target_kl"][1]:
        ranges["target_kl"] = (settings["target_kl"] / 10, settings["target_kl"] * 2)
    if not spec.spaces.actions.n_continuous:
        ranges.pop("initial_std", None)
    if settings.get("target_entropy") is not None:
        ranges["ent_coef"] = TARGETED_ENT_COEF_RANGE
    elif spec.spaces.actions.n_continuous:
        ranges["ent_coef"] = CONTINUOUS_ENT_COEF_RANGE
    return ranges


def _parse_domain(
    config_class: type[Config], key: str, domain: Any, total_timesteps: int
) -> Range | Choice:
    """Convert a value of the `search` argument, with `config_class` validating its contents."""
    if isinstance(domain, list | range) and 0 < len(domain) <= MAX_CHOICES:
        values = []
        for value in domain:
            config = {key: convert_numpy(value)}
            config = with_schedule_lengths(config_class, config, total_timesteps)
            values.append(config_class(**config).model_dump(mode="json")[key])
        return Choice(values)
    if isinstance(domain, tuple) and len(domain) == 2:
        low, high = (getattr(config_class(**{key: bound}), key) for bound in domain)
        if {type(low), type(high)} <= {int, float} and low < high:
            is_horizon = key in HORIZON_KEYS and high < 1
            return Range(low, high, is_integer=type(low) is int, is_horizon=is_horizon)
    raise InputError(
        f"search[{key!r}] must be a range from low to high such as (0.1, 0.5), or a list of up to "
        f"{MAX_CHOICES:,} values such as [4, 8, 16]; got {domain!r:.80}."
    )


def _round_significant(value: float, n_digits: int) -> float:
    """Round `value` to `n_digits` significant decimal digits."""
    return float(f"{value:.{n_digits}g}")
