"""One `Trainer.train` call: the training loop, with the monitor and callbacks after each chunk."""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, override

import numpy as np

from policygrad.errors import InputError, PolicygradWarning
from policygrad.fork_guard import check_not_forked
from policygrad.monitoring import advice
from policygrad.monitoring.monitor import Monitor
from policygrad.monitoring.progress import ShowProgress, show_progress
from policygrad.training.chunks import Chunk
from policygrad.training.loop import TrainingLoop
from policygrad.training.runner import Runner
from policygrad.training.signals import handle_interrupts
from policygrad.training.snapshot import Snapshot

# Gets each update's metrics. It returns False to stop the run.
type BoundCallback = Callable[[dict[str, Any]], Any]


class MonitoredLoop(TrainingLoop):
    """Trains `runner`, and passes each update to `monitor` and the callbacks.

    Attributes:
        must_stop: Set it, from any thread, to end `train` after the current chunk.
    """

    def __init__(self, runner: Runner, monitor: Monitor) -> None:
        super().__init__(runner)
        self.must_stop = False
        self._monitor = monitor
        self._callbacks: Sequence[BoundCallback] = ()
        self._show_progress: ShowProgress | None = None
        self._current_row: dict[str, Any] | None = None  # the metrics that callbacks are given
        self._has_checked_settings = False

    def train(self, n_steps: int, callbacks: Sequence[BoundCallback], progress: bool) -> None:
        """Train for `n_steps` more steps with `callbacks`, and with a bar if `progress` is true.

        A checkpoint is written however the call ends.

        Raises:
            InputError: If the run is training already.
        """
        runner = self.runner
        monitor = self._monitor
        if runner.is_training:
            raise InputError("This trainer is training already; a callback cannot call train.")
        check_not_forked()
        batch_steps = runner.open().run_spec.batch.typical_step_count
        start = runner.snapshot.timesteps
        goal = start + n_steps
        for text in advice.get_training_warnings(runner.spec, runner.state, goal, batch_steps):
            warnings.warn(text, PolicygradWarning, stacklevel=3)
        with contextlib.ExitStack() as stack:
            stack.enter_context(runner.group.monitor_peers())
            shared_facts = {"monitor": monitor.config.model_dump(), "steps to do": n_steps}
            runner.prepare_training(bool(monitor.config.eval_every), shared_facts)
            self._interrupts = stack.enter_context(handle_interrupts(monitor.directory is not None))
            with self._interrupts.deferred:
                monitor.start(runner.state, goal)
            monitor.offer_starting_policy()
            self._show_progress = None
            if progress:
                self._show_progress = stack.enter_context(show_progress(start, goal))
            self._callbacks = callbacks
            self.must_stop = False
            runner.is_training = True
            try:
                self.run_until(goal, self._should_stop)
            finally:
                runner.is_training = False
                self._callbacks = ()  # they refer to the trainer, which would then outlive its use
                with self._interrupts.deferred:
                    monitor.save_checkpoint(runner.state)

    def log(self, values: Mapping[str, Any]) -> None:
        """Add a callback's `values` to the metrics of the update that it is given.

        Raises:
            InputError: If no callback is running.
        """
        if self._current_row is None:
            raise InputError("log adds to the row of an update, so call it from a callback.")
        self._monitor.add_metrics(self._current_row, values)

    def _should_stop(self) -> bool:
        """Return whether a stop was requested, or the target score was reached."""
        return self.must_stop or self.runner.snapshot.timesteps >= self._monitor.goal

    @override
    def _run_chunk(self, remaining_steps: int) -> Chunk:
        n_steps = self._monitor.count_steps_to_next_event(self.runner.snapshot.timesteps)
        chunk = self.runner.advance(n_steps, needs_states=bool(self._callbacks))
        if not self._has_checked_settings:  # after an update, whose errors are then reported first
            self._has_checked_settings = True
            self.runner.warn_of_unread_settings()
        return chunk

    @override
    def _commit_chunk(self, chunk: Chunk) -> Chunk:
        # Callbacks see the trainer as it was at each update, and their changes apply from there.
        runner = self.runner
        monitor = self._monitor
        chunk = monitor.truncate_at_target(chunk)
        last = len(chunk) - 1
        index = last
        earlier_updates = islice(chunk, last) if self._callbacks else ()
        try:
            for index, metrics in enumerate(earlier_updates):
                fetch_state = partial(chunk.get_state_after, index)
                runner.snapshot = Snapshot(
                    fetch_state, metrics["timesteps"], runner.snapshot.device
                )
                self._run_callbacks(metrics)
                if self.must_stop or runner.open().changes.has_reassigned_attribute():
                    break
            else:
                index = last
                runner.set_state(chunk.state)
                monitor.evaluate_if_due(chunk)
                if self._callbacks:
                    runner.set_state(chunk.state)  # which now has the evaluation's metrics
                    self._run_callbacks(chunk.get_metrics(last))
        finally:
            with self._interrupts.deferred:
                chunk = chunk.truncate_after(index)
                runner.set_state(chunk.state)
                monitor.record(chunk)
        monitor.check_health(chunk)
        if self._show_progress and not chunk.error:
            self._show_progress(runner.state.metrics)
        return chunk

    def _run_callbacks(self, metrics: dict[str, Any]) -> None:
        """Call each callback with `metrics`, and set `must_stop` if any returns False."""
        self._current_row = metrics
        try:
            for callback in self._callbacks:
                result = callback(metrics)
                if result is False or result is np.False_:
                    self.must_stop = True
        finally:
            self._current_row = None
