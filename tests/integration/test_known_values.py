"""Envs with known optimal actions and values, for each algorithm and collector."""

import numpy as np
import onnxruntime
import pytest
from integration.shared_envs import MATCHING, create_fast_config
from support import (
    ALGORITHMS,
    COLLECTORS,
    WITH_CRITIC,
    Scripted,
)

from policygrad import (
    Trainer,
)

both_collectors = pytest.mark.parametrize("collector", COLLECTORS)
SHARED = {
    "vpg": {"steps_per_batch": 64},
    "a2c": {"n_steps": 16},
    "ppo": {"n_steps": 16, "n_epochs": 2, "batch_size": 32},
}


@pytest.mark.quick
@both_collectors
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.default_cases(
    "reinforce-compiled",
    "vpg-gymnasium",
    "a2c-compiled",
    "ppo-gymnasium",
    "trpo-compiled",
    "epg-gymnasium",
)
def test_agent_finds_the_optimal_actions_and_values(algorithm, collector):
    env = Scripted(
        lambda xp, time: time, lambda xp, time, action: 50.0 * (action == time), length=2
    )
    trainer = Trainer(
        algorithm, env.get_env(collector), config=create_fast_config(algorithm, gamma=0.5)
    )
    metrics = trainer.train(12_000)
    assert trainer.collector == collector
    assert trainer.predict([[0.0], [1.0]]).tolist() == [0, 1]
    assert metrics["mean_reward"] > 95
    assert metrics["mean_length"] == 2
    assert metrics["episodes"] == metrics["timesteps"] // 2
    if algorithm in WITH_CRITIC:
        assert trainer.value([[0.0], [1.0]]) == pytest.approx([75, 50], rel=0.06)


@both_collectors
@pytest.mark.parametrize("algorithm", WITH_CRITIC)
@pytest.mark.default_cases("vpg-compiled", "a2c-gymnasium")
def test_value_of_an_endless_task_ignores_the_time_limit(algorithm, collector):
    env = Scripted(time_limit=5).get_env(collector)
    trainer = Trainer(algorithm, env, config=create_fast_config(algorithm, gamma=0.9))
    trainer.train(25_000)
    assert trainer.value([1.0]) == pytest.approx(10, abs=0.3)


def test_time_limit_ends_the_return_without_bootstrapping():
    config = create_fast_config("vpg", gamma=0.9, bootstrap_time_limits=False)
    trainer = Trainer("vpg", Scripted(time_limit=5), config=config)
    trainer.train(15_000)
    expected = np.mean([sum(0.9**k for k in range(n)) for n in range(1, 6)])
    assert trainer.value([1.0]) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("collector", COLLECTORS)
@pytest.mark.parametrize("algorithm", SHARED)
@pytest.mark.default_cases("ppo-gymnasium")
def test_shared_torso_finds_the_optimal_actions_and_values(algorithm, collector, tmp_path):
    config = SHARED[algorithm] | {"shared_torso": True, "learning_rate": 0.01, "gamma": 0.5}
    trainer = Trainer(algorithm, MATCHING.get_env(collector), config=config | {"hidden_sizes": [8]})
    trainer.train(20_000)
    trainer.save(tmp_path / "agent")
    loaded = Trainer.from_checkpoint(tmp_path / "agent")
    observation = np.float32([[0], [1]])
    assert not [name for name in loaded.weights if not name.startswith(("policy/", "tally/"))]
    assert loaded.value(observation) == pytest.approx([1.5, 1], abs=0.1)
    loaded.export_onnx(tmp_path / "agent.onnx")
    (actions,) = onnxruntime.InferenceSession(tmp_path / "agent.onnx").run(
        None, {"observation": observation}
    )
    assert actions.tolist() == loaded.predict(observation).tolist() == [0, 1]
