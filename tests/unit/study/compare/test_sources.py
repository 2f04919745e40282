import gymnasium as gym

from policygrad.study.compare.sources import find_envs


def create_reward_wrapper(factor):
    return lambda env: gym.wrappers.TransformReward(env, lambda reward: factor * reward)


def test_eval_env_gets_the_wrappers_that_it_needs():
    envs = find_envs("CartPole-v1", None, None, [gym.wrappers.TimeAwareObservation], "CartPole-v1")
    assert envs["CartPole-v1"].eval_source.spaces.observations.space.shape == (5,)


def test_an_eval_env_mapping_applies_by_label():
    envs = {"first": "CartPole-v1", "second": "CartPole-v1"}
    study_envs = find_envs(envs, None, None, eval_env={"second": "CartPole-v0"})
    assert [env.reward_threshold for env in study_envs.values()] == [475, 195]


def test_a_wrapped_env_has_no_registered_threshold():
    envs = find_envs("CartPole-v1", None, None, [create_reward_wrapper(0.1)])
    assert envs["CartPole-v1"].reward_threshold is None
