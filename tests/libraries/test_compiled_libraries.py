"""The JAX env libraries, with no adaptation by the user."""

import jax
import numpy as np
import pytest
from support import NO_NORMALIZATION, Spy, create_small_config, has_finite_weights

from policygrad import InputError, PolicygradWarning, Trainer, against_random


def train_and_reload(env, directory):
    """Train, save and load an agent. Return the loaded agent, the metrics and its scores."""
    trainer = Trainer("a2c", env, config=create_small_config("a2c"))
    metrics = trainer.train(128)
    assert has_finite_weights(trainer)
    trainer.save(directory / "agent.safetensors")
    loaded = Trainer.from_checkpoint(directory / "agent.safetensors", env)
    assert all((loaded.weights[name] == array).all() for name, array in trainer.weights.items())
    scores = loaded.evaluate(2)
    assert np.isfinite(scores["returns"]).all()
    return loaded, metrics, scores


@pytest.mark.slow
def test_brax_keeps_its_time_limit_and_metrics(tmp_path):
    from brax import envs

    env = envs.create("reacher", episode_length=12, action_repeat=2, backend="spring")
    _, metrics, scores = train_and_reload(env, tmp_path)
    assert scores["lengths"] == [6, 6]
    assert metrics["info/reward_dist"] < 0


def test_a_policy_does_not_see_privileged_keys(tmp_path):
    from brax import envs

    class Privileged(envs.Wrapper):
        def reset(self, key):
            return self.add_privileged_state(self.env.reset(key))

        def step(self, state, action):
            return self.add_privileged_state(
                self.env.step(state.replace(obs=state.obs["state"]), action)
            )

        def add_privileged_state(self, state):
            return state.replace(obs={"state": state.obs, "privileged_state": state.obs + 1})

    trainer, _, scores = train_and_reload(Privileged(envs.get_environment("fast")), tmp_path)
    assert (trainer.config.policy_inputs, scores["lengths"]) == (("state",), [1000] * 2)
    assert trainer.predict({"state": [0, 0]}).shape == (1,)
    with pytest.raises(InputError, match="inside AutoResetWrapper"):
        Trainer("ppo", Privileged(envs.create("fast")))


@pytest.mark.slow
def test_a_mujoco_playground_env_runs_on_the_jax_backend(tmp_path):
    from mujoco_playground import registry, wrapper

    options = {"config_overrides": {"episode_length": 9}}
    env = registry.load("CartpoleBalance", **options)
    with pytest.warns(PolicygradWarning, match="not on Warp"):
        _, metrics, scores = train_and_reload(wrapper.Wrapper(env), tmp_path)
    assert env.mjx_model.impl.value == "warp"
    assert scores["lengths"] == [9, 9]
    assert 0.5 < metrics["info/reward/upright"] <= 1


def test_jumanji_s_snake_terminates_when_it_has_no_legal_move(tmp_path):
    from jumanji.environments import Snake

    snake = Snake(num_rows=2, num_cols=3, time_limit=40)
    spy = Spy()
    trainer = Trainer(spy, snake, config={"n_steps": 256, "hidden_sizes": [], **NO_NORMALIZATION})
    trainer.train(1)
    has_no_legal_move = spy.rollouts[0].mask.all(
        -1
    )  # on so small a board, no cell has four neighbours
    assert has_no_legal_move.any()
    assert spy.rollouts[0].terminated[has_no_legal_move].all()


@pytest.mark.slow
def test_a_jumanji_env_inside_its_gym_wrapper_keeps_its_mask(tmp_path):
    from jumanji.environments import Snake
    from jumanji.wrappers import JumanjiToGymWrapper

    snake = Snake(num_rows=2, num_cols=3, time_limit=40)
    trainer, _, _ = train_and_reload(JumanjiToGymWrapper(snake), tmp_path)
    observation = snake.reset(jax.random.key(0))[1].observation
    assert observation.action_mask[trainer.predict(observation)]


@pytest.mark.slow
def test_a_jumanji_mask_over_combinations_gives_one_discrete_action(tmp_path):
    import jumanji

    env = jumanji.make("Minesweeper-v0")
    trainer = Trainer("a2c", env, config=create_small_config("a2c"))
    observation = env.reset(jax.random.key(0))[1].observation
    mask = np.zeros((10, 10), bool)
    mask[3, 7] = True
    assert trainer.predict(observation._replace(action_mask=mask)) == 37
    assert trainer.train(256)["mean_reward"] == pytest.approx(trainer.train(0)["mean_length"] - 1)


@pytest.mark.slow
def test_a_navix_env_trains_within_its_time_limit(tmp_path):
    import navix

    _, _, scores = train_and_reload(navix.make("Navix-Empty-5x5-v0"), tmp_path)
    assert max(scores["lengths"]) <= 100


@pytest.mark.slow
def test_craftax_logs_the_achievements_of_finished_episodes(tmp_path):
    from craftax.craftax_env import make_craftax_env_from_name

    env = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=True)
    short_env = env, env.default_params.replace(max_timesteps=60)
    metrics = Trainer("a2c", short_env, config=create_small_config("a2c", n_steps=240)).train(1)
    assert metrics["mean_length"] <= 60
    assert 5 < metrics["info/Achievements/collect_sapling"] <= 100  # in percent


@pytest.mark.slow
def test_gymnax_takes_new_parameters(tmp_path):
    import gymnax

    env, params = gymnax.make("CartPole-v1")
    trainer, _, scores = train_and_reload((env, params), tmp_path)
    trainer.set_env_params(params.replace(x_threshold=1e-9))
    assert trainer.evaluate(2)["lengths"] == [1, 1] != scores["lengths"]
    with pytest.raises(InputError, match="cannot rise above the 500"):
        trainer.set_env_params(params.replace(max_steps_in_episode=501))


def test_pgx_self_play_gives_the_loser_the_winning_move():
    import pgx

    spy = Spy()
    trainer = Trainer(spy, pgx.make("tic_tac_toe"), config={"n_episodes": 16, **NO_NORMALIZATION})
    trainer.train(1)
    (rollout,) = spy.rollouts
    final_rewards = rollout.reward[rollout.last_rows, np.arange(16)].reshape(8, 2)
    assert (final_rewards.sum(1) == 0).all()
    assert np.abs(rollout.reward[rollout.real]).sum() == np.abs(final_rewards).sum() > 0
    lengths = rollout.lengths.reshape(8, 2)
    assert (np.abs(lengths[:, 0] - lengths[:, 1]) <= 1).all()
    assert np.take_along_axis(rollout.mask, rollout.action, -1)[rollout.real].all()


@pytest.mark.slow
def test_pgx_learns_to_beat_a_random_player_from_either_seat(tmp_path):
    import pgx

    game = pgx.make("tic_tac_toe")
    config = {
        "n_envs": 32,
        "batch_size": 512,
        "n_epochs": 4,
        "ent_coef": 0.2,
        "learning_rate": 2e-3,
    }
    trainer = Trainer("ppo", game, config=config)
    trainer.train(150_000)
    trainer.save(tmp_path / "agent.safetensors")
    loaded = Trainer.from_checkpoint(tmp_path / "agent.safetensors", game)
    first, second = (loaded.evaluate(200, env=against_random(game, seat)) for seat in (0, 1))
    assert first["mean_reward"] > 0.7  # a random player gets 0.3
    assert second["mean_reward"] > 0.2  # and −0.3
    assert (max(first["lengths"]), max(second["lengths"])) == (5, 4)
    assert loaded.evaluate(4)["mean_reward"] == 0
