"""Recording the learning curve of one run, and deciding at which points to evaluate it."""

import math
from collections.abc import Mapping

from policygrad.envs.credentials import redact_text
from policygrad.study.compare.cell import Cell
from policygrad.study.compare.records import EVALUATION_METRIC, Run

N_CURVE_POINTS = 100
MAX_EPISODES_PER_POINT = 10
# Evaluations along the curve take about this many env steps for each training step.
COMPILED_EVALUATION_RATIO = 10
HOST_EVALUATION_RATIO = 0.5
# A run is split into this many equal intervals, and each gets an evaluation, whatever its cost.
MIN_EVALUATIONS = 10
# A rung is a point at which a trial may be pruned. These are its fractions of `total_timesteps`.
RUNG_FRACTIONS = (1 / 3, 2 / 3)


def get_curve_timesteps(cell: Cell) -> list[int]:
    """Return the timesteps after which a run of `cell` records a point of its curve."""
    total = cell.total_timesteps
    if cell.is_trial:
        return [1, *(math.ceil(fraction * total) for fraction in RUNG_FRACTIONS), total]
    # Ceiling division of integers, which is exact for any total.
    return [1, *(-(-index * total // N_CURVE_POINTS) for index in range(1, N_CURVE_POINTS + 1))]


def get_thresholds_by_timestep(cell: Cell) -> dict[int, float | None]:
    """Return the pruning threshold of each rung of `cell`, by the rung's timestep."""
    return dict(zip(get_curve_timesteps(cell)[1:], cell.pruning_thresholds or (), strict=False))


def get_rung_scores(run: Run, total_timesteps: int) -> list[float | None]:
    """Return the score of `run` at each rung that it reached, out of `total_timesteps`."""
    timesteps = run.curve.get("timesteps", [])
    metric = EVALUATION_METRIC if EVALUATION_METRIC in run.curve else "current_reward"
    scores = run.curve.get(metric, [None] * len(timesteps))
    rung_scores = []
    for fraction in RUNG_FRACTIONS:
        for timestep, score in zip(timesteps, scores, strict=True):
            if (timestep or 0) >= fraction * total_timesteps:
                rung_scores.append(score)
                break
    return rung_scores


class CurveRecorder:
    """Collects the points of the run of `cell` with `seed`, and converts them to a `Run`.

    Attributes:
        seed: The run's seed.
        episodes_per_point: The number of episodes that evaluate a point; 0 for no evaluations.
    """

    def __init__(self, cell: Cell, seed: int) -> None:
        self.seed = seed
        if not cell.is_trial:
            self.episodes_per_point = min(cell.eval_episodes, MAX_EPISODES_PER_POINT)
        elif cell.pruning_thresholds and cell.eval_source:
            self.episodes_per_point = cell.eval_episodes
        else:  # without an evaluation env, a trial is pruned by its training return
            self.episodes_per_point = 0
        self._cell = cell
        self._points: list[dict[str, float]] = [{"timesteps": 0, "seconds": 0, "episodes": 0}]
        self._evaluation_steps = 0.0
        self._last_evaluated_interval = -1

    @property
    def needs_evaluation(self) -> bool:
        """Whether the latest point should be evaluated now."""
        if not self.episodes_per_point or EVALUATION_METRIC in self._points[-1]:
            return False
        total = self._cell.total_timesteps
        timesteps = self._points[-1]["timesteps"]
        if self._cell.is_trial:
            previous = self._points[-2]["timesteps"] if len(self._points) > 1 else timesteps
            return any(previous < fraction * total <= timesteps for fraction in RUNG_FRACTIONS)
        is_compiled = self._cell.scoring_source.compiled is not None
        ratio = COMPILED_EVALUATION_RATIO if is_compiled else HOST_EVALUATION_RATIO
        # The square root spends more of the budget early, where the policy changes fastest.
        budget = ratio * math.sqrt(total * timesteps)
        return self._evaluation_steps <= budget or self._interval > self._last_evaluated_interval

    @property
    def rung_score(self) -> float:
        """The latest point's evaluation score, or without one its training return."""
        point = self._points[-1]
        return point.get(EVALUATION_METRIC, point.get("current_reward", math.nan))

    def add_point(self, metrics: Mapping[str, float], seconds: float) -> None:
        """Record the public `metrics` after `seconds` of training, if they are of a later timestep.

        One large batch may pass several curve timesteps, and is still one point.
        """
        if metrics["timesteps"] > self._points[-1]["timesteps"]:
            point = {name: value for name, value in metrics.items() if not name.startswith("_")}
            self._points.append(point | {"seconds": seconds})

    def add_evaluation(self, mean_reward: float, mean_length: float) -> None:
        """Set the latest point's score to `mean_reward`; `mean_length` gives the steps it cost."""
        self._points[-1][EVALUATION_METRIC] = mean_reward
        self._last_evaluated_interval = self._interval
        self._evaluation_steps += self.episodes_per_point * mean_length

    def to_finished_run(self, score: float | None, checkpoint: bytes | None) -> Run:
        """Return a run with `checkpoint`, and with `score` or else the last training return."""
        if score is None:
            score = self._points[-1].get("current_reward")
        return Run(
            seed=self.seed,
            curve=self._get_columns(),
            score=_to_finite_or_none(score),
            agent=checkpoint,
        )

    def to_pruned_run(self) -> Run:
        """Return a run that has the curve so far, and neither a score nor an error."""
        return Run(seed=self.seed, curve=self._get_columns())

    def to_failed_run(self, error: Exception) -> Run:
        """Return a run that has the curve so far and the text of `error`, without credentials."""
        message = redact_text(f"{type(error).__name__}: {error}", self._cell.source.kwargs)
        return Run(seed=self.seed, curve=self._get_columns(), error=message)

    @property
    def _interval(self) -> int:
        """The index of the run's interval, of `MIN_EVALUATIONS`, that holds the latest point."""
        return int(MIN_EVALUATIONS * self._points[-1]["timesteps"] // self._cell.total_timesteps)

    def _get_columns(self) -> dict[str, list[float | None]]:
        """Return the points as one list for each metric that was ever finite."""
        columns = {}
        for name in dict.fromkeys(name for point in self._points for name in point):
            values = [_to_finite_or_none(point.get(name)) for point in self._points]
            if any(value is not None for value in values):
                columns[name] = values
        return columns


def _to_finite_or_none(value: float | None) -> float | None:
    """Replace NaN and infinity, which JSON cannot store, by None."""
    return value if value is not None and math.isfinite(value) else None
