"""Configurations of other libraries in which a score, a mask or an identity is easily lost."""

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from support import NO_NORMALIZATION, Spy, create_small_config

from policygrad import InputError, Trainer, compare


def test_stable_baselines_atari_is_scored_by_whole_games():
    import ale_py
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor

    gym.register_envs(ale_py)
    games = make_atari_env("SpaceInvadersNoFrameskip-v4", 1, wrapper_kwargs={"screen_size": 8})
    trainer = Trainer("a2c", VecMonitor(VecFrameStack(games, 4)), config={"hidden_sizes": []})
    scores = trainer.evaluate(2, deterministic=False)
    assert scores["returns"] == games.get_attr("episode_returns")[0]


def test_a_gymnasium_vector_wrapper_applies_to_an_envpool_pool():
    import envpool

    pool = envpool.make_gymnasium("CartPole-v1", num_envs=2, max_episode_steps=4)
    env = gym.wrappers.vector.TransformReward(pool, lambda reward: 2 * reward)
    assert (
        Trainer("a2c", env, config=create_small_config("a2c", n_envs=2)).train(64)["mean_reward"]
        == 8
    )


def test_two_envpool_tasks_of_one_name_do_not_share_a_best_checkpoint(tmp_path):
    import envpool

    def make_pool(episode_length):
        return envpool.make_gymnasium("CartPole-v1", num_envs=2, max_episode_steps=episode_length)

    with Trainer(
        "a2c", make_pool(3), config=create_small_config("a2c", n_envs=2), run_dir=tmp_path
    ) as trainer:
        trainer.train(128)
    with Trainer.resume(tmp_path, make_pool(4)) as trainer:
        trainer.train(128)
    assert len(list(tmp_path.glob("best-at-*"))) == 1


def test_a_gymnax_wrapper_changes_every_observation():
    import gymnax
    from gymnax.wrappers.purerl import GymnaxWrapper

    class ZeroObservation(GymnaxWrapper):
        def reset(self, key, params=None):
            observation, state = self._env.reset(key, params)
            return jnp.zeros_like(observation), state

        def step(self, key, state, action, params=None):
            observation, *rest = self._env.step(key, state, action, params)
            return jnp.zeros_like(observation), *rest

    env, params = gymnax.make("CartPole-v1")
    spy = Spy()
    wrapped = ZeroObservation(GymnaxWrapper(env))
    Trainer(spy, (wrapped, params), config={"n_steps": 40, **NO_NORMALIZATION}).train(1)
    (rollout,) = spy.rollouts
    assert rollout.terminated.any()
    assert not rollout.observation[0].any()
    assert not rollout.next_observation[0].any()


@pytest.mark.slow
def test_the_mask_of_jumanji_s_multi_cvrp_is_used():
    import jumanji

    config = {"n_steps": 16, "n_envs": 2, "hidden_sizes": [], **NO_NORMALIZATION}
    spy = Spy()
    Trainer(spy, jumanji.make("MultiCVRP-v0"), config=config).train(1)
    (rollout,) = spy.rollouts
    masks = rollout.mask.reshape(*rollout.action.shape, -1)
    assert not masks.all()
    assert np.take_along_axis(masks, rollout.action[..., None], -1).all()


def test_a_supersuit_wrapper_is_needed_only_if_it_changes_observations():
    import supersuit
    from mpe2 import simple_spread_v4

    def make_game():
        return simple_spread_v4.parallel_env(max_cycles=2)

    def negate(game):
        return supersuit.observation_lambda_v0(game, lambda x, space: -x, lambda space: space)

    clipped = Trainer("a2c", lambda: supersuit.clip_reward_v0(make_game()))
    assert clipped.evaluate(3, env=make_game)["lengths"] == [2] * 3
    with pytest.raises(InputError, match="allow_missing_wrappers"):
        Trainer("a2c", lambda: negate(make_game())).evaluate(3, env=make_game)


def test_a_study_scores_a_pgx_game_against_random_players():
    import pgx

    def always_bet(observation, action_mask):
        return int(np.flatnonzero(action_mask)[0])

    options = {
        "total_timesteps": 1,
        "seeds": 1,
        "config": create_small_config("a2c"),
        "eval_episodes": 100,
    }
    study = compare("a2c", pgx.make("kuhn_poker"), baselines={"bet": always_bet}, **options)
    assert study.entries[1].scores[0] == pytest.approx(0.5, abs=0.4)


def test_a_stable_baselines_model_is_a_teacher():
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
    trainer = Trainer("a2c", "CartPole-v1")
    as_object = trainer.evaluate(2, rule=model)["rule"]
    as_function = trainer.evaluate(2, rule=lambda x: model.predict(x, deterministic=True))["rule"]
    assert as_object == as_function
