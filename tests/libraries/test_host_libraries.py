"""Libraries whose envs are stepped on the host, with no adaptation by the user."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from integration.rollouts import get_real_steps
from support import NO_NORMALIZATION, Scripted, Spy, create_small_config

from policygrad import InputError, PolicygradWarning, Trainer


def record_steps(env):
    """Train a spy on `env`. Return the trainer, and a reader of the first env's steps by field."""
    spy = Spy()
    trainer = Trainer(spy, env, config={"n_steps": 7, "hidden_sizes": [], **NO_NORMALIZATION})
    trainer.train(60)
    return trainer, partial(get_real_steps, spy, 0)


@pytest.mark.parametrize("class_name", ["DummyVecEnv", "SubprocVecEnv"])
def test_stable_baselines_rollouts_have_exactly_the_real_steps(class_name):
    from stable_baselines3.common import vec_env

    def make():
        return gym.wrappers.TimeAwareObservation(gym.make("Pendulum-v1", max_episode_steps=4))

    envs = vec_env.VecMonitor(getattr(vec_env, class_name)([make] * 2))
    trainer, get_steps = record_steps(envs)
    times = get_steps("observation")[..., -1]
    assert times.tolist() == np.resize(range(4), len(times)).tolist()
    assert (get_steps("next_observation")[..., -1] == times + 1).all()
    assert ((get_steps("truncated") & ~get_steps("terminated")) == (times == 3)).all()
    assert trainer.evaluate(3) == trainer.evaluate(3)
    envs.close()


def test_normalizing_wrappers_of_a_vec_env_are_rejected():
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    with pytest.raises(InputError, match="normalize_obs"):
        Trainer("ppo", VecNormalize(DummyVecEnv([Scripted().make])))
    with pytest.raises(InputError, match="NormalizeReward"):
        Trainer("ppo", DummyVecEnv([lambda: gym.wrappers.NormalizeReward(Scripted().make())]))


@pytest.mark.parametrize("base", ["gymnasium", "stable_baselines3"])
def test_supersuit_rollouts_have_exactly_the_real_steps(base):
    import supersuit
    from mpe2 import simple_spread_v4

    agents = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env(max_cycles=4))
    trainer, get_steps = record_steps(supersuit.concat_vec_envs_v1(agents, 2, base_class=base))
    velocity = get_steps("observation")[..., :2]
    truncated = get_steps("truncated")
    assert truncated.tolist() == np.resize([False] * 3 + [True], len(truncated)).tolist()
    assert not velocity[::4].any()  # each episode starts at rest
    assert get_steps("next_observation")[..., :2][truncated].any()
    assert trainer.evaluate(6)["lengths"] == [4] * 6


def test_envpool_rollouts_have_exactly_the_real_steps(tmp_path):
    import envpool

    pool = envpool.make_gymnasium("Pendulum-v1", num_envs=2, max_episode_steps=4)
    trainer, get_steps = record_steps(pool)
    truncated = get_steps("truncated")
    observation = get_steps("observation")
    next_observation = get_steps("next_observation")
    assert truncated.tolist() == np.resize([False] * 3 + [True], len(truncated)).tolist()
    assert ((next_observation[:-1] == observation[1:]).all(1) == ~truncated[:-1]).all()
    assert (get_steps("reward") < 0).all()
    trainer.save(tmp_path / "agent.safetensors")
    loaded = Trainer.from_checkpoint(tmp_path / "agent.safetensors", pool, algorithm=Spy)
    assert loaded.evaluate(3)["lengths"] == [4] * 3


def test_an_asynchronous_envpool_pool_is_rejected():
    import envpool

    with pytest.raises(InputError, match="batch_size"):
        Trainer("ppo", envpool.make_gymnasium("Pendulum-v1", num_envs=4, batch_size=2))


def test_minigrid_trains_without_its_mission_and_warns(tmp_path):
    with pytest.warns(PolicygradWarning, match=r"does not see observation\['mission'\]"):
        trainer = Trainer(
            "a2c", "minigrid:MiniGrid-Empty-5x5-v0", config=create_small_config("a2c")
        )
    trainer.train(64)
    trainer.save(tmp_path / "agent.safetensors")
    observation = gym.make("MiniGrid-Empty-5x5-v0").reset(seed=0)[0]
    assert Trainer.from_checkpoint(tmp_path / "agent.safetensors").predict(observation) in range(7)


def test_atari_learns_from_clipped_rewards_and_scores_the_game(tmp_path):
    options = {"preprocess": True, "max_num_frames_per_episode": 1200}
    config = {"n_episodes": 1, "n_envs": 1, "hidden_sizes": [], **NO_NORMALIZATION}
    spy = Spy()
    trainer = Trainer(spy, "ALE/SpaceInvaders-v5", env_kwargs=options, config=config)
    metrics = trainer.train(1)
    (rollout,) = spy.rollouts
    assert rollout.observation[0].shape[2:] == (4, 84, 84)
    assert rollout.reward.max() == 1
    assert metrics["mean_reward"] >= 5 * rollout.reward[rollout.real].sum()
    assert 280 < metrics["mean_length"] <= 300
    trainer.save(tmp_path / "agent.safetensors")
    loaded = Trainer.from_checkpoint(tmp_path / "agent.safetensors", algorithm=Spy)
    assert loaded.evaluate(1)["mean_reward"] % 5 == 0


@pytest.mark.parametrize(
    ("name", "length"),
    [
        ("shimmy:dm_control/cartpole-balance-v0", 5),
        ("highway_env:highway-fast-v0", 2),
        ("gymnasium_robotics:FetchReach-v4", 5),
    ],
)
@pytest.mark.slow
def test_a_library_that_registers_gymnasium_ids_trains(name, length):
    config = create_small_config("a2c", n_envs=1, n_steps=4)
    trainer = Trainer("a2c", name, env_kwargs={"max_episode_steps": length}, config=config)
    assert trainer.train(8)["timesteps"] == 8
    assert trainer.evaluate(1)["lengths"][0] <= length
