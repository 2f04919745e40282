"""The rows of the conformance table: each kind of env that can run `tasks.Task`."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from integration.conformance.tasks import (
    DEFAULT_TASK,
    JaxTaskEnv,
    ParallelGame,
    TaskEnv,
    TransformAecObservation,
    TransformParallelObservation,
)
from pettingzoo.utils import parallel_to_aec

from policygrad import against_random

ENV_COUNT = 2
NEEDS_FACTORY = {"workers": "needs an env id or a function", "studies": "Pass a function"}


@dataclass(frozen=True)
class EnvKind:
    """One way to give an env to `Trainer`.

    Attributes:
        name: The test id.
        build: Makes the `env` argument from a task, Gymnasium wrappers and an observation
            transform, which it applies with a wrapper of its own API.
        refusals: For each guarantee that this kind refuses, a pattern of the error's remedy.
        inapplicable: The guarantees that cannot be expressed in this kind's API.
    """

    name: str
    build: Callable
    refusals: dict[str, str] = field(default_factory=dict)
    inapplicable: tuple[str, ...] = ()

    def make(self, task=DEFAULT_TASK, wrappers=(), transform=None):
        return self.build(task, wrappers, transform)


def make_gymnasium_env(task, wrappers, transform=None):
    env = TaskEnv(task)
    for wrapper in wrappers:
        env = wrapper(env)
    if transform is None:
        return env
    return gym.wrappers.TransformObservation(env, copy.deepcopy(transform), None)


def make_parallel_game(task, wrappers, transform):
    game = ParallelGame(partial(make_gymnasium_env, task, wrappers))
    if transform is None:
        return game
    return TransformParallelObservation(game, copy.deepcopy(transform))


def make_aec_game(task, wrappers, transform):
    game = parallel_to_aec(make_parallel_game(task, wrappers, None))
    if transform is None:
        return game
    return TransformAecObservation(game, copy.deepcopy(transform))


def as_factory(make):
    return lambda *arguments: lambda: make(*arguments)


def as_vector_env(vectorize):
    return lambda *arguments: vectorize([partial(make_gymnasium_env, *arguments)] * ENV_COUNT)


def as_wrapped_vector_env(mode):
    return as_vector_env(lambda make: VectorWrapper(SyncVectorEnv(make, autoreset_mode=mode)))


def as_seat(make_game):
    return lambda *arguments: against_random(lambda: make_game(*arguments))


# An agent of a game has no reset of its own, and its monitor is not a wrapper of the game.
NOT_IN_GAMES = ("lives", "monitor at the cap")
NOT_IN_JAX = ("sequences", "monitor", "running statistics", *NOT_IN_GAMES)

KINDS = [
    EnvKind("factory", as_factory(make_gymnasium_env)),
    EnvKind("instance", make_gymnasium_env, NEEDS_FACTORY),
    EnvKind("sync_vector", as_vector_env(SyncVectorEnv), NEEDS_FACTORY),
    EnvKind("next_step_vector", as_wrapped_vector_env(AutoresetMode.NEXT_STEP), NEEDS_FACTORY),
    EnvKind("same_step_vector", as_wrapped_vector_env(AutoresetMode.SAME_STEP), NEEDS_FACTORY),
    EnvKind("no_autoreset_vector", as_wrapped_vector_env(AutoresetMode.DISABLED), NEEDS_FACTORY),
    EnvKind(
        "async_vector",
        as_vector_env(partial(AsyncVectorEnv, context="fork")),
        NEEDS_FACTORY,
        ("sequences",),  # which its shared memory cannot hold
    ),
    EnvKind("parallel_game", as_factory(make_parallel_game), inapplicable=NOT_IN_GAMES),
    EnvKind("aec_game", as_factory(make_aec_game), inapplicable=NOT_IN_GAMES),
    EnvKind("parallel_seat", as_seat(make_parallel_game), inapplicable=NOT_IN_GAMES),
    EnvKind("aec_seat", as_seat(make_aec_game), inapplicable=NOT_IN_GAMES),
    EnvKind(
        "jax",
        lambda task, wrappers, transform: JaxTaskEnv(task),
        {"workers": "workers have nothing to do", "call_envs": "set_env_params"},
        ("wrappers", "wrapper behaviour", *NOT_IN_JAX),
    ),
]
