"""Every guarantee on the envs of other libraries."""

import gymnax
import numpy as np
import pytest
from gymnax.environments import environment
from gymnax.wrappers.purerl import GymnaxWrapper
from integration.conformance.guarantees import Guarantees, generate_cells, limit_default_kinds
from integration.conformance.kinds import (
    ENV_COUNT,
    NEEDS_FACTORY,
    NOT_IN_GAMES,
    NOT_IN_JAX,
    EnvKind,
    as_vector_env,
    make_parallel_game,
)
from integration.conformance.tasks import JaxTaskEnv

from policygrad import Trainer, against_random, load_policy

pytest_generate_tests = generate_cells


class GymnaxTask(environment.Environment):
    def __init__(self, task):
        self.jax_env = JaxTaskEnv(task)

    @property
    def default_params(self):
        # An episode that does not terminate must reach the cap first.
        return environment.EnvParams(max_steps_in_episode=100)

    def observation_space(self, params):
        return gymnax.environments.spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, params):
        spaces = gymnax.environments.spaces
        return spaces.Box(-1, 1, (1,)) if self.jax_env.task.is_continuous else spaces.Discrete(3)

    def reset_env(self, key, params):
        time, observation = self.jax_env.reset(key)
        return observation, environment.EnvState(time)

    def step_env(self, key, state, action, params):
        time, observation, reward, terminated, _, info = self.jax_env.step(key, state.time, action)
        return observation, environment.EnvState(time), reward, terminated, info


class TransformGymnaxObservation(GymnaxWrapper):
    def __init__(self, env, transform):
        super().__init__(env)
        self.transform = transform

    def reset(self, key, params=None):
        observation, state = self._env.reset(key, params)
        return self.transform(observation), state

    def step(self, key, state, action, params=None):
        observation, *rest = self._env.step(key, state, action, params)
        return self.transform(observation), *rest


def make_gymnax_env(task, wrappers, transform):
    env = GymnaxWrapper(GymnaxTask(task))
    return TransformGymnaxObservation(env, transform) if transform else env._env


def make_dummy_vec_env(factories):
    from stable_baselines3.common.vec_env import DummyVecEnv

    return DummyVecEnv(factories)


def make_subproc_vec_env(factories):
    from stable_baselines3.common.vec_env import SubprocVecEnv

    return SubprocVecEnv(factories, start_method="fork")


def make_supersuit_env(task, wrappers, transform):
    import supersuit

    game = make_parallel_game(task, wrappers, transform)
    return supersuit.pettingzoo_env_to_vec_env_v1(game)


class TestConformance(Guarantees):
    kinds = (
        EnvKind("dummy_vec_env", as_vector_env(make_dummy_vec_env), NEEDS_FACTORY, ("sequences",)),
        # Its wrappers are in other processes, and are known only by name.
        EnvKind(
            "subproc_vec_env",
            as_vector_env(make_subproc_vec_env),
            NEEDS_FACTORY,
            ("sequences", "wrapper behaviour", "running statistics"),
        ),
        EnvKind(
            "supersuit",
            make_supersuit_env,
            NEEDS_FACTORY | {"call_envs": "call method"},
            ("sequences", *NOT_IN_GAMES),
        ),
        EnvKind(
            "gymnax",
            make_gymnax_env,
            {"workers": "workers have nothing to do", "call_envs": "set_env_params"},
            ("cap", "masks", "entity sets", *NOT_IN_JAX),
        ),
    )


def make_brax_env(episode_length):
    from brax import envs

    return envs.create("fast", episode_length=episode_length)


def make_jumanji_env(episode_length):
    from jumanji.environments import Snake

    return Snake(num_rows=3, num_cols=3, time_limit=episode_length)


def make_navix_env(episode_length):
    import navix

    return navix.make("Navix-Empty-5x5-v0", max_steps=episode_length)


def make_pgx_game(episode_length):
    import pgx

    return pgx.make("kuhn_poker")


def make_envpool_env(episode_length):
    import envpool

    return envpool.make_gymnasium(
        "MountainCar-v0", num_envs=ENV_COUNT, max_episode_steps=episode_length
    )


class TestPackagedTasks:
    """These libraries bring their own tasks, so the players are compared with each other."""

    kinds = (
        EnvKind("brax", make_brax_env),
        EnvKind("jumanji", make_jumanji_env),
        EnvKind("navix", make_navix_env),
        EnvKind("pgx", make_pgx_game),
        EnvKind("pgx_seat", lambda length: against_random(make_pgx_game(length))),
        EnvKind("envpool", make_envpool_env),
    )

    @limit_default_kinds("brax", "jumanji", "navix", "pgx", "envpool")
    def test_a_loaded_policy_as_a_rule_gets_the_agent_s_scores(self, kind, tmp_path):
        trainer = Trainer("a2c", kind.build(5), config={"hidden_sizes": [4]})
        trainer.save(tmp_path / "agent")
        loaded = Trainer.from_checkpoint(tmp_path / "agent", kind.build(5))
        scores = loaded.evaluate(4, rule=load_policy(tmp_path / "agent"))
        assert scores["rule"]["returns"] == pytest.approx(scores["returns"], abs=1e-5)
        assert scores["rule"]["lengths"] == scores["lengths"]
