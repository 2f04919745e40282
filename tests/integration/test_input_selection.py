"""Policies and critics that receive different keys of the observation."""

import copy

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from support import Sampled, create_small_config

from policygrad import InputError, PolicygradWarning, Trainer, as_gymnasium

NESTED = spaces.Dict(
    arm=spaces.Dict(angle=spaces.Box(-1, 1, (2,)), mass=spaces.Box(0, 1, (1,))),
    goal=spaces.Discrete(3),
)
default_collector = pytest.mark.default_cases("gymnasium")
pytestmark = pytest.mark.filterwarnings("error:The critic")


def make_nested_env():
    return Sampled(copy.deepcopy(NESTED), spaces.Box(-1, 1, (1,)))


class PrivilegedBandit:
    """One step. The action equal to `clue` earns 1, and `secret` adds 0 or 4 for any action."""

    observation_space = spaces.Dict(clue=spaces.Discrete(2), secret=spaces.Box(0, 1, (1,)))
    action_space = spaces.Discrete(2)
    max_episode_steps = 1

    def reset(self, key):
        bits = jax.random.randint(key, (2,), 0, 2)
        return bits, self.observe(bits)

    def step(self, key, bits, action):
        return bits, self.observe(bits), (action == bits[0]) + 4.0 * bits[1], True, False

    def observe(self, bits):
        return {"clue": bits[0], "secret": bits[1:].astype(jnp.float32)}


@pytest.fixture(scope="module", params=["compiled", "gymnasium"])
def asymmetric_agent(request, tmp_path_factory):
    """A trained and reloaded agent whose policy receives only `clue`."""
    env = PrivilegedBandit() if request.param == "compiled" else as_gymnasium(PrivilegedBandit())
    config = {"hidden_sizes": [8], "policy_inputs": "clue", "learning_rate": 0.01}
    trainer = Trainer("a2c", env, config=config)
    trainer.train(10_000)
    path = tmp_path_factory.mktemp("inputs") / "agent.safetensors"
    trainer.save(path)
    return Trainer.from_checkpoint(path)


@default_collector
def test_the_policy_needs_only_its_own_keys(asymmetric_agent):
    assert [asymmetric_agent.predict({"clue": clue}) for clue in (0, 1)] == [0, 1]
    batch = [{"clue": 1, "secret": [np.nan]}, {"clue": 0}]
    assert asymmetric_agent.predict(batch).tolist() == [1, 0]


@default_collector
def test_the_critic_uses_the_privileged_key(asymmetric_agent):
    values = asymmetric_agent.value({"clue": [0, 0], "secret": [[0], [1]]})
    assert values == pytest.approx([1, 5], abs=0.4)
    with pytest.raises(InputError, match=r"observation\['secret'\] is missing"):
        asymmetric_agent.value({"clue": 0})


@default_collector
def test_the_onnx_export_has_only_the_policy_s_inputs(asymmetric_agent, tmp_path):
    asymmetric_agent.export_onnx(tmp_path / "agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    assert [node.name for node in session.get_inputs()] == ["observation.clue"]
    assert session.run(None, {"observation.clue": np.array([1, 0])})[0].tolist() == [1, 0]


def test_a_custom_policy_receives_only_its_keys():
    received_shapes = []

    class ShapeRecorder(eqx.Module):
        weight: jax.Array

        def __call__(self, observation):
            received_shapes.append(jax.tree.map(jnp.shape, observation))
            return self.weight

    config = create_small_config("a2c", policy_inputs=["goal", "arm.angle"])
    trainer = Trainer("a2c", make_nested_env, config=config, policy=ShapeRecorder(jnp.ones(1)))
    trainer.train(0)
    assert trainer.predict({"arm": {"angle": [0, 0]}, "goal": 1}) == 1
    assert received_shapes
    assert all(shapes == {"arm": {"angle": (2,)}, "goal": (3,)} for shapes in received_shapes)


def test_a_critic_that_lacks_a_policy_input_causes_a_warning():
    config = create_small_config("a2c", policy_inputs=["goal", "arm.angle"], critic_inputs=["arm"])
    trainer = Trainer("a2c", make_nested_env, config=config)
    with pytest.warns(PolicygradWarning, match=r"does not see observation\['goal'\], on which"):
        trainer.train(0)


@pytest.mark.parametrize("history", [{"frame_stack": 3}, {"memory": "gru"}])
def test_predict_and_value_keep_separate_histories(history):
    config = {"policy_inputs": "goal", **history}
    interleaved = Trainer("ppo", make_nested_env, config=config)
    sequential = Trainer("ppo", make_nested_env, config=config)
    NESTED.seed(0)
    episode = [(NESTED.sample(), step == 0) for step in range(5)]
    results = []
    for observation, is_start in episode:
        action = interleaved.predict({"goal": observation["goal"]}, episode_start=is_start)
        results.append((action, interleaved.value(observation, episode_start=is_start)))

    actions = [sequential.predict(step, episode_start=is_start) for step, is_start in episode]
    with pytest.raises(InputError, match="Call value on every step"):
        sequential.value(episode[-1][0], episode_start=False)
    values = [sequential.value(step, episode_start=is_start) for step, is_start in episode]
    assert results == list(zip(actions, values, strict=True))


def test_weights_for_other_keys_are_rejected():
    env = Sampled(spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(2)), spaces.Discrete(2))
    first = Trainer("a2c", env, config={"policy_inputs": "a"})
    second = Trainer("a2c", env, config={"policy_inputs": "b"})
    with pytest.raises(InputError, match="other policy_inputs"):
        second.set_weights(first.weights)


def test_a_mask_in_the_observation_applies_though_the_policy_does_not_receive_it():
    mask_space = spaces.Box(np.array([1, 0]), 1, dtype=np.int8)
    env = Sampled(spaces.Dict(cell=spaces.Discrete(2), action_mask=mask_space), spaces.Discrete(2))
    trainer = Trainer("a2c", env, config={"policy_inputs": "cell"})
    assert trainer.action_probabilities({"cell": 0, "action_mask": [1, 0]}).tolist() == [1, 0]
    assert trainer.predict({"cell": 0}, action_mask=[0, 1]) == 1
    with pytest.raises(InputError, match=r"\['action_mask'\] is missing"):
        trainer.predict({"cell": 0})


@pytest.mark.parametrize(
    ("algorithm", "env", "config", "message"),
    [
        ("ppo", make_nested_env, {"policy_inputs": ["gaol"]}, "Did you mean 'goal'"),
        ("ppo", "CartPole-v1", {"policy_inputs": ["x"]}, "keys of a Dict"),
        ("reinforce", make_nested_env, {"critic_inputs": ["goal"]}, "there is no critic"),
        (
            "ppo",
            make_nested_env,
            {"critic_inputs": ["goal"], "shared_torso": True},
            "reads policy_inputs",
        ),
    ],
)
def test_an_invalid_selection_is_rejected(algorithm, env, config, message):
    with pytest.raises(InputError, match=message):
        Trainer(algorithm, env, config=config)
