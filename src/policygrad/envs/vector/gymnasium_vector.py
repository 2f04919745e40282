"""A user's `gymnasium.vector.VectorEnv` as an `EnvBatch`, in any of its autoreset modes."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, override

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from policygrad.envs.vector.autoreset import (
    FinalStepRecorder,
    OverwriteDetector,
    clear_pending_autoresets,
    get_autoreset_mode,
)
from policygrad.envs.vector.batch import EnvBatch, attribute_errors_to
from policygrad.envs.vector.game_monitor import (
    LIVES_KEY,
    OUTCOME_KEYS,
    GameMonitor,
    get_game_progress,
)
from policygrad.envs.vector.info import (
    add_vector_info,
    read_signals,
    select_env_info,
    select_env_value,
)
from policygrad.envs.vector.local import reset_and_validate
from policygrad.envs.vector.masks import (
    check_for_late_mask,
    find_vector_mask_method,
    read_mask,
    store_mask,
)
from policygrad.envs.vector.rewards import check_rewards
from policygrad.envs.vector.step_buffer import StepBuffer
from policygrad.envs.vector.vector_monitors import create_totals_readers, find_env_container
from policygrad.errors import InputError
from policygrad.maths.episode_tracker import CONTINUES, ENDED, PENDING, STATUS
from policygrad.spaces import MASK_KEYS, Spaces


class VectorEnvs(EnvBatch):
    """Steps a vector env. A step that next-step autoreset spends on a reset is marked skipped."""

    can_idle = False

    def __init__(self, name: str, spaces: Spaces, time_limit: int | None, env: VectorEnv) -> None:
        buffer = StepBuffer.from_spaces(spaces, env.num_envs)
        super().__init__(name, spaces, time_limit, [env], is_owner=False, buffer=buffer)
        self._env = env
        self._base_env: Any = env.unwrapped
        self._mode = get_autoreset_mode(env)
        self.skips_steps = self._mode == AutoresetMode.NEXT_STEP
        self._mask_method = find_vector_mask_method(env) if spaces.masked else None
        self._is_reset_pending = np.zeros(self.size, bool)
        self._overwrite_detector = OverwriteDetector()
        self._container = find_env_container(env)
        self._recorders: list[FinalStepRecorder] = []
        if self._container is not None and self._mode == AutoresetMode.SAME_STEP:
            self._recorders = list(map(FinalStepRecorder, self._container.envs))
        self._monitors = [
            GameMonitor(name, read_totals, get_game_progress(env, env_index))
            for env_index, read_totals in enumerate(create_totals_readers(env))
        ]
        self._pending_outcomes = np.zeros_like(buffer.outcome)

    @override
    def _reset(self, seeds: Sequence[int] | None) -> None:
        with attribute_errors_to(None):
            self._clear_pending_autoresets()
            # A vector env adds each env's index to a single seed, so halve it to avoid overflow.
            seed: Any = None if seeds is None else seeds[0] // 2
            if seeds and len(set(seeds)) < len(seeds):  # some envs must get the same seed
                seed = list(seeds)
            self._store_reset(*reset_and_validate(self._env, seed))

    @override
    def _step(self, action: np.ndarray, active: np.ndarray | None) -> None:
        with attribute_errors_to(None):
            actions = self.spaces.actions.decode_batch(action)
            with self._record_final_steps():
                observation, reward, terminated, truncated, info = self._env.step(actions)
            if not self.spaces.masked:
                check_for_late_mask(self.spaces, info)
            self._store_rewards_and_flags(reward, terminated, truncated)
            self._store_observations(observation)
            self._accumulate_info(info)
            done = self.buffer.done
            self._store_outcomes(info, done)
            if self.spaces.signals:
                self._store_signals(info)
            self._handle_autoreset(info, done)

    @override
    def _call(self, method: str, args: tuple, kwargs: dict) -> list[Any]:
        if not hasattr(self._base_env, "call"):
            raise InputError(f"call_envs needs a vector env with a call method; got {self.name}.")
        with attribute_errors_to(None):
            return list(self._base_env.call(method, *args, **kwargs))

    @override
    def _store_partial_outcomes(self, is_selected: np.ndarray) -> None:
        for env_index in np.flatnonzero(is_selected).tolist():
            self.buffer.outcome[env_index] = self._monitors[env_index].truncate_episode()

    def _handle_autoreset(self, info: Mapping[str, Any], done: np.ndarray) -> None:
        """Store the final observations and the masks of a step, according to the autoreset mode."""
        if self._mode == AutoresetMode.SAME_STEP:
            self._store_final_observations(info, done)
            self._store_masks(info, np.ones(self.size, bool))
            self._observe_resets(info, done)
            return
        self.buffer.store_final_observations(done)
        self._store_masks(info, ~done)
        if self.spaces.actions.has_pointer:  # an ended episode's last mask was for another set
            for env_index in np.flatnonzero(done).tolist():
                self.buffer.store_mask(env_index, None)
        if self._mode == AutoresetMode.NEXT_STEP:
            self._observe_resets(info, self._is_reset_pending)
            self._is_reset_pending = done
            self.buffer.has_turn[:] = ~done
        elif done.any():  # autoreset is disabled
            observation, reset_info = self._env.reset(options={"reset_mask": done})
            self._store_observations(observation, done)
            self._store_masks(reset_info, done)
            self._observe_resets(reset_info, done)

    @contextlib.contextmanager
    def _record_final_steps(self) -> Iterator[None]:
        """Put any `FinalStepRecorder`s around the user's envs until the block exits."""
        if not self._recorders:
            yield
            return
        envs = self._container.envs
        self._container.envs = self._recorders
        try:
            yield
        finally:
            self._container.envs = envs

    def _clear_pending_autoresets(self) -> None:
        """Apply `clear_pending_autoresets` with legal actions, if the vector env needs it."""
        base_env = self._base_env
        is_async_next_step = self.skips_steps and isinstance(base_env, AsyncVectorEnv)
        if not is_async_next_step or base_env.shared_memory:
            return
        self._store_reset(*reset_and_validate(self._env, None))
        self.buffer.fit_to_sets()
        mask = self.buffer.mask
        if mask is not None:
            self._complete_and_validate_masks(mask)
        action = self.spaces.actions.choose_first_legal(self.size, mask)
        clear_pending_autoresets(base_env, self.spaces.actions.decode_rows(action))

    def _store_reset(self, observation: Any, info: Mapping[str, Any]) -> None:
        """Store the result of resetting all envs."""
        self._is_reset_pending.fill(False)
        self.buffer.has_turn.fill(True)
        for env_index, monitor in enumerate(self._monitors):
            monitor.start_game(select_env_info(info, env_index, [LIVES_KEY]))
        self._store_observations(observation)
        self._store_masks(info, np.ones(self.size, bool))

    def _store_rewards_and_flags(self, reward: Any, terminated: Any, truncated: Any) -> None:
        """Store a step's rewards and flags, and verify a declared next-step autoreset."""
        buffer = self.buffer
        buffer.skipped[:] = self._is_reset_pending
        buffer.terminated[:] = terminated
        buffer.truncated[:] = truncated
        buffer.flags[self._is_reset_pending, :2] = False
        buffer.reward[:] = check_rewards(np.reshape(reward, self.size))
        if self.skips_steps and buffer.reward[self._is_reset_pending].any():
            raise InputError(
                "it declares next-step autoreset, but the step after an episode's end gave a "
                'reward. If it resets at once, set metadata["autoreset_mode"] to SAME_STEP'
            )

    def _store_signals(self, info: Mapping[str, Any]) -> None:
        """Store each env's values of `Spaces.signals`."""
        names = self.spaces.signals
        keys = [*names, *(name.partition(".")[0] for name in names)]
        for env_index in range(self.size):
            step_info = self._get_step_info(info, env_index, keys)
            self.buffer.signals[env_index] = read_signals(names, step_info)

    def _get_step_info(self, info: Mapping[str, Any], env_index: int, keys: Sequence[str]) -> dict:
        """Return those of `keys` that one env reported in its step, and not in an autoreset."""
        if isinstance(info.get("final_info"), Mapping) and self.buffer.done[env_index]:
            # Outside "final_info", only a vector monitor's "episode" is about the finished episode.
            episode_info = select_env_info(info, env_index, ["episode"])
            return episode_info | select_env_info(info["final_info"], env_index, keys)
        return select_env_info(info, env_index, keys)

    def _store_outcomes(self, info: Mapping[str, Any], done: np.ndarray) -> None:
        """Track lives, and store each finished episode's outcome: pending if its game may go on."""
        buffer = self.buffer
        if LIVES_KEY in info or LIVES_KEY in info.get("final_info", ()):
            for env_index in np.flatnonzero(~buffer.skipped).tolist():
                step_info = self._get_step_info(info, env_index, [LIVES_KEY])
                if LIVES_KEY in step_info:
                    self._monitors[env_index].observe_lives(step_info[LIVES_KEY])
        for env_index in np.flatnonzero(done).tolist():
            monitor = self._monitors[env_index]
            step_info = self._get_step_info(info, env_index, OUTCOME_KEYS)
            final_totals = self._recorders[env_index].final_totals if self._recorders else None
            terminated = buffer.terminated[env_index]
            buffer.outcome[env_index] = monitor.end_episode(step_info, terminated, final_totals)
            if monitor.may_continue:
                self._pending_outcomes[env_index] = buffer.outcome[env_index]
                buffer.outcome[env_index, STATUS] = PENDING

    def _observe_resets(self, info: Mapping[str, Any], was_reset: np.ndarray) -> None:
        """Pass the autoresets to the monitors, and resolve the pending outcomes."""
        for env_index in np.flatnonzero(was_reset).tolist():
            monitor = self._monitors[env_index]
            reset_info = select_env_info(info, env_index, [LIVES_KEY])
            if not monitor.may_continue:
                monitor.start_game(reset_info)
                continue
            outcome = self.buffer.outcome[env_index]
            outcome[:] = self._pending_outcomes[env_index]
            if monitor.is_game_continuing(reset_info):
                outcome[STATUS] = CONTINUES
            elif not outcome[STATUS]:
                outcome[STATUS] = ENDED

    def _store_observations(self, observation: Any, selection: Any = slice(None)) -> None:
        """Validate the batched `observation`, and store the rows that `selection` indexes."""
        observations = self.spaces.observations
        if observations.sets:
            rows = list(iterate(self._env.observation_space, observation))
            for env_index in np.arange(self.size)[selection].tolist():
                self.buffer.store_observation(env_index, rows[env_index])
            return
        for index, part in enumerate(observations.split(observation)):
            stored = self.buffer.observation[index]
            if np.shape(part) != stored.shape:
                raise observations.create_shape_error(index, part[0])
            rows = np.asarray(part)[selection]
            stored[selection] = rows
            observations.check_cast(index, rows, stored[selection])

    def _store_final_observations(self, info: Mapping[str, Any], done: np.ndarray) -> None:
        """Store the final observations that same-step autoreset has put in `info`."""
        buffer = self.buffer
        for env_index in np.flatnonzero(done).tolist():
            if "final_obs" not in info:
                raise InputError('info["final_obs"] is missing, which same-step autoreset needs')
            final = select_env_value(info["final_obs"], env_index)
            buffer.store_observation(env_index, final, is_final=True)
            if not self._recorders and buffer.truncated[env_index]:
                buffer.fit_to_sets()
                self._overwrite_detector.check_final_observation(buffer, env_index)

    def _store_masks(self, info: Mapping[str, Any], is_selected: np.ndarray) -> None:
        """Store the masks of the selected envs, unless they come from the observation."""
        if self.spaces.mask_source == "key":
            for env_index in np.flatnonzero(is_selected).tolist():
                store_mask(self.spaces, self.buffer, env_index, None, info)
        if self.spaces.mask_source not in ("env", "steps"):
            return
        masks = read_mask(self.spaces, self._mask_method, info)
        # The batched masks have a placeholder for each env that reported none.
        has_mask = next((info[f"_{key}"] for key in MASK_KEYS if f"_{key}" in info), is_selected)
        for env_index in np.flatnonzero(is_selected).tolist():
            is_absent = masks is None or (
                self.spaces.mask_source == "steps" and not has_mask[env_index]
            )
            mask = None if is_absent else select_env_value(masks, env_index)
            self.buffer.store_mask(env_index, mask)

    def _accumulate_info(self, info: Mapping[str, Any]) -> None:
        """Add the numeric `info` values of steps, but not of autoresets, to the totals."""
        totals = self._info_totals[0]
        is_step_info = ~self.buffer.skipped
        # In same-step mode, a finished env's step is in "final_info" and its reset in `info`.
        if isinstance(info.get("final_info"), Mapping):
            add_vector_info(totals, info["final_info"], self.buffer.done)
            is_step_info &= ~self.buffer.done
        add_vector_info(totals, info, is_step_info)
