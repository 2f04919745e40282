"""Scores, histories and errors of games with several agents."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from integration.conformance.tasks import TransformAecObservation
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.classic import tictactoe_v3
from support import have_same_weights

from policygrad import EnvError, InputError, PolicygradWarning, Trainer, against_random, compare

CONFIG = {"hidden_sizes": [4], "n_steps": 16}
OBSERVATION_SPACE = spaces.Box(-np.inf, np.inf, (1,))


class TwoActionGame:
    metadata = {"name": "game"}  # noqa: RUF012

    def observation_space(self, agent):
        return OBSERVATION_SPACE

    def action_space(self, agent):
        return spaces.Discrete(2)


class Survival(TwoActionGame, ParallelEnv):
    """Each step pays 1. Even agents fail after 2 steps, and odd ones succeed after 8."""

    def __init__(self, agent_count=2):
        self.possible_agents = list(range(agent_count))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.time = 0
        return self.observe(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        terminations = {agent: self.time == (8 if agent % 2 else 2) for agent in actions}
        infos = {agent: {"is_success": self.time == 8} for agent in actions}
        self.agents = [agent for agent in actions if not terminations[agent]]
        truncations = dict.fromkeys(actions, False)
        return self.observe(actions), dict.fromkeys(actions, 1), terminations, truncations, infos

    def observe(self, agents):
        return {agent: np.float32([self.time]) for agent in agents}


class Cards(TwoActionGame, AECEnv):
    """Player 0 wins a third of the games by the deal and a third by its move. The rest draw."""

    def __init__(self):
        self.possible_agents = [0, 1]
        self.deal_count = 0

    def observe(self, agent):
        return np.float32([100 * agent + self.deal])

    def reset(self, seed=None, options=None):
        self.deal_count += 1
        self.deal = self.deal_count % 3
        self.agents = [0, 1]
        self.agent_selection = 0
        self.rewards = {0: 0, 1: 0}
        self._cumulative_rewards = {0: 0, 1: 0}
        self.terminations = {0: False, 1: False}
        self.truncations = {0: False, 1: False}
        self.infos = {0: {}, 1: {}}
        if self.deal == 0:
            self.finish(1)

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            self._was_dead_step(action)
        elif self.deal == 1 or agent == 1:
            self.finish(int(self.deal == 1))
        else:
            self.agent_selection = 1

    def finish(self, reward):
        self.rewards = {0: reward, 1: -reward}
        self._accumulate_rewards()
        self.terminations = {0: True, 1: True}


@pytest.mark.parametrize("agent_count", [2, 300])
def test_statistics_weigh_an_agent_that_ends_early_like_any_other(agent_count):
    metrics = Trainer("a2c", partial(Survival, agent_count), config=CONFIG).train(2000)
    assert (metrics["mean_reward"], metrics["success_rate"]) == (5, 0.5)


@pytest.mark.parametrize("algorithm", ["a2c", "reinforce"])
def test_a_zero_sum_game_logs_zero_though_a_player_may_never_move(algorithm):
    rewards = []
    trainer = Trainer(algorithm, Cards, config={"hidden_sizes": [4]})
    trainer.train(300, callbacks=[lambda metrics, _: rewards.append(metrics["mean_reward"])])
    assert set(rewards) == {0}


def test_evaluation_scores_a_player_that_never_moved():
    scores = Trainer("a2c", Cards).evaluate(6)
    assert scores["returns"] == [1, -1, 0, 0, 1, -1]
    assert scores["lengths"] == [1, 0, 1, 1, 0, 0]


@pytest.mark.parametrize(("seat", "expected"), [(0, 2 / 3), (1, -2 / 3)])
def test_a_seat_keeps_the_games_that_end_before_its_turn(seat, expected):
    scores = Trainer("a2c", Cards).evaluate(30, env=against_random(Cards, seat))
    assert scores["mean_reward"] == pytest.approx(expected)


def test_workers_give_the_same_weights_for_an_odd_number_of_games():
    def train(n_workers):
        with Trainer("a2c", Cards, config=CONFIG | {"n_envs": 3}, n_workers=n_workers) as trainer:
            trainer.train(100)
            return trainer.weights

    assert have_same_weights(train(0), train(2))


@pytest.mark.parametrize("history", [{"memory": "gru"}, {"frame_stack": 2}])
def test_each_agent_id_has_its_own_history(history):
    trainer = Trainer("a2c", Survival, config=CONFIG | history)
    observations = np.random.default_rng(0).normal(size=(3, 2, 1))
    for policy in trainer, trainer.frozen_policy():
        for step, batch in enumerate(observations):
            get_probabilities = partial(policy.action_probabilities, episode_start=step == 0)
            by_agent = [get_probabilities(row, agent_id=agent) for agent, row in enumerate(batch)]
            np.testing.assert_allclose(by_agent, get_probabilities(batch), atol=1e-7)


def test_a_history_is_never_shared_without_agent_id():
    trainer = Trainer("a2c", Survival, config=CONFIG | {"frame_stack": 2})
    with pytest.warns(PolicygradWarning, match="agent_id="):
        trainer.predict([0.0], episode_start=True)
    trainer.predict([1.0], episode_start=True)
    with pytest.raises(InputError, match="Pass agent_id="):
        trainer.predict([2.0], episode_start=False)


def test_an_agent_that_is_never_retired_is_an_error():
    class Unretired(Cards):
        def _was_dead_step(self, action):
            pass

    with pytest.raises(EnvError, match="_was_dead_step"):
        Trainer("a2c", Unretired).evaluate(6)


def test_a_parallel_reset_without_infos_is_an_error():
    class WithoutInfos(Survival):
        def reset(self, seed=None, options=None):
            return super().reset()[0]

    with pytest.raises(EnvError, match=r"reset should return \(observations, infos\)"):
        Trainer("a2c", WithoutInfos)


def test_a_mask_that_only_steps_give_is_used():
    class LateMask(Survival):
        def step(self, actions):
            assert self.time == 0 or not any(actions.values())
            *results, infos = super().step(actions)
            return *results, {agent: {"action_mask": [1, 0]} for agent in infos}

    assert Trainer("a2c", LateMask, config=CONFIG).train(200)["mean_reward"] == 5


def test_the_wrappers_of_a_game_go_inside_a_seat():
    wrapper = partial(TransformAecObservation, transform=np.negative)
    trainer = Trainer("a2c", Cards, wrappers=[wrapper], eval_env=against_random(Cards, 0))
    observations = []
    trainer.evaluate(3, rule=lambda observation: observations.append(observation[0]) or 0)
    assert sorted(observations) == [-2, -1, 0]


def test_a_study_scores_a_zero_sum_game_against_random_players():
    def take_first_square(observation, action_mask):
        return np.flatnonzero(action_mask)[0]

    baselines = {"first": take_first_square}
    options = {"total_timesteps": 1, "seeds": 1, "config": CONFIG, "eval_episodes": 100}
    study = compare("a2c", tictactoe_v3.env, baselines=baselines, **options)
    assert study.entries[1].scores[0] > 0.1
    assert study.entries[0].settings["eval_env"] == "tictactoe_v3 against random"


def test_a_seat_gets_the_arguments_of_the_game_in_training():
    def make_cards(prize=1):
        game = Cards()
        game.finish = lambda reward: Cards.finish(game, prize * reward)
        return game

    trainer = Trainer("a2c", make_cards, env_kwargs={"prize": 3})
    assert trainer.evaluate(3, env=against_random(make_cards, 0))["mean_reward"] == 2


def test_a_rule_in_self_play_of_a_zero_sum_game_gets_a_warning():
    with pytest.warns(PolicygradWarning, match="against_random"):
        Trainer("a2c", Cards).evaluate(2, rule=lambda observation: 0)
