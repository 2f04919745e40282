"""The training loop of trainers and studies."""

from collections.abc import Callable

from policygrad.training.chunks import Chunk
from policygrad.training.runner import Runner


class TrainingLoop:
    """Advances `runner` chunk by chunk. A subclass can shorten the chunks, and act on each."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def run_until(self, goal: int, should_stop: Callable[[], bool]) -> None:
        """Train until the run has `goal` steps, or `should_stop` returns true in any process.

        Raises:
            NonFiniteError: If an update is rejected. The accepted ones before it are kept.
            EnvError: If an env fails.
        """
        runner = self.runner
        while not runner.group.reduce_max(runner.snapshot.timesteps >= goal or should_stop()):
            chunk = self._run_chunk(goal - runner.snapshot.timesteps)
            if chunk:
                chunk = self._commit_chunk(chunk)
            if chunk.error:
                raise chunk.error

    def _run_chunk(self, remaining_steps: int) -> Chunk:
        """Return the next chunk, of at most `remaining_steps` rounded up to a batch."""
        return self.runner.advance(remaining_steps)

    def _commit_chunk(self, chunk: Chunk) -> Chunk:
        """Make the last state of `chunk` current, and return the part of it that was kept."""
        self.runner.set_state(chunk.state)
        return chunk
