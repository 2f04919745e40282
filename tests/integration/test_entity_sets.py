"""Training, loading and serving agents whose observations have entity sets."""

from functools import partial

import equinox as eqx
import gymnasium as gym
import jax
import numpy as np
import onnxruntime
import pytest
from entity_support import SMALL_NETWORKS, RandomSets, create_observation, create_random_agent
from gymnasium import spaces
from integration.commands import run_command
from support import ALGORITHMS, SMALL_BATCHES, has_finite_weights, have_same_weights

from policygrad import InputError, Trainer, check_env, compare, load_policy, measure_gradients

POINTER = {"pointer_input": "items", "entity_size": 8, "hidden_sizes": [8], "n_envs": 4}


class PickLargest(gym.Env):
    """One step: choosing the largest of two to `max_count` numbers earns 1."""

    def __init__(self, max_count=6, min_count=2):
        self.counts = min_count, max_count + 1
        items = spaces.Sequence(spaces.Box(-np.inf, np.inf, (1,)), stack=True)
        self.observation_space = spaces.Dict(items=items)
        self.action_space = spaces.Discrete(max(max_count, 6))

    def set_count(self, count):
        self.counts = count, count + 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.integers(*self.counts)
        self.items = self.np_random.normal(100, 5, (count, 1)).astype(np.float32)
        return {"items": self.items}, {}

    def step(self, action):
        reward = float(self.items[action, 0] == self.items.max())
        return {"items": self.items[:0]}, reward, True, False, {}


class PaddedPickLargest:
    """The same as a compiled env, whose padding holds the largest numbers."""

    def __init__(self, size):
        self.size = size
        flags = spaces.MultiBinary(size)
        items = spaces.Box(-np.inf, np.inf, (size, 1))
        self.observation_space = spaces.Dict(items=items, items_mask=flags, action_mask=flags)
        self.action_space = spaces.Discrete(size)

    def reset(self, key):
        is_valid = np.arange(self.size) > 0
        items = jax.random.normal(key, (self.size, 1)).at[0].set(1e6)
        is_legal = np.arange(self.size) != 1
        observation = {"items": items, "items_mask": is_valid, "action_mask": is_legal}
        return observation, observation

    def step(self, key, state, action):
        return state, state, action == 2 + state["items"][2:].argmax(), True, False


def choose_largest(observation):
    return observation["items"].argmax()


def create_trainer(algorithm, env=PickLargest, config=(), **options):
    config = SMALL_BATCHES[algorithm] | POINTER | dict(config)
    return Trainer(algorithm, env, config=config, **options)


def get_normalizer_array(trainer, name, index=0):
    return trainer.weights[f"tally/normalizer/{index}/{name}"]


@pytest.fixture(scope="module")
def trained():
    trainer = create_trainer("a2c", config={"learning_rate": 0.01})
    trainer.train(3000)
    return trainer


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.default_cases("reinforce", "epg")
def test_each_algorithm_learns_a_pointer_that_serves_a_larger_set(algorithm):
    config = {} if algorithm == "trpo" else {"learning_rate": 0.01}
    trainer = create_trainer(algorithm, config=config)
    trainer.train(3000)
    assert trainer.evaluate(50, env=PickLargest(30, 30))["mean_reward"] > 0.75


def test_the_rows_share_statistics_that_ignore_padding(trained):
    mean = get_normalizer_array(trained, "origin") + get_normalizer_array(trained, "mean")
    assert mean == pytest.approx([100], abs=0.3)
    assert get_normalizer_array(trained, "std") == pytest.approx([5], abs=0.3)


def test_a_checkpoint_predicts_evaluates_and_fine_tunes_at_another_size(trained, tmp_path):
    trained.save(tmp_path / "agent")
    observation, _ = PickLargest(500, 500).reset(seed=0)
    assert load_policy(tmp_path / "agent").predict(observation) == choose_largest(observation)
    loaded = Trainer.from_checkpoint(tmp_path / "agent", partial(PickLargest, 12, 12))
    assert loaded.train(128)["mean_reward"] > 0.6
    assert loaded.evaluate(20)["mean_reward"] > 0.9


def test_workers_give_the_same_weights(trained):
    with create_trainer("a2c", config={"learning_rate": 0.01}, n_workers=2) as trainer:
        trainer.train(3000)
    assert have_same_weights(trainer, trained)


@pytest.mark.slow
def test_the_replay_buffer_follows_a_set_that_grows_and_shrinks(tmp_path):
    def get_capacity(trainer):
        return trainer.runner.state.unpack().replay.steps["mask"].shape[-1]

    trainer = create_trainer("epg", partial(PickLargest, 12))
    capacities = []
    for count, step_count in (3, 64), (12, 64), (3, 128), (3, 256):
        trainer.call_envs("set_count", count)
        trainer.train(step_count)
        capacities.append(get_capacity(trainer))
        trainer.save(tmp_path / "agent")
        assert get_capacity(Trainer.from_checkpoint(tmp_path / "agent")) == capacities[-1]
    assert capacities[1:] == [12, 12, 8]


@pytest.mark.parametrize("algorithm", ["a2c", "epg"])
@pytest.mark.slow
def test_a_compiled_env_learns_on_padded_rows_and_resumes_exactly(algorithm, tmp_path):
    config = {"entity_inputs": ["items"], "learning_rate": 0.01}
    trainer = create_trainer(algorithm, PaddedPickLargest(6), config)
    trainer.train(3000)
    trainer.save(tmp_path / "agent")
    assert trainer.evaluate(50, env=PaddedPickLargest(20))["mean_reward"] > 0.75
    loaded = Trainer.from_checkpoint(tmp_path / "agent", PaddedPickLargest(6))
    trainer.train(64)
    loaded.train(64)
    assert have_same_weights(trainer, loaded)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["reinforce", "ppo", "trpo", "epg"])
def test_all_layers_train_with_memory_and_a_mixed_action(algorithm):
    config = SMALL_BATCHES[algorithm] | SMALL_NETWORKS | {"n_envs": 4, "entity_layers": 1}
    config |= {"pointer_input": "graph", "entity_encoder": "attention", "memory": "gru"}
    trainer = Trainer(algorithm, RandomSets, config=config | {"memory_size": 4})
    before = trainer.weights
    trainer.train(200)
    assert has_finite_weights(trainer)
    names = [k for k, x in before.items() if k.startswith("policy/") and "bias" not in k and x.size]
    assert [name for name in names if (trainer.weights[name] == before[name]).all()] == []


def test_the_first_ratio_is_one_for_a_graph():
    config = SMALL_NETWORKS | {"pointer_input": "graph", "entity_layers": 1, "n_steps": 8}
    trainer = Trainer("a2c", RandomSets, config=config | {"learning_rate": 1e-9})
    assert trainer.train(1)["approx_kl"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("form", ["teacher", "recordings"])
@pytest.mark.default_cases("recordings")
def test_imitation_learns_a_pointer(form):
    trainer = create_trainer("reinforce")
    if form == "teacher":
        trainer.imitate(choose_largest, 512, n_epochs=1)
    else:
        episodes = []
        for count in 5, 12:
            observations = [PickLargest(count).reset(seed=seed)[0] for seed in range(60)]
            actions = list(map(choose_largest, observations))
            episodes.append({"observations": observations, "actions": actions})
        trainer = create_trainer("reinforce", partial(PickLargest, 12))
        trainer.imitate(episodes, 0)
    assert trainer.evaluate(30, env=PickLargest(20, 20))["mean_reward"] > 0.8


@pytest.mark.slow
def test_a_study_scores_agents_and_rules_on_a_larger_eval_env():
    study = compare(
        "a2c",
        PickLargest,
        config=POINTER | {"n_steps": 16, "learning_rate": 0.01},
        eval_env=partial(PickLargest, 20, 20),
        baselines={"largest": choose_largest},
        total_timesteps=3000,
        seeds=1,
        n_jobs=1,
    )
    agent, rule = (entry.scores[0] for entry in study.entries)
    assert agent > 0.75
    assert rule == 1


@pytest.mark.slow
def test_the_gradient_lab_measures_a_pointer(tmp_path):
    trainer = create_trainer("a2c")
    trainer.train(1)
    trainer.save(tmp_path / "agent")
    options = {"batch_sizes": [32], "lambdas": [], "n_batches": 100}
    report = measure_gradients(partial(PickLargest, 12), tmp_path / "agent", **options)
    angles = {row["estimator"]: row["angle"] for row in report.rows}
    assert angles["expected gradient"] < 45


def test_the_commands_take_a_pointer(tmp_path):
    env = f"{__file__}:PickLargest"
    flags = "--pointer-input items --entity-size 8 --hidden-sizes 8 --n-envs 4 --n-steps 16"
    assert "random play" in run_command(f"check {env} --pointer-input items --steps 50").stdout
    run_command(f"train a2c {env} {flags} --total-timesteps 64 --run-dir {tmp_path}")
    assert Trainer.from_checkpoint(tmp_path).config.pointer_input == "items"


def test_check_env_needs_the_pointer_to_stay_within_the_set():
    assert "set pointer_input" in str(check_env(PickLargest, 50))
    assert check_env(PickLargest, 50, pointer_input="items").ok


def to_onnx_inputs(observation):
    nodes, edges, links = observation["graph"]
    arrays = {
        "clock": observation["clock"],
        "graph.nodes": nodes,
        "graph.nodes.mask": np.ones(len(nodes), bool),
        "graph.edges": edges,
        "graph.edge_links": links,
        "graph.edges.mask": np.ones(len(edges), bool),
        "jobs.kind": [job["kind"] for job in observation["jobs"]],
        "jobs.size": np.float32([job["size"] for job in observation["jobs"]]),
        "jobs.mask": np.ones(len(observation["jobs"]), bool),
        "rows": observation["rows"],
        "rows_mask": observation["rows_mask"] > 0,
    }
    return {f"observation.{name}": np.array([x, x]) for name, x in arrays.items()}


@pytest.mark.parametrize("size", [1, 3, 40])
@pytest.mark.parametrize(
    "config",
    [
        {"pointer_input": "jobs", "shared_torso": True},
        {"pointer_input": "graph", "entity_encoder": "attention", "memory": "gru"},
    ],
    ids=["pooling", "attention"],
)
def test_frozen_and_exported_policies_act_as_the_trainer_at_any_size(config, size, tmp_path):
    trainer = create_random_agent(**config)
    observation = create_observation(np.random.default_rng(0), size)
    expected = trainer.predict(observation, episode_start=True)
    probabilities = trainer.action_probabilities(observation, episode_start=True)["index"]
    frozen = trainer.frozen_policy().predict(observation, episode_start=True)
    trainer.export_onnx(tmp_path / "agent.onnx", probabilities=True)
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    inputs = to_onnx_inputs(observation)
    if "memory" in config:
        inputs["carry"] = np.zeros((2, 64), np.float32)
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, inputs), strict=True))
    for key in expected:
        np.testing.assert_allclose(frozen[key], expected[key], atol=1e-4)
        np.testing.assert_allclose(outputs[f"action.{key}"][1], expected[key], atol=1e-3)
    np.testing.assert_allclose(outputs["probabilities.index"][1], probabilities[:size], atol=1e-3)


def test_onnx_takes_the_flat_mask_that_predict_takes(tmp_path):
    class Masked(RandomSets):
        def action_masks(self):
            return np.ones(12 + 5, bool)

    trainer = Trainer("a2c", Masked, config=SMALL_NETWORKS | {"pointer_input": "jobs"})
    trainer.export_onnx(tmp_path / "agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    observation = create_observation(np.random.default_rng(0), 3)

    def run(mask):
        inputs = to_onnx_inputs(observation) | {"action_mask": np.array([mask, mask], bool)}
        return [
            output[0].tolist() for output in session.run(["action.index", "action.mode"], inputs)
        ]

    for pointer_flags in [0, 0, 1], [0, 0, 1] + [1] * 9:
        mask = [*pointer_flags, 0, 1, 1, 0, 0]
        action = trainer.predict(observation, action_mask=mask)
        assert run(mask) == [action["index"], action["mode"].tolist()] == [2, [1, 0]]
    with pytest.raises(Exception, match="Reshape"):
        run([1, 0, 1, 1, 0, 0])


def test_a_changed_wrapper_is_refused_on_an_env_of_another_size():
    def multiply_items(factor, env):
        return gym.wrappers.TransformObservation(
            env, lambda x: {"items": factor * x["items"]}, None
        )

    trainer = create_trainer("a2c", lambda: multiply_items(-1, PickLargest()))
    assert trainer.evaluate(2, env=multiply_items(-1, PickLargest(9)))["n_episodes"] == 2
    with pytest.raises(InputError, match="TransformObservation"):
        trainer.evaluate(2, env=multiply_items(2, PickLargest(9)))


def test_jax_policy_acts_as_the_trainer():
    trainer = create_random_agent(pointer_input="graph", entity_encoder="attention")
    observation = create_observation(np.random.default_rng(0), 3)
    observation["jobs"] = {"kind": np.array([1, 3]), "size": np.ones((2, 2), np.float32)}
    _, action = jax.jit(partial(trainer.jax_policy(), {}))(observation)
    for key, expected in trainer.predict(observation).items():
        np.testing.assert_allclose(action[key], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": {"frame_stack": 2}}, "memory='gru'"),
        ({"config": {"entity_layers": 3}}, "neither a graph nor attention"),
        ({"policy": lambda key: eqx.nn.Linear(1, 1, key=key)}, "only the built-in ones"),
    ],
)
def test_what_cannot_read_a_set_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        create_trainer("a2c", **options)
