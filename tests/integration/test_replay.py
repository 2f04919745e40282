"""The replay buffer through `Trainer`: loading, changed envs, recurrent networks and limits."""

import numpy as np
import pytest
from gymnasium import spaces
from support import Sampled, Scripted, create_small_config, has_finite_weights, have_same_weights

from policygrad import Config, InputError, PolicygradWarning, Trainer, measure_gradients
from policygrad.algorithms.epg import EPG

CONFIG = create_small_config("epg")


def count_stored_rollouts(trainer):
    trainer.runner.open()
    return int(trainer.runner.state.unpack().replay.count)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("replay") / "agent"
    trainer = Trainer("epg", "Pendulum-v1", config=CONFIG | {"stagger_episodes": False})
    trainer.train(384)
    trainer.save(path)
    trainer.train(384)
    return path, trainer


def test_a_loaded_run_continues_to_the_same_weights(checkpoint):
    path, uninterrupted = checkpoint
    loaded = Trainer.from_checkpoint(path)
    assert count_stored_rollouts(loaded) == 6
    loaded.train(384)
    assert have_same_weights(loaded, uninterrupted)


@pytest.mark.parametrize(
    "options",
    [
        {"config": {"n_envs": 2}},
        {"config": {"replay_steps": 1000}},
        {"env_kwargs": {"g": 2.0}},
        {"weights_only": True},
    ],
    ids=["n_envs", "replay_steps", "env", "weights_only"],
)
def test_steps_that_no_longer_fit_are_dropped(checkpoint, options):
    assert count_stored_rollouts(Trainer.from_checkpoint(checkpoint[0], **options)) == 0


def test_stored_steps_are_not_weights(checkpoint):
    roots = {name.partition("/")[0] for name in checkpoint[1].weights}
    assert roots == {"policy", "critic", "extras", "tally"}


def test_another_algorithm_inherits_the_distribution(checkpoint):
    path, _ = checkpoint
    loaded = Trainer.from_checkpoint(path, algorithm="ppo", weights_only=True)
    observation = np.float32([0.6, 0.8, -1.0])
    assert loaded.config.action_distribution == "squashed"
    assert loaded.predict(observation) == Trainer.from_checkpoint(path).predict(observation)


@pytest.mark.parametrize(
    "setting", [{"action_distribution": "beta"}, {"layer_norm": False}, {"q_hidden_sizes": [4]}]
)
def test_a_load_cannot_change_what_the_weights_mean(checkpoint, setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))} cannot change"):
        Trainer.from_checkpoint(checkpoint[0], config=setting)


def test_unbounded_actions_get_a_gaussian_and_refuse_the_others():
    def make_env():
        return Sampled(spaces.Discrete(2), spaces.Box(0, np.inf, (1,)))

    assert Trainer("epg", make_env).config.action_distribution == "gaussian"
    with pytest.raises(InputError, match="'beta' needs two finite bounds"):
        Trainer("ppo", make_env, config={"action_distribution": "beta"})


def test_a_reward_at_the_time_limit_is_learned():
    env = Scripted(reward=lambda xp, time, action: 1.0 * action, time_limit=1)
    trainer = Trainer("epg", env, config=CONFIG | {"learning_rate": 0.01, "gamma": 0.5})
    assert trainer.train(6000)["mean_reward"] > 0.8


@pytest.mark.slow
def test_recurrent_networks_replay_mixed_actions_with_workers():
    def make_env():
        observations = spaces.Dict(image=spaces.Box(0, 255, (8, 8), np.uint8), x=spaces.Box(0, 1))
        actions = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(5, 9, (2,))])
        return Sampled(observations, actions)

    def train(worker_count):
        config = CONFIG | {"memory": "gru", "memory_size": 3, "action_distribution": "beta"}
        with Trainer("epg", make_env, config=config, n_workers=worker_count) as trainer:
            trainer.train(200)
        return trainer

    serial = train(0)
    assert has_finite_weights(serial)
    assert have_same_weights(serial, train(2))


def test_a_buffer_beyond_the_memory_is_refused_by_name():
    def make_env():
        return Sampled(spaces.Box(0, 1, (100_000,)), spaces.Discrete(2))

    with pytest.raises(InputError, match="Lower replay_steps"):
        Trainer("epg", make_env, config=CONFIG | {"replay_steps": 2**24})


def test_whole_episodes_cannot_be_replayed():
    class EpisodeConfig(Config):
        n_episodes: int = 4
        replay_steps: int = 100

    class EpisodeReplay(EPG):
        config_class = EpisodeConfig

    with pytest.raises(InputError, match="replay_steps=100 needs batches of n_steps"):
        Trainer(EpisodeReplay, "CartPole-v1")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"q_hidden_sizes": []}, "q_hidden_sizes"),
        ({"target_entropy": 0.7}, "target_entropy must be below 0.693"),
        ({"target_entropy": 0.1, "ent_coef": 0}, "scales ent_coef, which is 0"),
        ({"learning_starts": 100}, "Here that is 'warmup_steps'"),
    ],
)
def test_an_invalid_setting_is_explained(config, message):
    with pytest.raises(InputError, match=message):
        Trainer("epg", "CartPole-v1", config=config)


@pytest.mark.slow
def test_a_run_that_ends_in_the_warm_up_gets_a_warning():
    trainer = Trainer("epg", "Pendulum-v1", config=CONFIG | {"warmup_steps": 200})
    with pytest.warns(PolicygradWarning, match="after warmup_steps=200"):
        trainer.train(100)


@pytest.mark.slow
def test_the_gradient_lab_finds_less_variance_than_with_sampled_actions():
    options = {"batch_sizes": [32], "lambdas": [], "n_batches": 50, "gamma": 1.0}
    lake = {"is_slippery": False, "reward_schedule": (10, -10, -1)}
    report = measure_gradients(
        "FrozenLake-v1", env_kwargs=lake, hidden_sizes=[], algorithm="epg", **options
    )
    rows = {row["estimator"]: row for row in report.rows}
    assert rows["expected gradient"]["variance"] < rows["learned baseline"]["variance"] / 2
    assert rows["expected gradient"]["bias"] < 0.5
    assert rows["epg"]["angle"] < 45
