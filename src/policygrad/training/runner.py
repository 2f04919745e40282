"""One run: it holds the current state, and connects it to the env resources and the evaluator."""

import contextlib
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from policygrad.backend.placement import get_host_device
from policygrad.backend.process_group import ProcessGroup
from policygrad.collectors.host import create_rollout_template
from policygrad.envs.identity import Match
from policygrad.envs.record import EnvRecord
from policygrad.envs.source import EnvSource
from policygrad.envs.vector.batch import LateMaskError
from policygrad.errors import InputError, PolicygradWarning
from policygrad.evaluation.compiled_evaluator import AnyEvaluator
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.chunks import Chunk
from policygrad.training.env_resources import EnvResources
from policygrad.training.initial_state import clear_replay, create_initial_state, resize_for_agents
from policygrad.training.options import RunOptions
from policygrad.training.run_evaluator import RunEvaluator
from policygrad.training.snapshot import Snapshot
from policygrad.training.state import STATS, State
from policygrad.training.unread_settings import warn_of_unread_settings

NEEDS_EVAL_ENV = (
    "Evaluation during training requires eval_env when env is an instance, whose episodes it would "
    "interrupt. Pass eval_env=."
)


class Runner:
    """Holds the state of one agent. No property has a side effect; only `open` finds the env.

    A new agent is open from the start. A loaded one can predict without its env.

    Args:
        spec: The agent.
        options: The devices, workers and evaluation env.
        find_env: Returns the training env.
        loaded: The state and the env record of a checkpoint, or None for a new agent.

    Attributes:
        snapshot: The current state. During callbacks, that of the update being shown.
        env_record: The env's name and settings.
        is_env_changed: Whether the open env differs from the checkpoint's.
        is_training: Whether a training loop is running.
    """

    def __init__(
        self,
        spec: AgentSpec,
        options: RunOptions,
        find_env: Callable[[], EnvSource],
        loaded: tuple[State, EnvRecord] | None = None,
    ) -> None:
        self.spec = spec
        self.options = options
        self.group = ProcessGroup.from_hardware(options.hardware)
        self.evaluator = RunEvaluator(spec, options)
        self.is_env_changed = False
        self.is_training = False
        self._find_env = find_env
        self._resources: EnvResources | None = None
        self._were_episodes_interrupted = False
        if loaded is None:
            # The resources come first, since they refuse networks that would not fit in memory.
            source = self._create_resources().source
            loaded = State(create_initial_state(spec).pack()), EnvRecord.from_source(source)
        state, self.env_record = loaded
        self.set_state(state)

    @property
    def state(self) -> State:
        """The current state."""
        return self.snapshot.state

    def set_state(self, state: State) -> None:
        """Make `state` current. Host envs restart unless they are in its episodes."""
        resources = self._resources
        device = resources.run_spec.placement.local_device if resources else get_host_device()
        self.snapshot = Snapshot.from_state(state, device)

    def update_state(self, state: State) -> None:
        """Make `state`, a modified copy of the current one, current. Its episodes continue."""
        if self._resources and self._resources.collector.is_synchronized(self.state):
            self._resources.collector.mark_synchronized(state)
        self.set_state(state)

    def open(self) -> EnvResources:
        """Return the env resources.

        The first call finds the env, and adapts a loaded state to it.
        """
        if self._resources is not None:
            return self._resources
        resources = self._create_resources()
        self._adapt_loaded_state(resources)
        return resources

    def close(self) -> None:
        """Release the envs and workers. They reopen at their next use."""
        if self._resources:
            self._resources.collector.close()
        self.evaluator.close()

    def create_env_record(self) -> EnvRecord:
        """Return the record of the env as it is now, for a checkpoint."""
        if self._resources is None:
            return self.env_record.without_credentials()
        return self._resources.create_env_record()

    def prepare_training(self, evaluates: bool, shared_facts: dict[str, Any]) -> None:
        """Check that training can start, and give all processes the same weights.

        Args:
            evaluates: Whether training will be interleaved with evaluation.
            shared_facts: Values by name, which must be equal in all processes.

        Raises:
            InputError: If evaluation would use the training env, or the processes disagree.
        """
        if evaluates and self._is_training_env(self._open_default_evaluator().source.instance):
            raise InputError(NEEDS_EVAL_ENV)
        if self._were_episodes_interrupted:
            self._were_episodes_interrupted = False
            message = "Evaluation used the training env, so its episodes restart. Pass eval_env=."
            warnings.warn(message, PolicygradWarning, stacklevel=4)
        if self.group.size > 1:
            self._synchronize_processes(shared_facts)

    def advance(self, n_steps: int, needs_states: bool = False) -> Chunk:
        """Return the next chunk, without making any of its states current.

        `n_steps` and `needs_states` are the arguments of `Executor.advance`.
        """
        resources = self._refresh_resources()
        try:
            chunk = resources.executor.advance(self.state, n_steps, needs_states)
        except LateMaskError:
            self.enable_step_masks()
            return self.advance(n_steps, needs_states)
        except BaseException:
            resources.collector.close(only_if_broken=True)
            raise
        resources.accept_changes()  # tracing may have set attributes, which the user has not
        return chunk

    def enable_step_masks(self) -> None:
        """Reopen the envs with action masks, after a `LateMaskError`."""
        resources = self.open()
        self.spec = replace(self.spec, spaces=replace(self.spec.spaces, mask_source="steps"))
        resources.enable_step_masks(self.spec)
        self.update_state(clear_replay(self.spec, self.state))

    def trace_update(self) -> None:
        """Trace an update without running it, so that mistakes in custom parts raise now."""
        jax.eval_shape(self.open().executor.programs.learn, *self._create_learn_inputs())
        self.warn_of_unread_settings()

    def warn_of_unread_settings(self) -> None:
        """Warn if a custom algorithm never reads a setting that the user has changed."""
        if self.spec.changed_settings:
            warn_of_unread_settings(self.open().run_spec, self._create_learn_inputs())

    def evaluate(
        self, n_episodes: int, seed: int, deterministic: bool, env: Any = None, rule: Any = None
    ) -> dict[str, Any]:
        """Return the scores of the current state.

        `n_episodes`, `seed`, `deterministic`, `env` and `rule` are as in `Trainer.evaluate`.

        Raises:
            InputError: If that would interrupt the training env during training.
        """
        with contextlib.ExitStack() as stack:
            if env is None:
                evaluator = self._open_default_evaluator()
                self._release_training_env(evaluator.source.instance)
            else:
                self._release_training_env(env)  # first, since reading its spaces resets it
                training_env = self._resources.source if self._resources else self.env_record
                evaluator = self.evaluator.create_evaluator(self.spec, env, training_env)
                stack.callback(evaluator.close)
            return self.evaluator.evaluate(
                evaluator, self.snapshot, n_episodes, seed, deterministic, rule
            )

    def _create_resources(self) -> EnvResources:
        """Find the env, and create its resources and the default evaluator."""
        source = self._find_env().adapt_to_agent(self.spec.spaces)
        resources = EnvResources(self.spec, source, self.options)
        if self.options.n_workers != "auto":
            self.options = replace(self.options, n_workers=resources.n_workers)
        self.evaluator.open(self.spec, source, resources.n_workers)
        resources.accept_changes()
        self._resources = resources
        return resources

    def _adapt_loaded_state(self, resources: EnvResources) -> None:
        """Keep a checkpoint's episodes, scores and replay only if the open env is the same."""
        state = self.state
        saved = self.env_record
        self.env_record = resources.create_env_record()
        match = self.env_record.compare(saved)
        # Formats 1 and 2 have no digest, and their runs continue their episodes.
        is_same = match is Match.SAME or (match is Match.UNKNOWN and saved.predates_digests)
        self.is_env_changed = not is_same
        if not is_same:
            stats = state.stats.on_host()
            scores = {name: getattr(stats, name) for name in ("recent", "latest", "info")}
            state = state.with_stats(**jax.tree.map(np.zeros_like, scores))
        env_spaces = resources.source.spaces
        has_other_agents = env_spaces.n_agents != self.spec.spaces.n_agents
        has_other_masks = env_spaces.mask_source != self.spec.spaces.mask_source
        spaces = replace(
            self.spec.spaces, n_agents=env_spaces.n_agents, mask_source=env_spaces.mask_source
        )
        if spaces.observations.sets:  # their sizes may differ
            spaces = replace(
                spaces, observations=env_spaces.observations, actions=env_spaces.actions
            )
        self.spec = replace(self.spec, spaces=spaces)
        if has_other_agents:
            state = resize_for_agents(self.spec, state)
        if has_other_agents or has_other_masks or not is_same:
            state = clear_replay(self.spec, state)
        self.set_state(resources.collector.restore_env_state(state, is_same))

    def _refresh_resources(self) -> EnvResources:
        """Return the open resources, updated for any change to the user's objects."""
        resources = self.open()
        if resources.refresh(self.spec):
            self.evaluator.close()
        return resources

    def _open_default_evaluator(self) -> AnyEvaluator:
        """Return the evaluator of `eval_env`, or else of the training env."""
        self._refresh_resources()
        assert self.evaluator.default is not None
        return self.evaluator.default

    def _is_training_env(self, env: Any) -> bool:
        """Return whether `env` is, or contains, the env instance that training steps."""
        return self._resources is not None and self._resources.source.shares_instance_with(env)

    def _release_training_env(self, env: Any) -> None:
        """Give up the episodes in progress if evaluation is about to use the training `env`."""
        if not self._is_training_env(env):
            return
        if self.is_training:
            raise InputError(NEEDS_EVAL_ENV)
        collector = self.open().collector
        self._were_episodes_interrupted |= collector.is_synchronized(self.state)
        collector.mark_synchronized(None)

    def _synchronize_processes(self, shared_facts: dict[str, Any]) -> None:
        """Check that all processes have the same run, and take the weights of process 0."""
        state = self.state
        facts = {
            "algorithm": self.spec.algorithm.name,
            "env": (self.env_record.name.rpartition(":")[2], self.env_record.compiled),
            "seed": self.spec.seed,
            "config": self.spec.get_settings(),
            "steps done": state.timesteps,
        }
        self.group.check_agreement(facts | shared_facts)
        weights = {name: part for name, part in state.parts.items() if name != STATS}
        weights = self.group.broadcast_from_leader(weights)
        self.set_state(replace(state, parts=state.parts | weights))

    def _create_learn_inputs(self) -> tuple[Any, ...]:
        """Return the arguments of `Programs.learn`, with only the shapes of a rollout."""
        resources = self.open()
        frame_stack = self.spec.config.frame_stack
        batch = resources.run_spec.batch
        rollout = create_rollout_template(resources.source.spaces, batch, frame_stack)
        return resources.executor.table, self.state.parts, (rollout,)
