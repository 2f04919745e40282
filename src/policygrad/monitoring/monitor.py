"""Monitoring a run: evaluation, the target score, health checks, logs and checkpoints."""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from policygrad.checkpoint.file_format import BEST, LATEST
from policygrad.checkpoint.files import write_with_fallback
from policygrad.checkpoint.metadata import RunRecord, serialize_checkpoint
from policygrad.checkpoint.run_directory import RunDirectory
from policygrad.checkpoint.settings_file import create_run_settings
from policygrad.collectors.running_stats import EPISODE_WINDOW, MIN_CURRENT_EPISODES
from policygrad.envs.record import EnvRecord, get_revisions
from policygrad.errors import HealthWarning, InputError
from policygrad.monitoring import advice
from policygrad.monitoring.best import BestCheckpoint, ScoreMeasure
from policygrad.monitoring.callback_metrics import CallbackMetrics
from policygrad.monitoring.health import HealthChecker, get_cluster_size
from policygrad.monitoring.logs import MetricsLog
from policygrad.settings.monitor import MonitorConfig
from policygrad.training.chunks import Chunk
from policygrad.training.runner import Runner
from policygrad.training.state import State

DEFAULT_CHECKPOINT_SECONDS = 30
# The scores of an evaluation that are logged, with the prefix "eval_".
LOGGED_SCORES = ("mean_reward", "std_reward", "mean_length", "success_rate")


class Monitor:
    """Watches the updates of one run.

    Args:
        config: The user's `monitor` settings.
        runner: The run.
        directory: Receives the logs and checkpoints, or None.
        record: The progress so far, as a resumed run's checkpoint has it.

    Attributes:
        goal: The timesteps at which the current or interrupted `train` call ends.
        seconds: The training time so far.
        has_reached_target: Whether the last `train` call ended at `target_score`.
    """

    def __init__(
        self,
        config: MonitorConfig,
        runner: Runner,
        directory: RunDirectory | None,
        record: RunRecord,
    ) -> None:
        self.config = config
        self.directory = directory
        self.goal = record.goal
        self.seconds = record.seconds
        self.has_reached_target = False
        self._runner = runner
        options = runner.options
        self._record = record.model_copy(
            update={"n_workers": options.n_workers, "has_eval_env": options.eval_env is not None}
        )
        self._requested_goal = record.asked
        self._evaluated_at = record.evaluated_at
        self._health = HealthChecker(runner.spec)
        self._has_warned_of_greedy_gap = False
        self._log: MetricsLog | None = None
        self._unwritten_rows: list[dict[str, Any]] = []
        self._callback_metrics = CallbackMetrics()
        self._best: BestCheckpoint | None = None
        # The env of the next scores, its revisions, and the episode count when it last changed.
        self._env_record = runner.env_record
        self._revisions: dict[str, int] | None = None
        self._episodes_at_change = -math.inf
        # For a policy that was trained or cloned before: its score in training, or else NaN.
        is_pretrained = record.is_from_checkpoint and not record.seconds
        self._starting_score = math.nan if is_pretrained else None

    def start(self, state: State, goal: int) -> None:
        """Begin a `train` call from `state` to `goal`, and write the run's files.

        Raises:
            InputError: If the run directory has been closed.
        """
        if goal > state.timesteps:  # `train(0)` keeps the goal of an interrupted run
            self.goal = goal
            self._requested_goal = goal
            self.has_reached_target = False
        self._detect_env_change(state)
        self._recorded_time = time.perf_counter()
        self._saved_time = self._recorded_time
        self._saved_timesteps = state.timesteps
        if self.directory is None:
            return
        if not self.directory.is_open:
            raise InputError("This trainer has closed its run directory. Use Trainer.resume.")
        self._env_record = self._runner.create_env_record()
        latest = self.directory.path / LATEST
        # A new run's checkpoint is written first, since all else can be rebuilt from it. Later the
        # settings are, since `resume` follows them where the two differ.
        if not latest.exists():
            self._save(latest, state)
        self.directory.write_settings(self._create_settings())
        self._save(latest, state)
        if self._log is None:
            self._log = MetricsLog(self.directory.path, state.timesteps)
            if not self._runner.is_env_changed:
                for row in self._log.earlier_rows:
                    self._health.check_row(row)
            measure = ScoreMeasure.from_records(self.create_run_record(), self._env_record)
            self._best = BestCheckpoint(self.directory.path / BEST, measure)

    def offer_starting_policy(self) -> None:
        """Make a policy that was cloned or trained before the first candidate for the best."""
        score = self._starting_score
        self._starting_score = None
        if score is None or self._best is None:
            return
        config = self.config
        if config.eval_every:
            score = self.evaluate(config.eval_episodes, 0, config.eval_deterministic)["mean_reward"]
        state = self._runner.state
        self._best.offer(score, partial(self._save_best, lambda: state, self._env_record, score))

    def record_imitation(self, clone_score: float) -> None:
        """Note that the policy is now a clone whose return is `clone_score`."""
        self._starting_score = clone_score
        self._record = self._record.model_copy(update={"has_imitated": True})

    def count_steps_to_next_event(self, timesteps: int) -> int:
        """Return the steps from `timesteps` to the next evaluation, checkpoint or goal."""
        periods = filter(None, [self.config.eval_every, self.config.checkpoint_every])
        return min([self.goal - timesteps, *(period - timesteps % period for period in periods)])

    def truncate_at_target(self, chunk: Chunk) -> Chunk:
        """Return `chunk` up to the first update whose training return reaches `target_score`."""
        target = self.config.target_score
        if target is None or self.config.eval_every or not self._can_recompute_states():
            return chunk
        for index, score in enumerate(_get_training_scores(chunk)):
            if score >= target:
                return chunk.truncate_after(index)
        return chunk

    def evaluate_if_due(self, chunk: Chunk) -> None:
        """Add an evaluation to `chunk` if it has passed a multiple of `eval_every`."""
        timesteps = chunk.state.timesteps
        if _has_passed_multiple(self._evaluated_at, timesteps, self.config.eval_every):
            scores = self.evaluate(self.config.eval_episodes, 0, self.config.eval_deterministic)
            names = *LOGGED_SCORES, *self._runner.spec.config.tracked_info.metric_names
            chunk.add_evaluation({f"eval_{name}": scores[name] for name in names if name in scores})
            self._evaluated_at = timesteps

    def add_metrics(self, row: dict[str, Any], values: Mapping[str, Any]) -> None:
        """Add a callback's `values` to `row`, the metrics of one update, and to its log entry."""
        self._callback_metrics.add(row, values)

    def record(self, chunk: Chunk) -> None:
        """Log `chunk`, compare its scores with the best and the target, and save if due."""
        now = time.perf_counter()
        state = chunk.state
        self.seconds += now - self._recorded_time
        self._recorded_time = now
        scores, first_index = self._get_candidate_scores(chunk)
        if self._best is not None:
            self._offer_scores(self._best, chunk, scores, first_index)
        self._detect_env_change(state)
        target = self.config.target_score
        if target is not None and scores and scores[-1] >= target:
            self.goal = state.timesteps
            self.has_reached_target = True
        if self._log is not None:
            self._log_chunk(chunk)
        self._callback_metrics.pending.clear()
        period = self.config.checkpoint_every
        is_overdue = period is None and now - self._saved_time > DEFAULT_CHECKPOINT_SECONDS
        if is_overdue or _has_passed_multiple(self._saved_timesteps, state.timesteps, period):
            self.save_checkpoint(state)

    def check_health(self, chunk: Chunk) -> None:
        """Issue a `HealthWarning` for each new sign of failure in `chunk`."""
        if self.config.health_checks and not self._is_after_env_change(chunk.before):
            for message in self._health.check_chunk(chunk):
                warnings.warn(message, HealthWarning, stacklevel=4)

    def evaluate(
        self, n_episodes: int, seed: int, deterministic: bool, env: Any = None, rule: Any = None
    ) -> dict[str, Any]:
        """Return the run's scores, and warn once if greedy actions do far worse than training.

        `n_episodes`, `seed`, `deterministic`, `env` and `rule` are as in `Trainer.evaluate`.
        """
        runner = self._runner
        scores = runner.evaluate(n_episodes, seed, deterministic, env, rule)
        is_comparable = deterministic and env is None and not self._record.has_eval_env
        is_due = self.config.health_checks and not self._has_warned_of_greedy_gap
        if is_comparable and is_due and not self._is_after_env_change(runner.state):
            cluster_size = get_cluster_size(runner.spec)
            text = advice.describe_greedy_gap(runner.state.metrics, scores, cluster_size)
            if text:
                self._has_warned_of_greedy_gap = True
                warnings.warn(text, HealthWarning, stacklevel=4)
        return scores

    def save_checkpoint(self, state: State) -> None:
        """Write the pending log rows, the best checkpoint, and `state` as the latest."""
        self._saved_time = time.perf_counter()
        self._saved_timesteps = state.timesteps
        if self.directory is None:
            return
        self._write_rows([])
        if self._best is not None:
            self._best.flush()
        self._save(self.directory.path / LATEST, state)

    def create_run_record(self, score: float | None = None) -> RunRecord:
        """Return the run's progress for a checkpoint, with the `score` of a best one."""
        progress = {
            "goal": self.goal,
            "asked": self._requested_goal,
            "seconds": self.seconds,
            "evaluated_at": self._evaluated_at,
            "score": score,
            "monitor": self.config.model_dump(),
            "eval_env": self._runner.evaluator.create_eval_env_record(),
        }
        return self._record.model_copy(update=progress)

    def _create_settings(self) -> dict[str, Any]:
        """Return the contents of the run's `config.yaml`."""
        spec = self._runner.spec
        return create_run_settings(
            algorithm=spec.algorithm.name,
            seed=spec.seed,
            config=spec.get_settings(),
            custom_parts=spec.custom_part_names,
            env=self._env_record,
            run=self.create_run_record(),
        )

    def _can_recompute_states(self) -> bool:
        """Return whether updates repeat exactly, so that a chunk's inner states are available."""
        return self._runner.open().run_spec.placement.kind == "cpu"

    def _get_candidate_scores(self, chunk: Chunk) -> tuple[list[float], int]:
        """Return the scores of consecutive states of `chunk`, and the index of the first."""
        last = len(chunk) - 1
        if self.config.eval_every:
            return [chunk.evaluation["eval_mean_reward"]] if chunk.evaluation else [], last
        scores = _get_training_scores(chunk)
        if last > 0 and not self._can_recompute_states():
            return scores[-1:], last  # one update later than the policy that scored, but available
        # Training's episodes were played by the policy from before the update that reports them.
        return scores, -1

    def _offer_scores(
        self, best: BestCheckpoint, chunk: Chunk, scores: list[float], first_index: int
    ) -> None:
        """Offer the state behind each of `scores` to `best`."""
        # For a while after a change of the env, the training return covers earlier episodes too.
        lag = max(chunk.status.current_episode_count.tolist()) + self._runner.spec.config.n_envs
        is_current = chunk.before.episodes >= self._episodes_at_change + lag
        is_final = bool(self.config.eval_every) or is_current
        for index, score in enumerate(scores, first_index):
            if score >= best.score:
                get_state = partial(chunk.get_state_after, index)
                save = partial(self._save_best, get_state, self._env_record, score)
                best.offer(score, save, is_final)

    def _detect_env_change(self, state: State) -> None:
        """Restart the comparisons of scores after `call_envs` or new `env_params`."""
        previous = self._revisions
        self._revisions = get_revisions(self._runner.open().source)
        if previous in (None, self._revisions):
            return
        self._episodes_at_change = state.episodes
        self._health = HealthChecker(self._runner.spec)
        if self._best is not None:
            self._env_record = self._runner.create_env_record()
            if not (self.config.eval_every and self._record.has_eval_env):
                self._best.restart()

    def _is_after_env_change(self, state: State) -> bool:
        """Return whether the training metrics include episodes from before an env change."""
        is_new = self._revisions not in (None, get_revisions(self._runner.open().source))
        lag = EPISODE_WINDOW + self._runner.spec.config.n_envs
        return is_new or state.episodes < self._episodes_at_change + lag

    def _log_chunk(self, chunk: Chunk) -> None:
        """Write the periodic rows of `chunk`, and any with evaluation or callback metrics."""
        pending = self._callback_metrics.pending
        indices = set(chunk.select_logged_indices(self.config.log_every))
        if chunk.evaluation or chunk.state.timesteps >= self.goal:
            indices.add(len(chunk) - 1)
        if pending:
            indices.update(index for index, steps in enumerate(chunk.timesteps) if steps in pending)
        if indices:
            rows = map(chunk.get_metrics, sorted(indices))
            self._write_rows([row | pending.get(row["timesteps"], {}) for row in rows])

    def _write_rows(self, rows: list[dict[str, Any]]) -> None:
        """Append `rows` to the log.

        If that fails they are kept, so no checkpoint gets ahead of it.
        """
        log = self._log
        assert log is not None
        self._unwritten_rows += [row | {"seconds": round(self.seconds, 3)} for row in rows]
        log.append([row for row in self._unwritten_rows if row["timesteps"] > log.last_timesteps])
        self._unwritten_rows = []

    def _save(self, path: Path, state: State) -> None:
        """Write `state` as a checkpoint of the current env."""
        env = self._runner.create_env_record()
        run = self.create_run_record()
        write_with_fallback(path, serialize_checkpoint(self._runner.spec, state, env, run))

    def _save_best(
        self, get_state: Callable[[], State], env: EnvRecord, score: float, path: Path
    ) -> None:
        """Write the state that reached `score` on `env` as a checkpoint."""
        run = self.create_run_record(score if math.isfinite(score) else None)
        write_with_fallback(path, serialize_checkpoint(self._runner.spec, get_state(), env, run))


def _get_training_scores(chunk: Chunk) -> list[float]:
    """Return each update's `current_reward`, or NaN where it covers too few episodes."""
    counts = chunk.status.current_episode_count.tolist()
    pairs = zip(chunk.get_column("current_reward"), counts, strict=True)
    return [score if count >= MIN_CURRENT_EPISODES else math.nan for score, count in pairs]


def _has_passed_multiple(before: int, after: int, period: int | None) -> bool:
    """Return whether a multiple of `period` lies after `before`, up to and including `after`."""
    return period is not None and after // period > before // period
