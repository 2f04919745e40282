"""Rough estimates of what an update costs. Work is counted in parameters × steps × passes."""

from dataclasses import dataclass

CPU_WORK_PER_SECOND = 10**10
# The minimum time of an env step or a gradient step on a GPU: some dozens of kernel launches.
GPU_STEP_SECONDS = 1e-4


@dataclass(frozen=True)
class Workload:
    """The size of one update.

    Attributes:
        size: The work of one step in one pass.
        n_passes: How often the update passes over the batch.
        n_steps: The steps in the batch.
        minibatch_size: The steps of one gradient.
        sequential_steps: The env steps and gradient steps, each of which waits for the previous.
    """

    size: int
    n_passes: int
    n_steps: int
    minibatch_size: int
    sequential_steps: int

    @classmethod
    def estimate(
        cls,
        size: int,
        n_steps: int,
        n_envs: int,
        n_passes: int,
        minibatch_size: int | None,
        window: int,
    ) -> Workload:
        """Return the workload of a policy and a critic.

        Args:
            size: The work of one step in one pass.
            n_steps: The steps in the batch.
            n_envs: The envs that collect them in parallel.
            n_passes: How often the update passes over the batch.
            minibatch_size: The steps of one gradient, or None for all.
            window: The consecutive steps that a gradient flows back through.
        """
        minibatch_size = min(minibatch_size or n_steps, n_steps)
        gradient_steps = 2 * n_passes * -(-n_steps // minibatch_size)
        sequential_steps = n_steps // n_envs + window * gradient_steps
        return cls(size, n_passes, n_steps, minibatch_size, sequential_steps)

    @property
    def work_per_step(self) -> int:
        """The work of one step in all passes."""
        return self.size * self.n_passes

    @property
    def minibatch_work(self) -> int:
        """The work of one gradient."""
        return self.size * self.minibatch_size

    @property
    def work(self) -> int:
        """The work of the whole update."""
        return self.work_per_step * self.n_steps

    @property
    def min_gpu_seconds(self) -> float:
        """The update's time on a GPU if only kernel launches count."""
        return GPU_STEP_SECONDS * self.sequential_steps

    def is_faster_on_gpu(self, n_runs: int, n_cores: int) -> bool:
        """Return whether `n_runs` such runs are faster on a GPU than on `n_cores`, two for each."""
        round_count = -(-n_runs // max(n_cores // 2, 1))
        return round_count * self.work / CPU_WORK_PER_SECOND > self.min_gpu_seconds
