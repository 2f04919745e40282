"""`check_env`: finding problems that would harm training, by running an env with random actions."""

import contextlib
import re
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium.utils.env_checker import check_env as gymnasium_check

from policygrad.envs.source import EnvSource, find_env
from policygrad.envs.step_cost import play_random_steps
from policygrad.envs.vector.batch import EnvBatch, LateMaskError
from policygrad.errors import EnvError
from policygrad.settings.config import Config
from policygrad.settings.model import validate_integer
from policygrad.spaces.entities import EntitySettings
from policygrad.spaces.kinds import get_space_kind
from policygrad.spaces.nesting import format_path

MAX_SECONDS = 10
REPLAY_STEPS = 50
# Observations and rewards of a magnitude outside this range need normalization.
MIN_SCALE = 1e-3
MAX_SCALE = 1e3
# Messages of Gymnasium's checker about things that policygrad handles itself.
IGNORED_MESSAGE_PATTERN = re.compile(
    r"infinity|symmetric and normalized|unwrapped version|render|shares? an object"
    r"|does not provide an? `(seed|options)`",
    re.I,
)


class Finding(NamedTuple):
    """One problem of an env. An error prevents training, and a warning may harm it."""

    level: Literal["error", "warning"]
    text: str


@dataclass
class EnvReport:
    """The result of `check_env`. Print it for a summary.

    Attributes:
        name: The env's name.
        observation_space: The observation space, as text.
        action_space: The action space, as text.
        masked: Whether the env provides action masks.
        time_limit: The maximum episode length, if the env declares one.
        n_steps: The number of random steps taken.
        returns: The return of each episode that finished.
        steps_per_second: The speed of one copy, stepped from Python.
        findings: The errors and warnings.
    """

    name: str
    observation_space: str
    action_space: str
    masked: bool
    time_limit: int | None
    n_steps: int = 0
    returns: list[float] = field(default_factory=list)
    steps_per_second: float = 0.0
    findings: list[Finding] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.level != "error" for finding in self.findings)

    def add(self, level: Literal["error", "warning"], text: str) -> None:
        """Add the finding `text` with the severity `level`, unless the report already has it."""
        if Finding(level, text) not in self.findings:
            self.findings.append(Finding(level, text))

    def __str__(self) -> str:
        fields = {
            "env": self.name,
            "observations": self.observation_space,
            "actions": self.action_space + (", masked" if self.masked else ""),
            "time limit": f"{self.time_limit:,} steps" if self.time_limit else "none declared",
        }
        if self.returns:
            mean_return = np.mean(self.returns)
            fields["random play"] = f"return {mean_return:.4g}, over {len(self.returns):,} episodes"
        if self.steps_per_second:
            fields["speed"] = f"{self.steps_per_second:,.0f} steps/s, stepped alone from Python"
        lines = [f"{name:13} {' '.join(text.split())}" for name, text in fields.items()]
        findings = [f"{level}: {text}" for level, text in self.findings]
        return "\n".join([*lines, "", *(findings or ["Nothing found that would hurt training."])])


def check_env(env: Any, n_steps: int = 2000, **options: Any) -> EnvReport:
    """Run an env with random actions, and report any problem that would harm training.

    Args:
        env: An env in any form that `Trainer` accepts.
        n_steps: The number of steps to take. The check stops earlier after 10 seconds.
        **options: `env_kwargs` and `wrappers`, as for `Trainer`; and the settings `entity_inputs`,
            `pointer_input` and `pointer_action`, so that actions index only real entities.

    Returns:
        A report with the env's spaces, speed, random-policy returns and findings.

    Raises:
        InputError: If an argument is invalid, or the env is not supported.
        EnvError: If creating the env, or its first reset, raises an exception.
    """
    n_steps = validate_integer("n_steps", n_steps, 1)
    settings = {name: options.pop(name) for name in EntitySettings._fields if name in options}
    source = find_env(env, options.pop("env_kwargs", None), **options)
    if settings:
        entity_settings = EntitySettings.from_settings(dict(Config(**settings)))
        source = replace(source, spaces=source.spaces.with_entities(entity_settings))
    report = EnvReport(
        name=source.name,
        observation_space=str(source.spaces.observations.space),
        action_space=str(source.spaces.actions.space),
        masked=source.spaces.masked,
        time_limit=source.time_limit,
    )
    try:
        with contextlib.closing(source.open_batch(1)) as envs:
            _check_random_steps(envs, n_steps, report)
            if _record_seeded_steps(envs) != _record_seeded_steps(envs):
                report.add(
                    "warning",
                    "The same seed and actions gave different episodes, so runs will not repeat. "
                    "Call super().reset(seed=seed), and draw only from self.np_random.",
                )
    except LateMaskError:
        return check_env(source.with_late_masks(), n_steps)
    except EnvError as error:
        report.add("error", str(error))
    if report.ok and source.factory and not source.agent_ids:
        _run_gymnasium_checker(source, report)
    return report


class _ValueRange:
    """The elementwise minimum and maximum of all batches seen so far."""

    def __init__(self) -> None:
        self.low: float | np.ndarray = np.inf
        self.high: float | np.ndarray = -np.inf

    @property
    def max_magnitude(self) -> float:
        """The largest absolute value of any element."""
        return max(np.abs(self.low, dtype=float).max(), np.abs(self.high, dtype=float).max())

    def update(self, batch: np.ndarray) -> None:
        """Extend the range to include each row of `batch`."""
        if len(batch):
            self.low = np.minimum(self.low, batch.min(0))
            self.high = np.maximum(self.high, batch.max(0))


def _check_random_steps(envs: EnvBatch, n_steps: int, report: EnvReport) -> None:
    """Take `n_steps` random steps, and add their statistics and findings to `report`."""
    buffer = envs.buffer
    reward_range = _ValueRange()
    observation_ranges = [_ValueRange() for _ in buffer.observation]
    episode_returns = np.zeros(envs.size)
    durations = []
    has_truncated = False
    for duration in play_random_steps(envs, n_steps, MAX_SECONDS):
        durations.append(duration)
        report.n_steps += int(np.count_nonzero(~buffer.skipped))
        reward_range.update(buffer.reward)
        episode_returns += buffer.reward
        done = buffer.done
        has_truncated |= bool(buffer.truncated.any())
        report.returns += episode_returns[done].tolist()
        episode_returns[done] = 0
        pairs = zip(buffer.observation, buffer.final_observation, strict=True)
        arrays = [np.concat([current, final[done]]) for current, final in pairs]
        for index, value_range in enumerate(observation_ranges):
            presence_index = envs.spaces.observations.inputs[index].presence_index
            values = arrays[index]
            value_range.update(values if presence_index is None else values[arrays[presence_index]])
    # The first step may compile or load something.
    report.steps_per_second = envs.size / float(np.mean(durations[1:] or durations))
    _check_observations(envs, observation_ranges, report)
    _check_reward_scale(reward_range.max_magnitude, report)
    # Gymnasium's TimeLimit wrapper does not apply to a multi-agent game.
    if envs.time_limit is None and envs.spaces.n_agents == 1:
        _check_episode_ends(len(durations), has_truncated, report)


def _check_reward_scale(max_magnitude: float, report: EnvReport) -> None:
    """Warn if all rewards were zero, or the largest was very small or very large."""
    if max_magnitude == 0:
        report.add(
            "warning",
            "Random actions earned no reward, so learning has little to start from. "
            "Consider rewarding progress too.",
        )
    elif not MIN_SCALE <= max_magnitude <= MAX_SCALE:
        message = f"The largest reward is {max_magnitude:.3g}. Keep normalize_rewards on."
        report.add("warning", message)


def _check_episode_ends(step_count: int, has_truncated: bool, report: EnvReport) -> None:
    """Warn if an env without a declared time limit may have episodes that never end."""
    if not report.returns:
        report.add(
            "warning",
            f"There is no time limit, and no episode ended in {step_count:,} steps. Evaluation "
            "and whole-episode batches will run to episode_cap. Wrap the env in "
            "gymnasium.wrappers.TimeLimit.",
        )
    elif not has_truncated:
        report.add(
            "warning",
            "There is no TimeLimit wrapper. If a policy can avoid ending an episode, add one.",
        )


def _check_observations(envs: EnvBatch, ranges: list[_ValueRange], report: EnvReport) -> None:
    """Warn of each observation array that left its space, or has an extreme scale."""
    observations = envs.spaces.observations
    for index, observed in enumerate(ranges):
        if np.all(observed.low > observed.high):  # a set that was always empty
            continue
        space = observations.leaves[index]
        name = format_path("observation", observations.paths[index])
        extent = f"from {np.min(observed.low):.4g} to {np.max(observed.high):.4g}"
        if get_space_kind(space) == "Box":
            with np.errstate(over="ignore"):
                low = space.low.astype(np.result_type(observed.low))
                high = space.high.astype(np.result_type(observed.low))
            if (observed.low < low).any() or (observed.high > high).any():
                message = f"{name} went outside its space, {extent}. Widen the bounds, or clip."
                report.add("warning", message)
        magnitude = observed.max_magnitude
        is_extreme = magnitude and not MIN_SCALE <= magnitude <= MAX_SCALE
        if observations.inputs[index].kind == "number" and is_extreme:
            report.add("warning", f"{name} has an extreme scale, {extent}. Keep normalize_obs on.")


def _record_seeded_steps(envs: EnvBatch) -> list[bytes]:
    """Return the bytes of the observations and rewards of a short run with fixed seeds."""
    recorded = []
    for _ in play_random_steps(envs, REPLAY_STEPS, MAX_SECONDS):
        for array in (*envs.buffer.observation, envs.buffer.reward):
            recorded.append(array.tobytes())
    return recorded


def _run_gymnasium_checker(source: EnvSource, report: EnvReport) -> None:
    """Add the relevant warnings and errors of Gymnasium's env checker to `report`."""
    assert source.factory is not None
    if source.spaces.has_mask_array:  # its checker would take illegal actions
        return
    with (
        contextlib.closing(source.factory()) as env,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        try:
            gymnasium_check(env, skip_render_check=True, skip_close_check=True)
            errors = []
        except Exception as error:
            errors = [str(error) or type(error).__name__]
    for message in [str(warning.message) for warning in caught] + errors:
        if not IGNORED_MESSAGE_PATTERN.search(message):
            plain_text = re.sub(r"\x1b\[\d+m|WARN: ", "", message)
            report.add("warning", f"Gymnasium's checker: {plain_text}")
