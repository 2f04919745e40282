"""The steps that agents with a shared policy contribute, in both PettingZoo APIs."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from integration.rollouts import get_real_steps
from mpe2 import simple_spread_v4
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.classic import tictactoe_v3
from support import (
    ALGORITHMS,
    NO_NORMALIZATION,
    Spy,
    create_small_config,
    has_finite_weights,
    have_same_weights,
)

from policygrad import Trainer, against_random, check_env, compare

OBSERVATION_SPACE = spaces.Box(-9, 9, (2,))
FIELDS = ("observation", "next_observation", "action", "reward", "terminated", "truncated")
# The times at which each agent of `ChangingAgentsEnv` acts. The last agent never joins.
ACTIVE_TIMES = (range(4), range(2), range(1, 4), range(0))
make_spread_env = partial(simple_spread_v4.parallel_env, max_cycles=5)


class ChangingAgentsEnv(ParallelEnv):
    """Each agent observes its id and the time, and earns 10 × its id + the time."""

    metadata = {"name": "changing_agents"}  # noqa: RUF012
    possible_agents = (0, 1, 2, 3)

    def observation_space(self, agent):
        return OBSERVATION_SPACE

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = [0, 1]
        return self.observe(self.agents)

    def step(self, actions):
        assert all(action != agent for agent, action in actions.items())
        assert sorted(actions) == self.agents
        rewards = {agent: 10 * agent + self.time for agent in actions}
        self.time += 1
        self.agents = [agent for agent, times in enumerate(ACTIVE_TIMES) if self.time in times]
        observations, infos = self.observe({*actions, *self.agents})
        terminations = {agent: agent == 1 and self.time == 2 for agent in observations}
        truncations = dict.fromkeys(observations, self.time == 4)
        return observations, rewards, terminations, truncations, infos

    def observe(self, agents):
        observations = {agent: np.float32([agent, self.time]) for agent in agents}
        return observations, {agent: {"action_mask": np.arange(3) != agent} for agent in agents}


class TurnBasedEnv(AECEnv):
    """Move k pays the mover its action, and the other 100·k. Player 1 moves twice in a row."""

    metadata = {"name": "turn_based"}  # noqa: RUF012
    possible_agents = (0, 1)
    turn_order = (0, 1, 1, 0, 1)

    def observation_space(self, agent):
        return OBSERVATION_SPACE

    def action_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (1,))

    def observe(self, agent):
        return np.float32([agent, self.time])

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = [0, 1]
        self.agent_selection = 0
        self.rewards = {0: 0, 1: 0}
        self._cumulative_rewards = {0: 0, 1: 0}
        self.terminations = {0: False, 1: False}
        self.truncations = {0: False, 1: False}
        self.infos = {0: {}, 1: {}}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        self.time += 1
        self.rewards = {mover: float(action[0]), 1 - mover: 100 * self.time}
        self._cumulative_rewards[mover] = 0
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, self.time == 5)
        self.agent_selection = self.turn_order[self.time % 5]


def record_games(env, **config):
    """Return a trainer of two games, and the spy that has recorded several of its rollouts."""
    spy = Spy()
    trainer = Trainer(
        spy, env, config={"n_envs": 2, "hidden_sizes": [], **NO_NORMALIZATION, **config}
    )
    metrics = trainer.train(100)
    assert metrics["timesteps"] == sum(rollout.lengths.sum() for rollout in spy.rollouts)
    return trainer, spy


def get_agent_steps(spy, env_index):
    return {field: get_real_steps(spy, env_index, field).squeeze() for field in FIELDS}


@pytest.mark.parametrize("batch", [{"n_steps": 3}, {"n_episodes": 9}], ids=["steps", "episodes"])
@pytest.mark.default_cases("steps")
def test_agents_that_leave_early_or_join_late_contribute_only_their_own_steps(batch):
    _, spy = record_games(ChangingAgentsEnv, **batch)
    second_game = len(ACTIVE_TIMES)
    for agent in range(3):
        steps = get_agent_steps(spy, second_game + agent)
        times = np.resize(ACTIVE_TIMES[agent], len(steps["reward"]))
        assert len(times) > 6
        assert steps["observation"].tolist() == [[agent, time] for time in times]
        assert steps["next_observation"].tolist() == [[agent, time + 1] for time in times]
        assert steps["reward"].tolist() == list(10 * agent + times)
        is_last = times == ACTIVE_TIMES[agent][-1]
        np.testing.assert_array_equal(steps["terminated"], is_last & (agent == 1))
        np.testing.assert_array_equal(steps["truncated"], is_last & (agent != 1))


def test_evaluation_scores_each_agent_that_joins():
    scores = Trainer("a2c", ChangingAgentsEnv).evaluate(8)
    assert scores["returns"] == [6, 21, 66] * 2
    assert scores["lengths"] == [4, 2, 3] * 2


@pytest.mark.parametrize("batch", [{"n_steps": 3}, {"n_episodes": 6}], ids=["steps", "episodes"])
def test_a_move_earns_all_rewards_until_the_player_s_next_turn(batch):
    # For each player's moves: their times, its next times, and its rewards from the opponent.
    expected = {0: ([0, 3], [3, 5], [500, 500]), 1: ([1, 2, 4], [2, 4, 5], [100, 400, 0])}
    _, spy = record_games(TurnBasedEnv, **batch)
    for player, cycles in expected.items():
        steps = get_agent_steps(spy, player)
        step_count = len(steps["reward"])
        times, next_times, opponent_rewards = (np.resize(cycle, step_count) for cycle in cycles)
        assert steps["observation"][:, 1].tolist() == times.tolist()
        assert steps["next_observation"][:, 1].tolist() == next_times.tolist()
        assert steps["reward"] == pytest.approx(steps["action"] + opponent_rewards, abs=1e-4)
        np.testing.assert_array_equal(steps["terminated"], next_times == 5)


def test_recurrent_state_and_stacked_frames_advance_only_on_a_player_s_turn():
    history = {"memory": "gru", "memory_size": 4, "frame_stack": 2}
    trainer, spy = record_games(TurnBasedEnv, n_steps=4, initial_std=1e-6, **history)
    steps = get_agent_steps(spy, 1)
    assert steps["observation"][:3, :, 1].tolist() == [[1, 1], [1, 2], [2, 4]]
    assert np.ptp(steps["action"]) > 1e-3
    for observation, action in zip(steps["observation"][:, -1], steps["action"], strict=True):
        predicted = trainer.predict(observation, episode_start=observation[1] == 1, agent_id=1)
        assert predicted == pytest.approx(action, abs=1e-5)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.default_cases("reinforce")
def test_each_algorithm_plays_legal_tic_tac_toe(algorithm):
    trainer = Trainer(algorithm, tictactoe_v3.env, config=create_small_config(algorithm))
    assert trainer.train(300)["mean_length"] > 2.5  # an illegal move would end a game at once
    assert has_finite_weights(trainer)
    scores = trainer.evaluate(6, deterministic=False)
    assert (sum(scores["returns"]), scores["n_episodes"]) == (0, 6)


@pytest.mark.parametrize("algorithm", ["reinforce", "ppo"])
@pytest.mark.default_cases("reinforce")
def test_workers_do_not_affect_tic_tac_toe_weights_or_scores(algorithm):
    def train(n_workers):
        config = create_small_config(algorithm)
        with Trainer(algorithm, tictactoe_v3.env, config=config, n_workers=n_workers) as trainer:
            trainer.train(300)
            return trainer.weights, trainer.evaluate(6, deterministic=False)

    expected_weights, expected_scores = train(0)
    weights, scores = train(2)
    assert have_same_weights(weights, expected_weights)
    assert scores == expected_scores


@pytest.fixture(scope="module")
def self_play_trainer():
    trainer = Trainer("a2c", tictactoe_v3.env(), config=create_small_config("a2c", n_envs=1))
    trainer.train(64)
    return trainer


def test_an_agent_plays_a_random_opponent_from_either_seat(self_play_trainer):
    first = self_play_trainer.evaluate(40, env=against_random(tictactoe_v3.env, 0))
    second = self_play_trainer.evaluate(40, env=against_random(tictactoe_v3.env, 1))
    assert (max(first["lengths"]), max(second["lengths"])) == (5, 4)
    assert first["mean_reward"] > second["mean_reward"]


def test_against_random_may_be_called_inside_a_factory(self_play_trainer):
    expected = self_play_trainer.evaluate(40, env=against_random(tictactoe_v3.env, 0))
    scores = self_play_trainer.evaluate(40, env=lambda: against_random(tictactoe_v3.raw_env, 0))
    assert scores == expected


def test_a_self_play_checkpoint_trains_on_against_a_random_opponent(self_play_trainer, tmp_path):
    path = tmp_path / "agent.safetensors"
    self_play_trainer.save(path)
    loaded = Trainer.from_checkpoint(path, against_random(tictactoe_v3.env()))
    assert loaded.train(32)["timesteps"] == self_play_trainer.timesteps + 32


@pytest.mark.slow
def test_a_study_trains_an_mpe_game_with_a_gamma_for_its_length():
    options = {
        "total_timesteps": 200,
        "seeds": 1,
        "config": create_small_config("a2c"),
        "eval_episodes": 3,
    }
    study = compare("a2c", make_spread_env, **options)
    assert not study.failures
    assert -20 < study.entries[0].scores[0] < 0
    assert study.entries[0].settings["gamma"] == 0.9


def test_check_env_counts_the_steps_and_episodes_of_every_agent():
    report = check_env(make_spread_env, 20)
    assert (report.ok, report.n_steps, len(report.returns)) == (True, 60, 12)


@pytest.mark.filterwarnings("ignore:.*episode_cap")
def test_evaluation_truncates_an_endless_game_at_the_cap():
    trainer = Trainer("a2c", partial(make_spread_env, max_cycles=10**9), config={"episode_cap": 7})
    assert trainer.evaluate(3)["lengths"] == [7] * 3
