"""Warning of a changed setting that a user's algorithm never reads.

The check traces the algorithm once more, with a config that records each read. So the programs that
train stay pure.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, override

import jax
from jax import Array

from policygrad.algorithms.base import Algorithm, Needs
from policygrad.algorithms.network_factory import NetworkFactory
from policygrad.errors import PolicygradWarning
from policygrad.maths.learner import Agent, Learner, Metrics, map_learners
from policygrad.maths.rollout import Rollout
from policygrad.settings.config import Config
from policygrad.training.initial_state import create_state_template
from policygrad.training.run_spec import RunSpec
from policygrad.training.step import learn

# The trainer applies these itself.
TRAINER_SETTINGS = frozenset(
    """hidden_sizes activation initial_std n_envs frame_stack episode_cap normalize_obs
    normalize_rewards memory memory_size memory_window policy_inputs critic_inputs decorrelate_obs
    input_spread stagger_episodes info_sums info_finals precision layer_norm
    action_distribution entity_inputs entity_encoder entity_size entity_layers pointer_input
    pointer_action""".split()  # noqa: SIM905
)
# These apply whenever a learner takes a step.
OPTIMIZER_SETTINGS = ("optimizer", "max_grad_norm")
# These methods of a config read every setting.
DUMP_METHODS = ("model_dump", "model_dump_json", "to_dict")


def warn_of_unread_settings(spec: RunSpec, learn_inputs: tuple[Any, ...]) -> None:
    """Warn if the algorithm of `spec` never reads a setting that the user has changed.

    `learn_inputs` are the arguments of `step.learn` after the spec, or their shapes.
    """
    agent = spec.agent
    unread = set(agent.changed_settings - TRAINER_SETTINGS)
    if agent.custom_parts.optimizer is not None:
        unread.difference_update(OPTIMIZER_SETTINGS)
    if not unread:
        return
    recording_agent = replace(agent, algorithm=_ReadRecorder(agent.algorithm, unread))
    recording_agent.algorithm.needs(agent.config)
    create_state_template(recording_agent)
    if unread:
        jax.eval_shape(partial(learn, replace(spec, agent=recording_agent)), *learn_inputs)
    if unread:
        names = sorted(unread)
        warnings.warn(
            f"{type(agent.algorithm).__name__} never reads {' or '.join(names)}, so setting that "
            f"changes nothing in its update. Use config.{names[0]} there, or leave it out.",
            PolicygradWarning,
            stacklevel=1,
        )


class _ReadRecorder(Algorithm):
    """Delegates to `algorithm`, and removes each setting that it reads from `unread`."""

    def __init__(self, algorithm: Algorithm, unread: set[str]) -> None:
        self.distribution = algorithm.distribution
        self._algorithm = algorithm
        self._unread = unread

    @override
    def needs(self, config: Any) -> Needs:
        return self._algorithm.needs(self._wrap_config(config))

    @override
    def extras(self, config: Any, agent: Agent, make: NetworkFactory) -> dict[str, Any]:
        return self._algorithm.extras(self._wrap_config(config), agent, make)

    @override
    def update(
        self, config: Any, agent: Agent, rollout: Rollout, key: Array
    ) -> tuple[Agent, Metrics]:
        def wrap_learner(learner: Learner) -> Learner:
            return replace(learner, optimizer=partial(self._create_optimizer, learner.optimizer))

        agent = map_learners(wrap_learner, agent)
        return self._algorithm.update(self._wrap_config(config), agent, rollout, key)

    def _create_optimizer(self, create: Callable[[Array], Any], rate: Array) -> Any:
        """Return the optimiser at `rate`, and record that its settings are used."""
        self._unread.difference_update(OPTIMIZER_SETTINGS)
        return create(rate)

    def _wrap_config(self, config: Config) -> Config:
        """Return a copy of `config` that records each attribute read."""
        unread = self._unread

        class RecordingConfig(type(config)):  # type: ignore[misc]
            def __getattribute__(self, name: str) -> Any:
                unread.difference_update(set(unread) if name in DUMP_METHODS else [name])
                return super().__getattribute__(name)

        return RecordingConfig.model_construct(**dict(config))
