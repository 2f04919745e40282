"""A reported score is the env's true score, on the env that the agent was trained on."""

import os
from types import SimpleNamespace

import ale_py
import gymnasium as gym
import jax
import numpy as np
import psutil
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode
from support import NO_NORMALIZATION, Scripted, Spy, create_small_config, create_wrapped_vector_env
from unit.envs.helpers import CalendarEnv, ControllableEnv, make_clipped_env

from policygrad import EnvError, HealthWarning, InputError, PolicygradWarning, Trainer, compare

FORMS = ["function", "workers", *(mode.name for mode in AutoresetMode)]


def get_env_arguments(make_env, form):
    """Return the arguments of `Trainer` for four envs in one of `FORMS`."""
    if form == "function":
        return {"env": make_env}
    if form == "workers":
        return {"env": make_env, "n_workers": 2}
    return {"env": create_wrapped_vector_env(make_env, 4, AutoresetMode[form])}


class OneStepLives(gym.Wrapper):
    """Terminates at every step, and resets the inner env only when that has terminated."""

    is_game_over = True

    def reset(self, **options):
        return self.env.reset(**options) if self.is_game_over else (self.observation, {})

    def step(self, action):
        self.observation, reward, self.is_game_over, truncated, info = self.env.step(action)
        return self.observation, reward, True, truncated, info


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.default_cases("function", "workers")  # the conformance table has each vector env
def test_a_monitor_gives_the_score_while_training_uses_the_clipped_rewards(form):
    spy = Spy()
    config = {**NO_NORMALIZATION, "n_envs": 4, "n_steps": 8, "hidden_sizes": []}
    with Trainer(spy, config=config, **get_env_arguments(make_clipped_env, form)) as trainer:
        assert trainer.train(1)["mean_reward"] == 21
        assert trainer.evaluate(5)["returns"] == [21] * 5
    assert spy.rollouts[0].reward.max() == 1


@pytest.mark.parametrize("algorithm", ["reinforce", "a2c"])
@pytest.mark.default_cases("a2c")
def test_a_score_covers_all_lives_of_a_game(algorithm):
    trainer = Trainer(
        algorithm, lambda: OneStepLives(make_clipped_env()), config=create_small_config(algorithm)
    )
    assert trainer.train(100)["mean_reward"] == 21
    assert trainer.evaluate(2)["returns"] == [21, 21]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.default_cases("function", "SAME_STEP", "DISABLED")
@pytest.mark.filterwarnings("ignore:Greedy actions")
def test_the_success_rate_is_the_fraction_of_successful_episodes(form):
    with Trainer(
        "a2c", config=create_small_config("a2c"), **get_env_arguments(CalendarEnv, form)
    ) as trainer:
        assert trainer.train(1000)["success_rate"] == pytest.approx(0.8)
        assert trainer.evaluate(20)["success_rate"] == 0.8


def test_an_env_without_a_success_key_has_no_success_rate():
    trainer = Trainer("ppo", ControllableEnv, config=create_small_config("ppo"))
    assert "success_rate" not in trainer.train(1) | trainer.evaluate()


def test_evaluation_creates_one_copy_and_resets_it_once_per_episode():
    envs = []

    def make_env():
        envs.append(CalendarEnv())
        return envs[-1]

    trainer = Trainer("a2c", make_env, config=create_small_config("a2c"))
    assert trainer.evaluate(10)["returns"] == list(range(10))
    assert trainer.evaluate(3)["returns"] == [10, 11, 12]
    assert len(envs) == 2  # the first is for reading the spaces


def test_evaluation_resets_an_instance_once_per_episode():
    assert Trainer("a2c", CalendarEnv()).evaluate(10)["returns"] == list(range(1, 11))


def test_an_env_whose_resets_visibly_advance_is_evaluated_on_the_same_episodes():
    class ObservableCalendar(CalendarEnv):
        def reset(self, **options):
            observation, info = super().reset(**options)
            return observation + self.day / 100, info

    trainer = Trainer("a2c", ObservableCalendar, config=create_small_config("a2c"))
    assert [trainer.evaluate(3)["returns"] for _ in range(3)] == [[0, 1, 2]] * 3


class RandomRewardEnv(Scripted):
    def reset(self, key):
        return key, np.ones(1)

    def step(self, key, state, action):
        return state, np.ones(1), jax.random.normal(state) + jax.random.normal(key), True, False


@pytest.mark.parametrize("env", [RandomRewardEnv(), CalendarEnv], ids=["jax", "host"])
@pytest.mark.default_cases("jax")
def test_a_baseline_is_scored_on_the_same_episodes_as_the_agents(env):
    options = {
        "total_timesteps": 1,
        "seeds": 2,
        "config": create_small_config("a2c"),
        "eval_episodes": 103,
    }
    agents, rule = compare("a2c", env, baselines={"rule": lambda _: 0}, n_jobs=1, **options).entries
    assert agents.scores == pytest.approx(rule.scores, abs=1e-6)


@pytest.fixture
def singleton_env():
    """An env class that allows one open copy per process, and exits the process on day 40."""

    class SingletonEnv(CalendarEnv):
        def __init__(self):
            super().__init__()
            assert "SIMULATOR_IN_USE" not in os.environ, "one copy per process"
            os.environ["SIMULATOR_IN_USE"] = "yes"

        def step(self, action):
            if self.day == 40:
                os._exit(3)
            return super().step(action)

        def close(self):
            del os.environ["SIMULATOR_IN_USE"]

    return SingletonEnv


def test_evaluation_runs_in_workers_and_survives_their_exit(singleton_env):
    children = set(psutil.Process().children())
    with Trainer(
        "a2c", singleton_env, n_workers=2, config=create_small_config("a2c", n_envs=2)
    ) as trainer:
        trainer.train(1)
        assert trainer.evaluate(3)["returns"] == [0, 1, 2]
        with pytest.raises(EnvError, match="exited with code 3"):
            trainer.evaluate(50)
        assert trainer.evaluate(1)["returns"] == [0]
        assert trainer.train(1)["updates"] == 2
    assert set(psutil.Process().children()) <= children


def test_a_copy_that_cannot_be_created_closes_the_earlier_ones(singleton_env):
    with pytest.raises(EnvError, match="one copy per process"):
        Trainer("a2c", singleton_env, config=create_small_config("a2c")).train(1)
    assert "SIMULATOR_IN_USE" not in os.environ


def test_a_reward_normalizer_outside_a_monitor_keeps_the_true_score():
    stack = [wrappers.RecordEpisodeStatistics, wrappers.NormalizeReward]
    scores = Trainer("ppo", "CartPole-v1", wrappers=stack).evaluate(3)
    assert scores["returns"] == scores["lengths"]


def test_the_recommended_atari_wrappers_keep_the_true_score():
    size = {"img_height": 20, "img_width": 20}
    env = ale_py.AtariVectorEnv("space_invaders", 1, reward_clipping=False, **size)
    clipped = wrappers.vector.ClipReward(wrappers.vector.RecordEpisodeStatistics(env), -1, 1)
    true_returns = Trainer("ppo", env).evaluate(1, seed=0, deterministic=False)["returns"]
    returns = Trainer("ppo", clipped).evaluate(1, seed=0, deterministic=False)["returns"]
    assert returns == true_returns
    assert true_returns[0] >= 30


def negate_observations(env):
    return wrappers.TransformObservation(env, np.negative, None)


class RepeatAction(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


@pytest.fixture(
    scope="module",
    params=[(negate_observations, "TransformObservation"), (RepeatAction, "RepeatAction")],
    ids=["observation_wrapper", "action_repeat"],
)
def wrapped_run(request, tmp_path_factory):
    """An agent whose env factory applies a wrapper, with its checkpoint and its scores."""
    wrapper, wrapper_name = request.param

    def make_env():
        return wrapper(gym.make("Pendulum-v1"))

    trainer = Trainer("ppo", make_env)
    path = tmp_path_factory.mktemp("wrapped") / "agent.safetensors"
    trainer.save(path)
    return SimpleNamespace(
        wrapper=wrapper,
        wrapper_name=wrapper_name,
        make_env=make_env,
        trainer=trainer,
        path=path,
        scores=trainer.evaluate(1),
    )


@pytest.mark.parametrize(
    "use_unwrapped_env",
    [
        lambda run: Trainer("ppo", run.make_env, eval_env="Pendulum-v1"),
        lambda run: run.trainer.evaluate(env="Pendulum-v1"),
        lambda run: Trainer.from_checkpoint(run.path, "Pendulum-v1"),
        lambda run: Trainer.from_checkpoint(run.path, gym.make("Pendulum-v1")),
    ],
    ids=["eval_env", "evaluate", "load_id", "load_instance"],
)
def test_an_env_without_the_training_wrapper_is_rejected(wrapped_run, use_unwrapped_env):
    with pytest.raises(InputError, match=f"trained behind {wrapped_run.wrapper_name}"):
        use_unwrapped_env(wrapped_run)


def test_a_load_accepts_an_instance_with_the_training_wrapper(wrapped_run):
    loaded = Trainer.from_checkpoint(wrapped_run.path, wrapped_run.make_env())
    assert loaded.evaluate(1) == wrapped_run.scores


def test_an_eval_env_gets_the_wrappers_argument(wrapped_run):
    trainer = Trainer("ppo", "Pendulum-v1", wrappers=[wrapped_run.wrapper], eval_env="Pendulum-v1")
    assert trainer.evaluate(1) == wrapped_run.scores


def test_allow_missing_wrappers_loads_on_the_unwrapped_env(wrapped_run):
    loaded = Trainer.from_checkpoint(wrapped_run.path, "Pendulum-v1", allow_missing_wrappers=True)
    assert loaded.evaluate(1) != wrapped_run.scores


def test_an_id_gets_the_arguments_that_the_training_factory_passed_to_gym_make(tmp_path):
    Trainer("ppo", lambda: gym.make("CartPole-v1", max_episode_steps=3)).save(tmp_path / "agent")
    assert Trainer.from_checkpoint(tmp_path / "agent", "CartPole-v1").evaluate(1)["lengths"] == [3]


def test_an_eval_env_does_not_get_a_reward_shaping_wrapper():
    class AddBonus(gym.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, reward + 1, *rest

    scores = Trainer("ppo", "CartPole-v1", wrappers=[AddBonus], eval_env="CartPole-v1").evaluate(2)
    assert scores["returns"] == scores["lengths"]


def test_action_bounds_that_look_like_placeholders_cause_a_warning():
    class PlaceholderBounds(Scripted):
        action_space = spaces.Box(-100, 100, (1,))

    with pytest.warns(PolicygradWarning, match="initial_std=0.01"):
        Trainer("a2c", PlaceholderBounds().make).train(0)


@pytest.mark.filterwarnings("error")
def test_other_wide_action_bounds_are_used_without_a_warning():
    class WideBounds(Scripted):
        action_space = spaces.Box(-2000, 2000, (1,))

    trainer = Trainer("a2c", WideBounds().make)
    assert trainer.action_probabilities([1.0])["std"] == 2000
    assert trainer.train(0)["timesteps"] == 0


@pytest.mark.parametrize("n_workers", [0, 1])
def test_an_env_that_uses_the_global_generator_causes_a_warning(n_workers):
    class GlobalRandomEnv(CalendarEnv):
        def step(self, action):
            np.random.random()
            return super().step(action)

    trainer = Trainer(
        "a2c", GlobalRandomEnv, config=create_small_config("a2c"), n_workers=n_workers
    )
    with trainer, pytest.warns(PolicygradWarning, match=r"global np\.random.*self\.np_random"):
        trainer.train(1)


def test_greedy_evaluation_of_a_policy_that_must_be_stochastic_causes_a_warning():
    trainer = Trainer("a2c", "policygrad/ShortCorridor-v0", config=create_small_config("a2c"))
    trainer.train(2000)
    with pytest.warns(HealthWarning, match="deterministic=False"):
        trainer.evaluate()
