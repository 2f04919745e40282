"""Behaviour cloning, in rounds of collecting steps and fitting the policy.

A callable teacher acts in the first round. The student acts in the rest, and learns what the
teacher would have done in the states that it reaches (DAgger; Ross et al., 2011). Last, the critic
is fitted to the student's returns, so that the first policy gradients have a valid baseline.
"""

import contextlib
import math
import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from policygrad.checkpoint.weights import reinitialize_extras
from policygrad.collectors.buffer import play_steps
from policygrad.envs.vector.batch import EnvBatch, LateMaskError
from policygrad.errors import InputError, PolicygradWarning
from policygrad.evaluation.policies import AgentPolicy, HostPolicy, RulePolicy
from policygrad.fork_guard import check_not_forked
from policygrad.imitation.config import ImitationConfig
from policygrad.imitation.labels import LabellingPolicy
from policygrad.imitation.recordings import read_recordings
from policygrad.imitation.streams import compute_returns, concatenate_and_pad, to_stream
from policygrad.imitation.supervised import SupervisedTrainer
from policygrad.inference.actor import Actor
from policygrad.maths.raw_rollout import RawRollout
from policygrad.networks.recurrent import RecurrentNetwork
from policygrad.normalization.compensation import adopt_statistics
from policygrad.normalization.normalizers import initialize_statistics
from policygrad.random_streams import Stream, create_generator, draw_env_seeds
from policygrad.training.initial_state import clear_replay
from policygrad.training.memory_estimate import BYTES_PER_MASK_FLAG
from policygrad.training.runner import Runner

N_ROUNDS = 4
# A clone underperforms if its mean return is below the teacher's by more than both this fraction
# of the larger magnitude, and this many standard errors.
UNDERPERFORMANCE_FRACTION = 0.3
UNDERPERFORMANCE_STANDARD_ERRORS = 3
# The number of rows from which the first observation statistics are guessed.
MAX_INITIAL_ROWS = 4096

_jit_adopt_statistics = jax.jit(adopt_statistics)


def imitate(runner: Runner, config: ImitationConfig) -> dict[str, Any]:
    """Make a runner's policy a clone of a teacher, and fit its normalisers and critic.

    Args:
        runner: The runner whose state is replaced. After an error, its state is unchanged.
        config: The teacher and the other arguments.

    Returns:
        A report with `timesteps`, `n_examples` and `loss`; and where they exist `teacher_reward`,
        `clone_reward` and `value_loss`.

    Raises:
        InputError: A callable teacher gets no timesteps, the recordings are invalid, or the steps
            do not fit in memory.
        NonFiniteError: Fitting made a network NaN or infinite.
    """
    check_not_forked()
    if config.has_callable_teacher and not config.total_timesteps:
        raise InputError("total_timesteps must be positive for a callable teacher; got 0.")
    try:
        with jax.default_device(runner.open().run_spec.placement.local_device):
            return DAggerTrainer(runner, config).run_rounds()
    except LateMaskError:  # the env gave its first action mask only after some steps
        runner.enable_step_masks()
        return imitate(runner, config)


class DAggerTrainer:
    """One call of `imitate`. It works on a copy of the state of `runner`, and commits it last."""

    def __init__(self, runner: Runner, config: ImitationConfig) -> None:
        self._runner = runner
        self._config = config
        self._spec = runner.open().run_spec
        self._rng = create_generator(runner.spec.seed, Stream.IMITATION, runner.state.updates)
        self._supervised = SupervisedTrainer(self._spec, config.n_epochs, self._rng)
        self._agent, self._stats, *_ = runner.state.unpack()
        self._examples: list[RawRollout] = []  # streams that have the teacher's actions
        self._report: dict[str, Any] = {"timesteps": 0}
        self._n_rounds = N_ROUNDS if config.has_callable_teacher else 1
        self._n_envs = runner.open().source.fixed_size or 1
        column_count = self._n_envs * runner.open().source.spaces.n_agents
        self._steps_per_round = math.ceil(config.total_timesteps / (self._n_rounds * column_count))
        # Streams are padded to at least this many rows, so that all rounds share their programs.
        self._total_rows = self._n_rounds * column_count * self._steps_per_round

    def run_rounds(self) -> dict[str, Any]:
        """Run all rounds, give the runner its new state, and return the report."""
        source = self._runner.open().source
        agent_config = self._runner.spec.config
        teacher = None
        if self._config.has_callable_teacher:
            teacher = RulePolicy(self._config.teacher, "The teacher", source.agent_ids)
        else:
            self._fit_recordings()
        self._check_memory(self._total_rows, has_masks=True)
        if source.instance is not None:  # resetting it ends the episodes that training was in
            self._runner.open().collector.mark_synchronized(None)
        if self._steps_per_round:
            # Without workers, so that a teacher can read the live env.
            envs = source.with_signals(()).open_batch(
                self._n_envs, agent_config.frame_stack, 0, agent_config.episode_cap
            )
            with contextlib.closing(envs):
                student_streams = self._collect_and_fit(envs, teacher)
                self._fit_returns(student_streams)
        self._commit_state()
        example_count = sum(len(stream.reward) for stream in self._examples)
        return self._report | {"n_examples": example_count}

    def _fit_recordings(self) -> None:
        """Read the recordings, and fit the observation statistics and the policy to them."""
        spaces = self._runner.open().source.spaces
        network = self._agent.policy.network.network
        required_indices = spaces.get_required_indices(network.selection)
        frame_stack = self._runner.spec.config.frame_stack
        stream = read_recordings(
            self._config.teacher,
            spaces,
            required_indices,
            needs_episodes=isinstance(network, RecurrentNetwork) or frame_stack > 1,
            frame_stack=frame_stack,
            columns=self._config.columns,
        )
        self._check_memory(len(stream.reward), has_masks=stream.mask is not None)
        self._examples.append(stream)
        self._update_normalizer(stream, required_indices)
        self._fit_policy()

    def _collect_and_fit(self, envs: EnvBatch, teacher: HostPolicy | None) -> list[RawRollout]:
        """Run the rounds, fitting the policy after each. Return the streams of the student."""
        student_rounds = self._n_rounds
        if teacher:
            rollout, teacher_returns = self._collect_round(envs, teacher)
            self._report["teacher_reward"] = _compute_mean(teacher_returns)
            self._examples.append(to_stream(rollout))
            self._update_normalizer(self._examples[-1])
            self._fit_policy()
            student_rounds -= 1
        student_streams = []
        for _ in range(student_rounds):
            student = self._create_student(self._rng)
            if teacher:
                labeller = LabellingPolicy(student, teacher)
                rollout, student_returns = self._collect_round(envs, labeller)
                stream = to_stream(labeller.apply_labels(rollout))
                self._examples.append(stream)
            else:  # these steps have no labels, and serve only the statistics and the critic
                rollout, student_returns = self._collect_round(envs, student)
                stream = to_stream(rollout)
            self._report["clone_reward"] = _compute_mean(student_returns)
            student_streams.append(stream)
            self._update_normalizer(stream)
            self._fit_policy()
        if teacher and _is_underperforming(student_returns, teacher_returns):
            self._warn_if_greedy_clone_underperforms(envs, teacher_returns)
        return student_streams

    def _fit_returns(self, student_streams: list[RawRollout]) -> None:
        """Fit the reward scale, and any critic, to the steps that the student took."""
        normalizer = self._stats.normalizer
        stream = concatenate_and_pad(student_streams, self._total_rows, normalizer)
        reward_scale, reward = self._supervised.scale_rewards(self._stats.reward_scale, stream)
        self._stats = replace(self._stats, reward_scale=jax.device_get(reward_scale))
        if self._spec.needs.has_critic:
            # A shared torso also keeps fitting the stream's actions. A teacher's labels need the
            # exploration noise, and actions that the student sampled have it already.
            exploration = self._config.exploration if self._config.has_callable_teacher else 0.0
            self._agent, self._report["value_loss"] = self._supervised.fit_critic(
                self._agent, normalizer, replace(stream, reward=reward), exploration
            )

    def _create_student(self, rng: np.random.Generator | None) -> AgentPolicy:
        """Return the current policy, which samples from `rng`, or with None acts greedily."""
        device = self._spec.placement.local_device
        return AgentPolicy(Actor(self._agent.policy.network, self._stats.normalizer, device), rng)

    def _collect_round(self, envs: EnvBatch, policy: HostPolicy) -> tuple[RawRollout, np.ndarray]:
        """Collect one round. Return its steps, and the scores of its finished episodes."""
        envs.reset(draw_env_seeds(self._rng, envs.size))
        rollout = play_steps(envs, policy.bind(envs), self._steps_per_round, has_timeline=True)
        assert rollout.timeline is not None
        self._report["timesteps"] += int(rollout.timeline.is_step.sum())
        return rollout, compute_returns(rollout.timeline)

    def _warn_if_greedy_clone_underperforms(
        self, envs: EnvBatch, teacher_returns: np.ndarray
    ) -> None:
        """Collect one greedy round to compare, since exploration alone can lower the return."""
        _, greedy_returns = self._collect_round(envs, self._create_student(rng=None))
        if _is_underperforming(greedy_returns, teacher_returns):
            warnings.warn(
                f"The clone's greedy return is {greedy_returns.mean():.4g}, far under the "
                f"teacher's {teacher_returns.mean():.4g}. Raise total_timesteps of imitate. If the "
                "teacher uses more than the policy observes, add that to the observation, or set "
                "memory.",
                PolicygradWarning,
                stacklevel=1,
            )

    def _update_normalizer(
        self, stream: RawRollout, indices: tuple[int, ...] | None = None
    ) -> None:
        """Merge `stream` into the observation statistics, and compensate the networks for that.

        `indices` are the arrays of the observation that hold real data; by default all.
        """
        if self._stats.is_frozen:
            return
        all_indices = range(len(self._stats.normalizer))
        has_data = np.array([indices is None or index in indices for index in all_indices])
        initialized = list(self._stats.normalizer)
        first_rows = [array[:MAX_INITIAL_ROWS, 0] for array in stream.observation]
        for index in np.flatnonzero(has_data).tolist():
            initialized[index] = initialize_statistics(initialized[index], first_rows, index)
        before = tuple(initialized)
        padded = concatenate_and_pad([stream], max(self._total_rows, len(stream.reward)), before)
        merged = self._supervised.merge_statistics(before, padded, has_data)
        adopted = _jit_adopt_statistics(
            self._agent, before, merged, padded.observation, padded.real
        )
        self._agent, normalizer = jax.device_get(adopted)
        self._stats = replace(self._stats, normalizer=normalizer)

    def _fit_policy(self) -> None:
        """Fit the policy to all examples so far."""
        normalizer = self._stats.normalizer
        row_count = max(self._total_rows, len(self._examples[0].reward))
        examples = concatenate_and_pad(self._examples, row_count, normalizer)
        self._agent, self._report["loss"] = self._supervised.fit_policy(
            self._agent, normalizer, examples, self._config.exploration
        )

    def _check_memory(self, row_count: int, has_masks: bool) -> None:
        """Raise if two copies of a stream of `row_count` steps would not fit in memory."""
        memory = self._spec.batch.memory
        if not has_masks:
            mask_bytes = BYTES_PER_MASK_FLAG * self._runner.spec.spaces.actions.n_logits
            memory = replace(memory, step_bytes=memory.step_bytes - mask_bytes)
        try:
            memory.check(2 * row_count, "total_timesteps")
        except InputError:
            raise InputError(
                f"{row_count:,} steps would not fit in memory. Lower total_timesteps, or give "
                "fewer recordings."
            ) from None

    def _commit_state(self) -> None:
        """Replace the runner's agent and statistics with the fitted ones."""
        runner = self._runner
        before = runner.state.unpack()
        agent = self._agent
        if agent.extras and not runner.state.updates:
            agent = reinitialize_extras(runner.spec, before.agent, agent)
        parts = before._replace(agent=agent, stats=self._stats).pack()
        # Start new episodes, since recurrent states and partial returns were the old policy's.
        runner.set_state(clear_replay(runner.spec, replace(runner.state, parts=parts, envs=())))


def _compute_mean(returns: np.ndarray) -> float:
    """Return the mean of `returns`, or NaN without a warning if there are none."""
    return float(returns.mean()) if len(returns) else np.nan


def _is_underperforming(clone_returns: np.ndarray, teacher_returns: np.ndarray) -> bool:
    """Return whether the clone's mean return is far, and significantly, below the teacher's."""
    if not (len(clone_returns) and len(teacher_returns)):
        return False
    clone_mean = clone_returns.mean()
    teacher_mean = teacher_returns.mean()
    standard_error = np.sqrt(
        clone_returns.var() / len(clone_returns) + teacher_returns.var() / len(teacher_returns)
    )
    margin = max(
        UNDERPERFORMANCE_FRACTION * max(abs(clone_mean), abs(teacher_mean)),
        UNDERPERFORMANCE_STANDARD_ERRORS * standard_error,
    )
    return bool(teacher_mean - clone_mean > margin)
