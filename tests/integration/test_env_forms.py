"""Training and evaluating on ids, instances, vector envs and envs of other APIs."""

from types import SimpleNamespace

import ale_py
import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from integration.rollouts import get_real_steps
from support import (
    ALGORITHMS,
    COLLECTORS,
    NO_NORMALIZATION,
    Scripted,
    Spy,
    create_small_config,
    create_wrapped_vector_env,
    has_finite_weights,
    have_same_weights,
)
from unit.envs.helpers import FaultyEnv, ReuseObservationArray, replace_reward

from policygrad import EnvError, InputError, PolicygradWarning, Trainer


def create_clock_env(time_limit):
    """Return an env whose observation is the number of steps since the reset."""
    return Scripted(lambda xp, time: time, time_limit=time_limit)


def create_instance_trainer(**options):
    config = create_small_config("a2c", n_envs=1)
    return Trainer("a2c", gym.make("CartPole-v1"), config=config, **options)


@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)
@pytest.mark.parametrize("batch", [{"n_steps": 8}, {"n_episodes": 5}], ids=["steps", "episodes"])
@pytest.mark.default_cases(
    "steps-NEXT_STEP", "episodes-NEXT_STEP", "steps-SAME_STEP", "steps-DISABLED"
)
def test_an_autoreset_is_not_a_step_in_any_rollout_or_statistic(mode, batch):
    spy = Spy()
    env = create_wrapped_vector_env(create_clock_env(3).make, 2, mode)
    trainer = Trainer(spy, env, config={**NO_NORMALIZATION, **batch, "hidden_sizes": []})
    metrics = trainer.train(40)
    assert (metrics["mean_reward"], metrics["mean_length"]) == (3, 3)
    assert metrics["timesteps"] == sum(int(rollout.n_steps) for rollout in spy.rollouts)
    for env_index in range(2):
        times = get_real_steps(spy, env_index, "observation").ravel()
        next_times = get_real_steps(spy, env_index, "next_observation").ravel()
        np.testing.assert_array_equal(times, np.arange(len(times)) % 3)
        np.testing.assert_array_equal(next_times, times + 1)
        np.testing.assert_array_equal(get_real_steps(spy, env_index, "truncated"), times == 2)
    assert trainer.evaluate(5)["returns"] == [3] * 5


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.default_cases("ppo")
def test_each_algorithm_learns_through_next_step_autoreset(algorithm):
    env = Scripted(reward=lambda xp, time, action: 1.0 * action, length=3)
    vector_env = create_wrapped_vector_env(env.make, 4, AutoresetMode.NEXT_STEP)
    trainer = Trainer(algorithm, vector_env, config=create_small_config(algorithm))
    assert trainer.train(3000)["mean_length"] == 3
    assert trainer.action_probabilities([1.0])[1] > 0.52


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Taxi-v4", {"vectorization_mode": "async", "vector_kwargs": {"context": "fork"}}),
        ("CartPole-v1", {}),
    ],
    ids=["async", "native"],
)
@pytest.mark.default_cases("native")
def test_make_vec_envs_train_and_evaluate(name, options):
    env = gym.make_vec(name, 4, **options)
    trainer = Trainer("a2c", env, config=create_small_config("a2c"))
    assert trainer.train(1000)["episodes"] > 0
    assert trainer.evaluate(5)["n_episodes"] == 5
    env.close()


@pytest.mark.parametrize(
    "mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP], ids=lambda mode: mode.name
)
@pytest.mark.default_cases("NEXT_STEP")
def test_the_atari_vector_env_keeps_its_final_frames(mode):
    options = {"img_height": 20, "img_width": 20, "max_num_frames_per_episode": 120, "noop_max": 0}
    spy = Spy()
    env = ale_py.AtariVectorEnv("pong", 2, autoreset_mode=mode, **options)
    metrics = Trainer(spy, env, config={"n_steps": 40, "hidden_sizes": []}).train(1)
    (rollout,) = spy.rollouts
    assert metrics["episodes"] == 2
    assert rollout.observation[0].dtype == np.uint8
    last_step = int(np.argmax(rollout.truncated[:, 0]))
    frames = rollout.observation[0][:, 0]
    next_frames = rollout.next_observation[0][:, 0]
    np.testing.assert_array_equal(next_frames[last_step, :3], frames[last_step, 1:])
    assert (frames[last_step + 1] != next_frames[last_step]).any()


@pytest.mark.parametrize("form", ["factory", "sync_vector"])
def test_an_env_that_reuses_its_observation_array_gives_the_same_weights(form):
    def make_env():
        return gym.make("CartPole-v1", max_episode_steps=9)

    def make_reusing_env():
        return ReuseObservationArray(make_env())

    env = make_reusing_env
    if form == "sync_vector":
        env = SyncVectorEnv([make_reusing_env] * 4, autoreset_mode=AutoresetMode.SAME_STEP)
    reference = Trainer("ppo", make_env, config=create_small_config("ppo"))
    reference.train(300)
    trainer = Trainer("ppo", env, config=create_small_config("ppo"))
    trainer.train(300)
    assert have_same_weights(trainer, reference)


def test_an_instance_contradicts_more_envs():
    with pytest.raises(InputError, match="n_envs=4 contradicts"):
        Trainer("a2c", gym.make("CartPole-v1"), config={"n_envs": 4})


@pytest.mark.parametrize(
    "options",
    [{"monitor": {"eval_every": 10}}, {"callbacks": [lambda _, trainer: trainer.evaluate()]}],
    ids=["eval_every", "callback"],
)
def test_evaluating_during_training_on_an_instance_needs_eval_env(options):
    with pytest.raises(InputError, match="eval_env"):
        create_instance_trainer(**options).train(50)


def test_an_eval_env_does_not_affect_training_on_an_instance():
    plain = create_instance_trainer()
    evaluated = create_instance_trainer(monitor={"eval_every": 10}, eval_env="CartPole-v1")
    assert plain.train(50)["timesteps"] == 64
    assert evaluated.train(50)["eval_mean_reward"] > 0
    assert have_same_weights(plain, evaluated)
    assert plain.evaluate(3)["returns"] == evaluated.evaluate(3)["returns"]


def test_training_after_evaluating_on_the_same_instance_warns_of_the_restart():
    trainer = create_instance_trainer()
    trainer.train(50)
    trainer.evaluate(3)
    with pytest.warns(PolicygradWarning, match="episodes restart"):
        trainer.train(1)


@pytest.fixture(scope="module")
def pendulum_trainer():
    return Trainer("ppo", "Pendulum-v1")


def test_evaluation_episodes_depend_only_on_the_seed(pendulum_trainer):
    returns = pendulum_trainer.evaluate(12, seed=1)["returns"]
    assert pendulum_trainer.evaluate(3, seed=1)["returns"] == pytest.approx(returns[:3], rel=1e-5)
    assert len({*returns, *pendulum_trainer.evaluate(12, seed=2)["returns"]}) == 24


def test_evaluation_summarizes_its_returns(pendulum_trainer):
    scores = pendulum_trainer.evaluate(12, seed=1)
    assert scores["mean_reward"] == np.mean(scores["returns"])
    assert scores["std_reward"] == np.std(scores["returns"])


def test_evaluation_can_use_another_env(pendulum_trainer):
    scores = pendulum_trainer.evaluate(2, env=lambda: gym.make("Pendulum-v1", max_episode_steps=7))
    assert scores["lengths"] == [7, 7]


def test_evaluation_rejects_an_env_with_other_spaces(pendulum_trainer):
    with pytest.raises(InputError, match="observation space"):
        pendulum_trainer.evaluate(env="CartPole-v1")


@pytest.fixture(scope="module", params=COLLECTORS)
def stacked_run(request):
    """A trainer with three stacked frames on episodes of four steps, and its first rollout."""
    spy = Spy()
    config = {**NO_NORMALIZATION, "n_steps": 7, "n_envs": 2, "frame_stack": 3}
    trainer = Trainer(spy, create_clock_env(4).get_env(request.param), config=config)
    trainer.train(1)
    (rollout,) = spy.rollouts
    return trainer, rollout


def test_stacked_frames_restart_with_each_episode(stacked_run):
    _, rollout = stacked_run
    expected = [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 0]]
    assert rollout.observation[0][:5, 0, :, 0].tolist() == expected
    assert rollout.next_observation[0][3, 0, :, 0].tolist() == [2, 3, 4]


def test_inference_stacks_frames_as_training_does(stacked_run):
    trainer, rollout = stacked_run
    values = [trainer.value([step % 4], episode_start=step % 4 == 0) for step in range(7)]
    assert values == pytest.approx(rollout.value[:, 0], abs=1e-5)


def test_prediction_with_stacked_frames_needs_episode_start(stacked_run):
    trainer, _ = stacked_run
    with pytest.raises(InputError, match="episode_start=True"):
        trainer.predict([0.0])


def test_an_env_error_keeps_the_last_update():
    env_kwargs = {"create_result": replace_reward(np.inf)}
    trainer = Trainer("a2c", FaultyEnv, env_kwargs=env_kwargs, config=create_small_config("a2c"))
    with pytest.raises(EnvError, match=r"FaultyEnv \(copy 0\) failed at step 20: reward is inf"):
        trainer.train(1000)
    assert trainer.timesteps == 64
    assert has_finite_weights(trainer)


def test_numeric_info_values_become_metrics():
    metrics = Trainer("a2c", FaultyEnv, config=create_small_config("a2c")).train(1)
    assert [key for key in metrics if key.startswith("info/")] == ["info/score"]
    assert metrics["info/score"] == 2


class GymnaxStyleEnv:
    """Counts its steps, with gymnax's API and autoreset."""

    default_params = SimpleNamespace(max_steps_in_episode=3)

    def observation_space(self, params):
        return SimpleNamespace(low=0, high=9, shape=(1,), dtype=jnp.float32)

    def action_space(self, params):
        return SimpleNamespace(n=2)

    def reset(self, key, params):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, key, state, action, params):
        truncated = state[0] + 1 >= params.max_steps_in_episode
        next_state = jnp.where(truncated, 0, state + 1)
        return next_state, next_state, 1.0, False, truncated, {"final_observation": state + 1}


def test_a_gymnax_pair_uses_its_params_and_keeps_final_observations():
    spy = Spy()
    env = GymnaxStyleEnv(), SimpleNamespace(max_steps_in_episode=2)
    assert Trainer(spy, env, config={**NO_NORMALIZATION, "n_steps": 4}).train(1)["mean_reward"] == 2
    assert spy.rollouts[0].next_observation[0][:, 0, 0].tolist() == [1, 2, 1, 2]


def test_a_gymnax_env_uses_its_default_params():
    assert Trainer("ppo", GymnaxStyleEnv()).evaluate(2)["returns"] == [3, 3]


@pytest.mark.filterwarnings("ignore::policygrad.PolicygradWarning")
@pytest.mark.parametrize(
    ("algorithm", "name"),
    [
        ("reinforce", "Blackjack-v1"),
        ("vpg", "InvertedPendulum-v5"),
        ("trpo", "LunarLander-v3"),
        ("ppo", "CliffWalking-v1"),
    ],
)
@pytest.mark.default_cases("vpg-InvertedPendulum-v5")
def test_a_gymnasium_id_trains_evaluates_and_predicts(algorithm, name):
    with Trainer(algorithm, name, config=create_small_config(algorithm, episode_cap=50)) as trainer:
        assert trainer.train(200)["timesteps"] >= 200
        assert np.isfinite(trainer.evaluate(2)["mean_reward"])
        env = gym.make(name)
        assert env.action_space.contains(trainer.predict(env.reset(seed=0)[0]))
