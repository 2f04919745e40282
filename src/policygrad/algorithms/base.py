"""What the engine asks of an algorithm, and what an algorithm may ask of the engine."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from jax import Array

from policygrad.algorithms.network_factory import NetworkFactory
from policygrad.errors import InputError
from policygrad.maths.learner import Agent, Metrics
from policygrad.maths.rollout import Rollout
from policygrad.settings.config import Config


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What an algorithm's update must be given. The first of the four batch sizes that is set
    counts.

    Attributes:
        group_size: One episode of each env, where this many neighbouring envs have the same start.
        n_steps: This many steps of each env.
        n_episodes: This many whole episodes.
        steps_per_batch: About this many steps, in whole episodes.
        has_critic: Whether the agent has a critic, and rollouts have its values.
        shared_torso: Whether the policy's network outputs the value too.
        bootstrap_time_limits: False to treat a time limit as a termination.
        signals: The keys of the env's `info` that `rollout.signals` holds.
        replay_steps: With `n_steps`, keep this many of the latest steps for `rollout.replay`.
        replay_factor: `rollout.replay` has up to this many times the steps of the rollout.
    """

    group_size: int | None = None
    n_steps: int | None = None
    n_episodes: int | None = None
    steps_per_batch: int | None = None
    has_critic: bool = True
    shared_torso: bool = False
    bootstrap_time_limits: bool = True
    signals: tuple[str, ...] = ()
    replay_steps: int | None = None
    replay_factor: int = 1


class Algorithm(ABC):
    """The base class of algorithms: a `config_class` and a pure `update`. The rest is optional."""

    name: ClassVar[str]
    config_class: ClassVar[type[Config]]
    signals: ClassVar[tuple[str, ...]] = ()
    """The keys of the env's `info` that `rollout.signals` holds."""
    distribution: Any = None
    """A class from which continuous actions are drawn, instead of a Gaussian."""

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "name"):
            cls.name = cls.__name__

    @abstractmethod
    def update(
        self, config: Any, agent: Agent, rollout: Rollout, key: Array
    ) -> tuple[Agent, Metrics]:
        """Learn from one rollout. This method is traced once, and then runs compiled.

        Args:
            config: Its floats are traced arrays, with each schedule at its current value. Its other
                settings are plain Python values.
            agent: The learners and extras before the update.
            rollout: The steps that the policy has just collected.
            key: A new random key.

        Returns:
            The updated agent, and scalar metrics by name.
        """

    def extras(self, config: Any, agent: Agent, make: NetworkFactory) -> dict[str, Any]:
        """Return the initial value of each entry of `agent.extras`.

        Args:
            config: The run's settings.
            agent: The initial policy and critic.
            make: Creates further learners.
        """
        return {}

    def needs(self, config: Any) -> Needs:
        """Return what an update needs. By default, each field is that of `config` with the same
        name.

        Raises:
            InputError: If `config` sets no batch size, or asks to replay whole episodes.
        """
        fields = {*type(config).model_fields, "has_critic"} & set(Needs.__annotations__)
        fields.discard("signals")
        if "group_size" in fields and config.group_size:  # the others then go unread
            fields -= {"n_steps", "n_episodes", "steps_per_batch"}
        signals = (self.signals,) if isinstance(self.signals, str) else tuple(self.signals)
        needs = replace(Needs(signals=signals), **{key: getattr(config, key) for key in fields})
        if not (needs.group_size or needs.n_steps or needs.n_episodes or needs.steps_per_batch):
            raise InputError(
                f"{self.config_class.__name__} needs one of n_steps, n_episodes, steps_per_batch "
                "and group_size."
            )
        if needs.replay_steps and (needs.group_size or not needs.n_steps):
            raise InputError(
                f"replay_steps={needs.replay_steps} needs batches of n_steps; "
                f"{self.config_class.__name__} asks for whole episodes."
            )
        return needs

    def passes(self, config: Any) -> tuple[int, int | None]:
        """Return about how often `update` passes over a batch under `config`, and its minibatch
        size.

        The minibatch size is None for whole batches. Devices and threads are chosen by both.
        """
        return 1, None
