"""Every kind of space, as observation and as action, through training, prediction and export."""

import copy
import pickle
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space, iterate
from support import (
    ALGORITHMS,
    Sampled,
    create_small_config,
    get_network_weights,
    has_finite_weights,
)

from policygrad import Trainer
from policygrad.inference.forward import act
from policygrad.inference.traced_function import TracedFunction
from policygrad.spaces.nesting import get_part, list_leaves

BATCH_SIZE = 16
GRID = MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [-2, 0]])
NESTED = Dict(
    a=Discrete(3, start=-1),
    b=Dict(grid=GRID, bits=MultiBinary((2, 3))),
    c=Tuple([Box(0, 1, (2, 2)), Box(-np.inf, np.inf, (), np.float64), Box(0, 200, (2,), np.int16)]),
    d=Box(-1, 2, (2,), np.int8),
    e=Box(np.array([0, -np.inf], np.float32), np.array([np.inf, 5], np.float32)),
)
# The observation space, action space and settings of each case.
CASES = {
    "offset": (Discrete(19, start=2), Discrete(3, start=-1), {}),
    "linear": (Box(900, 1100, (3,), np.float64), Box(0, 5, (2,)), {"hidden_sizes": []}),
    "channels_last": (Box(0, 255, (40, 38, 3), np.uint8), GRID, {"activation": "relu"}),
    "images_in_dict": (
        Dict(first=Box(0, 255, (2, 17, 20), np.uint8), map=Box(0, 1, (8, 8, 2)), speed=Box(-1, 1)),
        MultiBinary((2, 3)),
        {"activation": "elu"},
    ),
    "stacked": (
        Tuple([Box(0, 255, (9, 9), np.uint8), Discrete(3), Box(-1, 1, (2,))]),
        Box(0.1, 0.3, (), np.float64),
        {"frame_stack": 3, "activation": "silu"},
    ),
    "nested": (NESTED, NESTED, {}),
}
RUNS = [f"a2c-{case}" for case in CASES]
RUNS += [f"{algorithm}-nested" for algorithm in ALGORITHMS if algorithm != "a2c"]
default_runs = pytest.mark.default_cases("a2c-nested", "a2c-stacked")


def create_trainer(algorithm, case):
    observation_space, action_space, config = CASES[case]

    def make_env():
        return Sampled(copy.deepcopy(observation_space), action_space)

    return Trainer(algorithm, make_env, config=create_small_config(algorithm, **config))


def get_named_leaves(role, space, value):
    """Return the leaves of `value` by their names in an ONNX model."""
    paths = [path for path, _ in list_leaves(space, role)]
    return {".".join([role, *map(str, path)]): get_part(value, path, role) for path in paths}


@pytest.fixture(scope="module", params=RUNS)
def run(request, tmp_path_factory):
    """A briefly trained agent, its reloaded checkpoint, and a batch of observations."""
    algorithm, case = request.param.split("-")
    observation_space, action_space, _ = CASES[case]
    trainer = create_trainer(algorithm, case)
    initial_weights = get_network_weights(trainer)
    trainer.train(200)
    path = tmp_path_factory.mktemp("spaces") / "agent.safetensors"
    trainer.save(path)
    batched_space = batch_space(observation_space, BATCH_SIZE)
    batched_space.seed(0)
    batch = batched_space.sample()
    if isinstance(observation_space, Box) and observation_space.dtype.kind == "f":
        batch[:4] *= [[1e20], [-1e20], [0], [-1]]
    return SimpleNamespace(
        trainer=trainer,
        loaded=Trainer.from_checkpoint(path),
        initial_weights=initial_weights,
        observation_space=observation_space,
        action_space=action_space,
        batch=batch,
        first_observation=next(iterate(batched_space, batch)),
    )


@default_runs
def test_training_changes_every_weight_array(run):
    assert has_finite_weights(run.trainer)
    for name, initial in run.initial_weights.items():
        assert not initial.size or (run.trainer.weights[name] != initial).any(), name


@default_runs
def test_sampled_actions_are_in_the_action_space(run):
    assert run.trainer.evaluate(3, deterministic=False)["lengths"] == [5] * 3
    action = run.trainer.predict(run.observation_space.sample(), False, episode_start=True)
    assert run.action_space.contains(action)


@default_runs
def test_a_loaded_agent_predicts_a_batch_as_its_trainer_predicts_one_row(run):
    actions = run.loaded.predict(run.batch, episode_start=True)
    assert batch_space(run.action_space, BATCH_SIZE).contains(actions)
    batched_leaves = get_named_leaves("action", run.action_space, actions)
    first_action = run.trainer.predict(run.first_observation, episode_start=True)
    for name, leaf in get_named_leaves("action", run.action_space, first_action).items():
        np.testing.assert_allclose(leaf, batched_leaves[name][0], rtol=1e-5, atol=1e-5)


@default_runs
def test_the_onnx_export_matches_predict(run, tmp_path):
    actions = run.loaded.predict(run.batch, episode_start=True)
    expected = get_named_leaves("action", run.action_space, actions)
    inputs = get_named_leaves("observation", run.observation_space, run.batch)
    frame_count = run.trainer.config.frame_stack
    if frame_count > 1:
        inputs = {name: np.stack([leaf] * frame_count, axis=1) for name, leaf in inputs.items()}
    run.loaded.export_onnx(tmp_path / "agent.onnx")
    outputs = onnxruntime.InferenceSession(tmp_path / "agent.onnx").run(list(expected), inputs)
    for output, leaf in zip(outputs, expected.values(), strict=True):
        assert output.dtype == leaf.dtype
        np.testing.assert_allclose(output, leaf, rtol=1e-5, atol=1e-5)


def test_keys_with_the_same_dotted_name_get_distinct_onnx_names(tmp_path):
    box = Box(-1, 1, (1,))
    space = Dict({"a.b": box, "a": Dict(b=box)})
    trainer = Trainer("ppo", lambda: Sampled(space, space))
    trainer.export_onnx(tmp_path / "agent.onnx")
    first, second = np.float32([[[1]], [[-1]]])
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    outputs = session.run(None, {"observation.a.b": first, "observation.a.b_": second})
    action = trainer.predict({"a": {"b": first}, "a.b": second})
    np.testing.assert_allclose(outputs, [action["a"]["b"], action["a.b"]], atol=1e-6)


def test_large_images_get_their_own_defaults_and_a_coarser_encoder():
    def make_env():
        return Sampled(Box(0, 255, (210, 160, 3), np.uint8), Discrete(2))

    trainer = Trainer("ppo", make_env, config={"n_epochs": 5})
    assert (trainer.config.n_steps, trainer.config.n_epochs) == (128, 5)
    assert trainer.weights["policy/network/layers/0/weight"].shape == (9 * 6 * 64, 64)


def test_a_list_of_tuples_is_a_batch():
    trainer = Trainer("ppo", "Blackjack-v1")
    hands = [(14, 10, 0), (20, 3, 1), (5, 5, 0)]
    assert trainer.value(hands) == pytest.approx([trainer.value(hand) for hand in hands], abs=1e-6)


def test_action_probabilities_are_nested_like_the_action_space():
    distribution = Trainer("ppo", Sampled(Discrete(2), NESTED)).action_probabilities(0)
    assert distribution["a"] == pytest.approx([1 / 3] * 3, abs=0.01)
    assert distribution["b"]["grid"][0, 1] == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0], abs=0.01)
    assert distribution["b"]["bits"].shape == (2, 3, 2)
    assert distribution["c"][0]["mean"] == pytest.approx(np.full((2, 2), 0.5), abs=0.01)
    # initial_std times half the range of 200
    assert distribution["c"][2]["std"] == pytest.approx([100, 100])


@pytest.mark.parametrize("case", ["offset", "linear", "images_in_dict", "stacked", "nested"])
@pytest.mark.default_cases("stacked", "nested")
def test_the_traced_policy_matches_the_network_after_each_update(case):
    trainer = create_trainer("a2c", case)
    runner = trainer.runner
    worker_copy = None
    for _ in range(3):
        trainer.train(1)
        player = runner.open().collector.open_player()
        traced = player._load_policy(runner.state.policy, runner.state.stats, None)
        assert isinstance(traced, TracedFunction)
        inputs = None, player.envs.buffer.observation, None, player._noise
        expected = runner.snapshot.policy.run(act, *inputs)[1]
        np.testing.assert_allclose(traced(), expected, atol=1e-5)
        # A worker's copy still has the previous weights, and receives only its own envs.
        worker_copy = worker_copy or pickle.loads(traced.serialize())
        worker_copy.load(traced.weights)
        rows = slice(1, 3)
        actions = worker_copy.call_on_rows(rows, [array[rows] for array in traced.inputs])
        np.testing.assert_array_equal(actions, traced()[rows])
