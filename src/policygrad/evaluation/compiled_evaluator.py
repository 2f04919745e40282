"""Playing whole episodes of a compiled env inside XLA, to score a policy."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from policygrad.backend.compiler_options import COMPILER_OPTIONS
from policygrad.collectors.compiled import create_row
from policygrad.collectors.episode_player import warn_of_cap
from policygrad.collectors.rollout_validation import find_invalid_step, is_valid_rollout
from policygrad.envs.jax import params
from policygrad.envs.jax.gymnasium_wrapper import split_episode_key
from policygrad.envs.jax.simulator import Episodes, Simulator
from policygrad.envs.source import EnvSource
from policygrad.envs.vector.errors import create_env_error
from policygrad.errors import EnvError
from policygrad.evaluation.evaluator import Evaluator
from policygrad.evaluation.scores import EpisodeResults, draw_episode_seeds
from policygrad.fork_guard import check_not_forked
from policygrad.inference.actor import Actor
from policygrad.inference.constant_features import ConstantFeatureCheck, find_varied_features
from policygrad.inference.forward import act
from policygrad.inference.jax_policy import sample_noise
from policygrad.maths.arrays import select
from policygrad.maths.episode_tracker import CAPPED, OUTCOME_WIDTH, STATUS, EpisodeTracker, Timeline
from policygrad.maths.raw_rollout import RawRollout
from policygrad.networks.arrays import Array
from policygrad.networks.models import Policy
from policygrad.networks.recurrent import create_initial_carry
from policygrad.networks.scaling import Normalizer
from policygrad.settings.config import Config, TrackedInfo

MAX_PARALLEL_EPISODES = 256


class EvaluationState(NamedTuple):
    """The progress of episodes that play in parallel, one in each env.

    Attributes:
        tracker: The totals so far.
        rounding: What float32 has lost of each return, for Kahan summation.
        scores: Those of the episodes that are over.
        is_over: Whether each episode has ended.
        varied_features: The features that were constant in training and have varied here.
        last_row: The latest step, which is the invalid one if `is_valid` is false.
        is_valid: Whether the env has stayed in its spaces.
    """

    tracker: EpisodeTracker
    rounding: Array
    scores: EpisodeResults
    is_over: Array
    varied_features: dict[int, Array]
    last_row: RawRollout
    is_valid: Array


def play_episodes(
    simulator: Simulator,
    cap: int,
    tracked: TrackedInfo,
    is_greedy: bool,
    env_params: list[jax.Array],
    policy: Policy,
    normalizer: Normalizer,
    seeds: Array,
) -> EvaluationState:
    """Play one episode for each seed, and return their final state.

    Args:
        simulator: The env.
        cap: The length at which an episode is truncated.
        tracked: The `info` keys to score.
        is_greedy: Whether to take the mode of each distribution.
        env_params: The numbers in the env's parameters.
        policy: The policy.
        normalizer: Its observation statistics.
        seeds: Each gives the same start here as in the env's Gymnasium form.
    """
    simulator = simulator.with_params(env_params)

    @jax.jit(inline=True)  # traced once, for its shapes and for the loop
    def step(before: Episodes, carry: Any, keys: jax.Array, is_over: Array) -> tuple[Any, ...]:
        noise = None if is_greedy else jax.vmap(partial(sample_noise, policy))(keys)
        keys, step_keys = jax.vmap(split_episode_key, out_axes=1)(keys)
        with jax.default_matmul_precision("float32"):
            carry, action = act(policy, normalizer, carry, before.observation, before.mask, noise)
        action = jnp.astype(action, simulator.spaces.actions.dtype)
        after, result = simulator.step_without_reset(before, action, step_keys)
        row = jax.tree.map(lambda x: x[None], create_row(before, action, result))
        row = replace(row, lengths=(~is_over).astype(jnp.int32))
        return (select(is_over, before, after), carry, keys), row

    def find_varied(observation: Any) -> dict[int, Array]:
        return find_varied_features(normalizer, policy.network.selection.indices, observation)

    def advance(state: tuple[Any, EvaluationState]) -> tuple[Any, EvaluationState]:
        loop_state, evaluation = state
        loop_state, row = step(*loop_state, evaluation.is_over)
        totals = evaluation.tracker.totals
        timeline = _create_timeline(row, tracked, evaluation.rounding, totals[:, 1] + 1 >= cap)
        tracker, scores = evaluation.tracker.update(
            timeline, tracked.is_summed, lambda x, _: (x, 0)
        )
        has_ended, *columns, _ = (x[0] for x in scores)
        rounding = timeline.reward[0] - (scores.returns[0] - totals[:, 0])
        varied = find_varied([x[0] for x in row.observation])
        return loop_state, EvaluationState(
            tracker=tracker,
            rounding=jnp.where(evaluation.is_over, evaluation.rounding, rounding),
            scores=select(has_ended, EpisodeResults(*columns), evaluation.scores),
            is_over=evaluation.is_over | has_ended,
            varied_features=jax.tree.map(jnp.logical_or, evaluation.varied_features, varied),
            last_row=row,
            is_valid=is_valid_rollout(row, simulator),
        )

    def should_continue(state: tuple[Any, EvaluationState]) -> Array:
        return state[1].is_valid & ~state[1].is_over.all()

    keys = jax.vmap(lambda seed: split_episode_key(jax.random.key(seed)), out_axes=1)(seeds)
    loop_state = simulator.reset(keys[1]), create_initial_carry(policy.network, len(seeds)), keys[0]
    zeros = jnp.zeros(len(seeds), jnp.float32)
    no_flags = jnp.zeros(len(seeds), bool)
    totals = jnp.zeros((len(seeds), 2 + len(tracked.keys)), jnp.float32)
    first = EvaluationState(
        tracker=EpisodeTracker(totals),
        rounding=zeros,
        scores=EpisodeResults(zeros, zeros, zeros, no_flags, totals[:, 2:]),
        is_over=no_flags,
        varied_features=find_varied(loop_state[0].observation),
        last_row=jax.tree.map(jnp.zeros_like, jax.eval_shape(step, *loop_state, no_flags)[1]),
        is_valid=jnp.bool_(True),
    )
    return jax.lax.while_loop(should_continue, advance, (loop_state, first))[1]


def _create_timeline(
    row: RawRollout, tracked: TrackedInfo, rounding: Array, is_at_cap: Array
) -> Timeline:
    """Return `row` with `rounding` added to its reward, and truncated at the cap."""
    is_capped = is_at_cap & row.real & ~row.done
    outcome = row.outcome
    if outcome is None:
        outcome = jnp.zeros((*row.reward.shape, OUTCOME_WIDTH), jnp.float32)
    signals = [(row.signals or {})[key] for key in tracked.keys]
    return Timeline(
        reward=jnp.where(row.real, row.reward + rounding, 0),
        is_step=row.real,
        done=row.done | is_capped,
        outcome=jnp.asarray(outcome).at[..., STATUS].set(jnp.where(is_capped, CAPPED, 0)),
        info=jnp.stack(signals, -1) if signals else None,
    )


class CompiledEvaluator:
    """Scores policies on the compiled `source`. It holds only programs, so threads may share it."""

    def __init__(self, source: EnvSource, config: Config) -> None:
        self._tracked = config.tracked_info
        source = source.with_signals(self._tracked.keys)
        self.source = source
        self._simulator = source.create_simulator(config.frame_stack)
        self._cap = source.time_limit or config.episode_cap
        self.close()

    def evaluate(
        self,
        actor: Actor,
        n_episodes: int,
        seed: int,
        deterministic: bool,
        feature_check: ConstantFeatureCheck | None = None,
    ) -> dict[str, Any]:
        """Return the scores of `actor`, and report varied features to any `feature_check`.

        `n_episodes`, `seed` and `deterministic` are as in `Trainer.evaluate`.
        """
        check_not_forked()
        env_params = params.get_traced_values(self._simulator.env)
        play = partial(self._play_single, bool(deterministic), env_params)
        rounds = [
            _fetch_result(play(actor.model, actor.normalizer, round_seeds))
            for round_seeds in _split_seeds_into_rounds(seed, n_episodes)
        ]
        scores = self._summarize_rounds(rounds, n_episodes)
        if feature_check is not None:
            for evaluation in rounds:
                feature_check.report(evaluation.varied_features)
        return scores

    def evaluate_many(
        self, policies: Policy, normalizers: Normalizer, n_episodes: int, seeds: Sequence[int]
    ) -> list[Any]:
        """Return the greedy scores over `n_episodes`, or the env's error, of each of several runs.

        `policies` and `normalizers` are stacked along a first axis, with one of `seeds` for each.
        """
        env_params = params.get_traced_values(self._simulator.env)
        play = partial(self._play_vmapped, env_params, policies, normalizers)
        by_round = np.stack([_split_seeds_into_rounds(seed, n_episodes) for seed in seeds], 1)
        rounds = [_fetch_result(play(round_seeds)) for round_seeds in by_round]
        results: list[Any] = []
        for run in range(len(seeds)):
            run_rounds = jax.tree.map(itemgetter(run), rounds)
            try:
                results.append(self._summarize_rounds(run_rounds, n_episodes))
            except EnvError as error:
                results.append(error)
        return results

    def close(self) -> None:
        """Discard the programs, so that the env is traced again with any changed attributes."""
        play = partial(play_episodes, self._simulator, self._cap, self._tracked)
        self._play_single = jax.jit(play, static_argnums=0, compiler_options=COMPILER_OPTIONS)
        self._play_vmapped = jax.jit(jax.vmap(partial(play, True), (None, 0, 0, 0)))

    def _summarize_rounds(self, rounds: Iterable[EvaluationState], n_episodes: int) -> dict:
        """Return the scores of the first `n_episodes` episodes of `rounds`."""
        parts = []
        for evaluation in rounds:
            if not evaluation.is_valid:
                self._raise_env_error(evaluation)
            returns = evaluation.scores.returns.astype(float) + evaluation.rounding
            parts.append(evaluation.scores._replace(returns=returns))
        episodes = EpisodeResults(*(np.concat(x)[:n_episodes] for x in zip(*parts, strict=True)))
        if episodes.is_capped.any():
            warn_of_cap(self.source.name, self._cap)
        return episodes.summarize(self._tracked)

    def _raise_env_error(self, evaluation: EvaluationState) -> None:
        """Raise an `EnvError` for the invalid step in the last row of `evaluation`."""
        invalid = find_invalid_step(evaluation.last_row, self._simulator)
        if invalid is not None:
            index = invalid.env_index
            step_count = max(evaluation.tracker.totals[index, 1], evaluation.scores.lengths[index])
            location = f"at step {step_count - 1 + invalid.row:.0f}"
            raise create_env_error(self.source.name, index, location, invalid.problem)


def _split_seeds_into_rounds(seed: int, n_episodes: int) -> np.ndarray:
    """Return [round, episode], the episodes' seeds in rounds of equal size."""
    seeds = draw_episode_seeds(seed, n_episodes)
    n_rounds = -(-n_episodes // MAX_PARALLEL_EPISODES)
    return np.resize(np.array(seeds, np.uint32), (n_rounds, -(-n_episodes // n_rounds)))


def _fetch_result(evaluation: EvaluationState) -> EvaluationState:
    """Return `evaluation` in NumPy arrays."""
    return jax.device_get(jax.block_until_ready(evaluation))  # this wait can be interrupted


AnyEvaluator = Evaluator | CompiledEvaluator


def create_evaluator(source: EnvSource, config: Config, n_workers: int = 0) -> AnyEvaluator:
    """Return an evaluator of `source` under `config`, with `n_workers` for host envs.

    An id with a built-in JAX implementation is scored on Gymnasium's env.
    """
    if source.compiled is not None and not source.is_built_in_jax:
        return CompiledEvaluator(source, config)
    return Evaluator(source, config, n_workers)
