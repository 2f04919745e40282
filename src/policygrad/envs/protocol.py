"""The protocol that every kind of env implements. Code above the adapters sees only this."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from gymnasium import Space
from gymnasium.envs.registration import EnvSpec

from policygrad.envs.layers import get_layers
from policygrad.envs.vector.batch import EnvBatch
from policygrad.spaces import Spaces


@dataclass(frozen=True)
class EnvDescription:
    """What an env declares about itself, before it is reset.

    Attributes:
        name: The env's name in messages and stored records.
        observation_space: The observation space of one agent of one env.
        action_space: The action space of one agent of one env.
        agent_ids: The agents of a game, in slot order. Empty for a single-agent env.
        env_count: The size of a vector env. None for any other env.
        time_limit: The maximum episode length, if the env has one.
        spec: Gymnasium's registration, if there is one.
        config_defaults: Settings that suit this env better than the algorithm's defaults.
        compiled: The env as a `CompiledEnv`, if it can run inside XLA.
    """

    name: str
    observation_space: Space
    action_space: Space
    agent_ids: tuple[Any, ...] = ()
    env_count: int | None = None
    time_limit: int | None = None
    spec: EnvSpec | None = None
    config_defaults: dict[str, Any] = field(default_factory=dict)
    compiled: Any = None


class FirstStep(NamedTuple):
    """The result of a reset: the observation, and whether a method or `info` provides a mask."""

    observation: Any
    has_mask: bool


class EnvAdapter(ABC):
    """Translates one env API. It has no state, and leaves the common checks to `validation`.

    To support a new API, subclass this and add an instance to `adapters.ADAPTERS`.

    Attributes:
        is_stateless: Whether an env is pure functions, so that one object serves every copy.
        max_parallel_episodes: The maximum number of episodes that evaluation runs at once, if an
            episode depends only on its seed.
        worker_batch_class: The batch class that steps the envs in a worker process, or None if
            these envs cannot run in workers.
    """

    is_stateless: ClassVar[bool] = False
    max_parallel_episodes: ClassVar[int] = 10
    worker_batch_class: ClassVar[type[EnvBatch] | None] = None

    @abstractmethod
    def accepts(self, env: Any) -> bool:
        """Return whether `env` has this adapter's API."""

    @abstractmethod
    def describe(self, env: Any) -> EnvDescription:
        """Return the declarations of `env`, or raise `InputError` if they cannot be used."""

    @abstractmethod
    def reset(self, env: Any) -> FirstStep:
        """Reset `env` with seed 0, and return the result. The caller wraps any exception."""

    @abstractmethod
    def create_batch(
        self, name: str, spaces: Spaces, step_limit: int | None, envs: Sequence[Any], is_owner: bool
    ) -> EnvBatch:
        """Return a batch that steps `envs` in this process.

        Args:
            name: The env's name in error messages.
            spaces: Its spaces.
            step_limit: The episode cap for a game, and the time limit for any other env.
            envs: The env copies, or a single vector env.
            is_owner: Whether closing the batch closes `envs`.
        """

    @contextmanager
    def open_layers(self, env: Any) -> Iterator[list[Any]]:
        """Yield the layers of `env`, outermost first. A remote layer is its class name."""
        yield get_layers(env)
