"""Action masks that an observation holds, or that only steps report."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from support import (
    COLLECTORS,
    Scripted,
    create_small_config,
    create_wrapped_vector_env,
)

from policygrad import InputError, Trainer


class MaskInside(Scripted):
    """The legal action changes at every step, and an illegal one earns −100."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(2))

    def __init__(self):
        super().__init__(reward=lambda xp, time, action: -100.0 * (action != time % 2), length=4)

    def _get_observation(self, xp, time):
        return {"action_mask": xp.asarray([1 - time % 2, time % 2], xp.int8)}


class MaskFromSteps(gym.Wrapper):
    def __init__(self):
        def reward(xp, time, action):
            return -100.0 * (time > 0 and action != time % 2)

        super().__init__(Scripted(reward=reward, length=4).make())

    def step(self, action):
        return *super().step(action)[:4], {
            "action_mask": np.eye(2, dtype=np.int8)[self.env.time % 2]
        }


@pytest.mark.parametrize("collector", COLLECTORS)
@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.default_cases("1-compiled")
def test_mask_in_the_observation_applies_in_training_and_serving(collector, frames, tmp_path):
    trainer = Trainer(
        "a2c",
        MaskInside().get_env(collector),
        config=create_small_config("a2c", frame_stack=frames),
    )
    assert trainer.train(1)["mean_reward"] == trainer.evaluate(5, 0, False)["mean_reward"] == 0
    trainer.save(tmp_path / "agent")
    loaded = Trainer.from_checkpoint(tmp_path / "agent")
    masks = np.int8([[1, 0], [0, 1]])
    probabilities = loaded.action_probabilities({"action_mask": masks}, episode_start=True)
    assert probabilities.tolist() == masks.tolist()
    loaded.export_onnx(tmp_path / "agent.onnx")
    observation = masks if frames == 1 else np.stack([1 - masks, masks], 1)
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    assert session.run(None, {"observation.action_mask": observation})[0].tolist() == [0, 1]


def test_wrapper_that_hides_the_mask_is_refused():
    with pytest.raises(InputError, match="hides the action_mask"):
        Trainer("a2c", MaskInside().make, wrappers=[gym.wrappers.FlattenObservation])


@pytest.mark.parametrize("form", ["function", "workers", *gym.vector.AutoresetMode])
@pytest.mark.default_cases("workers")
def test_mask_that_only_steps_report_is_applied(form, tmp_path):
    env = (
        MaskFromSteps
        if isinstance(form, str)
        else create_wrapped_vector_env(MaskFromSteps, 4, form)
    )
    with Trainer(
        "a2c", env, config=create_small_config("a2c"), n_workers=int(form == "workers")
    ) as trainer:
        assert trainer.evaluate(8, 0, False)["mean_reward"] == 0
        assert trainer.train(200)["mean_reward"] == 0
        trainer.save(tmp_path / "agent")
    assert Trainer.from_checkpoint(tmp_path / "agent", env).train(1)["mean_reward"] == 0
