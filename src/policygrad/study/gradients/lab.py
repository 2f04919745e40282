"""The gradient lab: the variance and bias of each gradient estimator, for one fixed policy."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from policygrad.algorithms import find_algorithm, get_algorithm_label
from policygrad.algorithms.vpg import VPGConfig
from policygrad.checkpoint.files import write_atomically
from policygrad.envs.jax.tabular import TabularEnv
from policygrad.errors import InputError
from policygrad.monitoring import figures
from policygrad.settings.model import validate_integer
from policygrad.study.gradients.estimators import REFERENCE_ESTIMATOR, Estimator, create_estimators
from policygrad.study.gradients.exact import compute_exact_gradient
from policygrad.study.gradients.moments import GradientMoments
from policygrad.study.gradients.runners import open_runners
from policygrad.study.gradients.sampler import GradientSampler
from policygrad.study.reporting.tables import (
    Table,
    encode_records_as_csv,
    escape_control_characters,
    format_notes,
    replace_unencodable_symbols,
)
from policygrad.training.runner import Runner
from policygrad.training.signals import handle_interrupts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BATCHES = 1_000_000
# The maximum length of `batch_sizes`, and of `lambdas`.
MAX_LIST_LENGTH = 16
# The columns that are plotted against the batch size, with their panels' titles.
PANEL_TITLES = {
    "variance": "variance",
    "signal_to_noise": "signal to noise",
    "angle": "angle to the true gradient, °",
}


@dataclass(frozen=True)
class GradientReport:
    """The result of `measure_gradients`. Printing it gives the table.

    Attributes:
        env: The env's name.
        gamma: The discount factor of the objective J.
        n_batches: The number of batches behind each row.
        gradient_norm: The norm of the true gradient ∇J.
        exact_return: J, if the env is tabular and so ∇J is exact; otherwise None.
        reference_error: The standard error of an estimated ∇J, relative to its norm; else 0.
        rows: For each estimator and batch size: `estimator`, `unbiased`, `episodes`, `variance`,
            `signal_to_noise`, `angle` in degrees, and `bias` ± `bias_error` relative to the norm of
            ∇J. The last two are NaN unless ∇J is exact.
    """

    env: str
    gamma: float
    n_batches: int
    gradient_norm: float
    exact_return: float | None
    reference_error: float
    rows: list[dict[str, Any]]

    def __str__(self) -> str:
        header = ["estimator", "unbiased", "episodes", "variance", "signal/noise", "angle"]
        if self.exact_return is not None:
            header.append("bias")
        rows = [_format_row(row)[: len(header)] for row in self.rows]
        table = Table(f"Gradient estimates on {self.env}", header, rows, n_label_columns=2)
        notes = format_notes(map(replace_unencodable_symbols, self._get_notes()))
        return f"{table.to_text()}\n\n{notes}"

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write `gradients.csv`, and the figure as PNG, SVG and PDF, to the directory `folder`."""
        write_atomically(Path(folder, "gradients.csv"), encode_records_as_csv(self.rows))
        self.plot(*(Path(folder, f"gradients.{extension}") for extension in figures.FORMATS))

    def plot(self, *paths: str | os.PathLike[str]) -> None:
        """Save the figure to each of `paths`, in the format of its extension."""
        has_bias = self.exact_return is not None
        panel_count = len(PANEL_TITLES) + has_bias
        column_count = 2 if has_bias else 3
        with figures.create_panels(panel_count, column_count) as (figure, panels):
            for column, axes in zip(PANEL_TITLES, panels, strict=False):
                self._draw_column(axes, column)
            if has_bias:
                self._draw_biases(panels[-1])
            figure.suptitle(escape_control_characters(f"{self.env}, γ = {self.gamma:g}"))
            figures.add_legend(figure, self._estimator_names)
            for path in paths:
                figures.save_figure(figure, path)

    @property
    def _estimator_names(self) -> list[str]:
        """The distinct estimators of `rows`, in order."""
        return list(dict.fromkeys(row["estimator"] for row in self.rows))

    def _draw_column(self, axes: Axes, column: str) -> None:
        """Plot `column` against the batch size, with a line for each estimator."""
        for index, name in enumerate(self._estimator_names):
            rows = [row for row in self.rows if row["estimator"] == name]
            sizes = [row["episodes"] for row in rows]
            values = [row[column] for row in rows]
            axes.plot(sizes, values, marker="o", markersize=4, **figures.get_line_style(index))
        axes.set(xscale="log", xlabel="episodes in a batch", title=PANEL_TITLES[column])
        all_sizes = list(dict.fromkeys(row["episodes"] for row in self.rows))
        axes.set_xticks(all_sizes, [str(size) for size in all_sizes])
        if column != "angle" and any(row[column] > 0 for row in self.rows):
            axes.set_yscale("log")
            figures.label_log_axis(axes.yaxis)
        axes.set_xticks([], minor=True)

    def _draw_biases(self, axes: Axes) -> None:
        """Plot each estimator's bias with its error bar, at the largest batch size."""
        last_row_by_estimator = {row["estimator"]: row for row in self.rows}
        for index, row in enumerate(last_row_by_estimator.values()):
            color = figures.get_line_style(index)["color"]
            percent = 100 * row["bias"]
            axes.errorbar(index, percent, 100 * row["bias_error"], fmt="o", color=color, capsize=3)
        axes.set(xticks=[], title="bias, % of the true gradient")
        axes.axhline(0, color="black", linewidth=0.8)

    def _get_notes(self) -> list[str]:
        """Return the paragraphs that define the table's columns."""
        notes = [
            f"'Unbiased' is for ∇J, where J is the expected return discounted by γ = {self.gamma:g}"
            f", up to the time limit. Each row is {self.n_batches:,} batches. Variance is summed "
            "over parameters, signal/noise is |∇J|² over the mean squared error, and the angle is "
            "a batch's mean angle to ∇J."
        ]
        if self.exact_return is None:
            notes.append(
                f"|∇J| ≈ {self.gradient_norm:.3g} is itself estimated, from other batches, to "
                f"about {self.reference_error:.0%}. Bias is given for tabular envs only."
            )
        else:
            notes.append(
                f"J = {self.exact_return:.4g} and |∇J| = {self.gradient_norm:.3g} are exact. Bias "
                "is the distance from the mean estimate to ∇J, relative to |∇J|, ± twice the "
                "standard error. A bias within its error is not significant."
            )
        for row in self.rows:
            if row["unbiased"] is None:
                notes.append(
                    f"{row['estimator']} collects its own kind of batch, and its update is scaled "
                    "so that its mean has the norm of ∇J: only its direction is measured."
                )
        if any(row["episodes"] == 1 for row in self.rows):
            notes.append(
                "The mean baseline is omitted at one episode, where it has no others to average."
            )
        return notes


class _Reference(NamedTuple):
    """The true gradient, either exact with its return, or estimated with a standard error."""

    gradient: np.ndarray
    exact_return: float | None
    standard_error: float

    @property
    def norm(self) -> float:
        """The Euclidean norm of `gradient`."""
        return float(np.linalg.norm(self.gradient))


@handle_interrupts()
def measure_gradients(
    env: Any,
    checkpoint: str | os.PathLike[str] | None = None,
    *,
    batch_sizes: Sequence[int] = (1, 4, 16),
    lambdas: Sequence[float] = (0.9, 0.5, 0.0),
    n_batches: int = 500,
    gamma: float | None = None,
    seed: int = 0,
    hidden_sizes: Sequence[int] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    algorithm: Any = None,
    config: Mapping[str, Any] | None = None,
) -> GradientReport:
    """Hold a policy fixed, and measure the variance and bias of the estimators that training uses.

    Args:
        env: The env, as in `Trainer`.
        checkpoint: A checkpoint or run directory that has the policy. By default the policy is new.
        batch_sizes: The numbers of whole episodes in a batch.
        lambdas: The values of GAE's λ. λ = 1 is always measured, as the learned baseline.
        n_batches: The number of batches of each size.
        gamma: The discount factor; by default the checkpoint's, or else 0.99.
        seed: The seed of a new policy, of the critic, and of the episodes.
        hidden_sizes: The hidden layer sizes of a new policy.
        env_kwargs: Keyword arguments for the env's constructor.
        algorithm: An algorithm, as in `Trainer`, whose update direction is measured too.
        config: The settings of `algorithm`.

    Returns:
        A report with a row for each estimator and batch size.

    Raises:
        InputError: An argument is invalid, or the true gradient or the update of `algorithm` is
            zero or not finite.
    """
    n_batches = validate_integer("n_batches", n_batches, 2, MAX_BATCHES)
    validate_integer("The number of batch_sizes", len(batch_sizes), 1, MAX_LIST_LENGTH)
    validate_integer("The number of lambdas", len(lambdas), 0, MAX_LIST_LENGTH)
    sizes = sorted({validate_integer("Each of batch_sizes", size, 1) for size in batch_sizes})
    lambdas = list(dict.fromkeys(VPGConfig(gae_lambda=value).gae_lambda for value in lambdas))
    if config and algorithm is None:
        raise InputError(
            f"config holds the settings of an algorithm to measure; got config={config!r:.80} and "
            "algorithm=None. Pass algorithm too."
        )
    algorithm = algorithm and find_algorithm(algorithm)
    overrides = {"gamma": gamma, "hidden_sizes": hidden_sizes}
    with open_runners(
        env,
        env_kwargs=env_kwargs,
        checkpoint=checkpoint,
        max_episodes=sizes[-1],
        overrides={key: value for key, value in overrides.items() if value is not None},
        seed=seed,
        algorithm=algorithm,
        algorithm_config=config,
    ) as (runner, algorithm_runner):
        env_name = runner.env_record.name
        gamma = runner.spec.config.gamma
        estimators = create_estimators(gamma, lambdas)
        sampler = GradientSampler(runner, gamma, estimators)
        sampler.fit_critic(sizes[-1])
        reference = _compute_exact_reference(runner, sampler)
        if reference is None:
            samples = sampler.sample_gradients(sizes[-1], 2 * n_batches)
            reference = _estimate_reference(samples, estimators)
        if not 0 < reference.norm < math.inf:
            raise InputError(
                f"The policy's gradient on {env_name} has norm {reference.norm:g}, so there is "
                "nothing to measure. Pass a checkpoint whose policy reaches rewards."
            )
        moments_by_size = {}
        for size in sizes:
            samples = sampler.sample_gradients(size, n_batches)
            moments_by_size[size] = GradientMoments.from_samples(samples, reference.gradient)
        rows = [
            _create_row(estimator, size, moments, index, reference)
            for index, estimator in enumerate(estimators)
            for size, moments in moments_by_size.items()
            if size > 1 or estimator.settings != {"baseline": "mean"}
        ]
        if algorithm_runner:
            updates = sampler.sample_updates(algorithm_runner, n_batches)
            rows.append(_create_algorithm_row(get_algorithm_label(algorithm), updates, reference))
    return GradientReport(
        env=env_name,
        gamma=gamma,
        n_batches=n_batches,
        gradient_norm=reference.norm,
        exact_return=reference.exact_return,
        reference_error=reference.standard_error / reference.norm,
        rows=rows,
    )


def _compute_exact_reference(runner: Runner, sampler: GradientSampler) -> _Reference | None:
    """Return the exact gradient, or None unless the env is tabular and the policy is Markov."""
    env = runner.open().source.compiled
    config = runner.spec.config
    if not isinstance(env, TabularEnv) or config.frame_stack > 1 or config.memory:
        return None
    horizon = env.max_episode_steps or config.episode_cap
    value, gradient = compute_exact_gradient(sampler.policy, env, config.gamma, horizon)
    return _Reference(np.asarray(gradient, float), float(value), standard_error=0.0)


def _estimate_reference(
    samples: Iterable[np.ndarray], estimators: Sequence[Estimator]
) -> _Reference:
    """Return the mean of the reference estimator's rows in `samples`."""
    moments = GradientMoments.from_samples(samples)
    index = [estimator.name for estimator in estimators].index(REFERENCE_ESTIMATOR)
    standard_error = math.sqrt(moments.variance[index] / moments.count)
    return _Reference(moments.mean[index], None, standard_error)


def _create_algorithm_row(
    name: str, updates: Iterable[tuple[np.ndarray, int]], reference: _Reference
) -> dict[str, Any]:
    """Return the row of another algorithm, from its update directions and episode counts.

    The norm of an update depends on the algorithm's conventions, so the updates are scaled until
    their mean has the norm of the true gradient.
    """
    episode_counts: list[int] = []

    def iterate_directions() -> Iterator[np.ndarray]:
        for direction, episode_count in updates:
            episode_counts.append(episode_count)
            yield direction

    moments = GradientMoments.from_samples(iterate_directions(), reference.gradient)
    norm = float(np.linalg.norm(moments.mean))
    if not 0 < norm < math.inf:
        raise InputError(
            f"The update of {name} moves the policy by {norm:g}, so it has no direction; expected "
            "a positive, finite distance."
        )
    size = max(round(float(np.mean(episode_counts))), 1)
    estimator = Estimator(name, {}, is_unbiased=None)
    return _create_row(estimator, size, moments.scale(reference.norm / norm), 0, reference)


def _create_row(
    estimator: Estimator, size: int, moments: GradientMoments, index: int, reference: _Reference
) -> dict[str, Any]:
    """Return the report's row for `estimator`, which is at `index` in `moments`."""
    variance = float(moments.variance[index])
    distance = float(np.linalg.norm(moments.mean[index] - reference.gradient))
    squared_error = distance**2 + variance * (1 - 1 / moments.count)
    bias = math.nan
    bias_error = math.nan
    if reference.exact_return is not None:
        bias = distance / reference.norm
        bias_error = 2 * math.sqrt(variance / moments.count) / reference.norm
    return {
        "estimator": estimator.name,
        "unbiased": estimator.is_unbiased,
        "episodes": size,
        "variance": variance,
        "signal_to_noise": reference.norm**2 / squared_error if squared_error else math.inf,
        "angle": float(moments.mean_angle[index]),
        "bias": bias,
        "bias_error": bias_error,
    }


def _format_row(row: Mapping[str, Any]) -> list[str]:
    """Return the table cells of one of `GradientReport.rows`."""
    return [
        replace_unencodable_symbols(row["estimator"]),
        {True: "yes", False: "no", None: "?"}[row["unbiased"]],
        str(row["episodes"]),
        f"{row['variance']:.3g}",
        f"{row['signal_to_noise']:.3g}",
        f"{row['angle']:.0f}°",
        f"{row['bias']:.1%} ± {row['bias_error']:.1%}",
    ]
