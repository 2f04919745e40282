"""`eval_env` and `wrappers` in `compare`."""

import gymnasium as gym
import jax
import pytest
from integration.studies import (
    ONE_UPDATE,
    compare_in_thread,
    create_constant_env,
    get_scores,
    skip_figures,
)

from policygrad import compare


@pytest.fixture
def simulated_gpu(monkeypatch):
    cpus = jax.devices("cpu")
    monkeypatch.setattr(jax, "devices", lambda kind=None: cpus[3:] if kind == "gpu" else cpus)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("collector", ["compiled", "gymnasium"])
@pytest.mark.default_cases("compiled-cpu", "gymnasium-gpu")
def test_curves_scores_and_baselines_come_from_eval_env(device, collector, simulated_gpu):
    study = compare(
        "a2c",
        create_constant_env(1.0),
        eval_env=create_constant_env(7.0).get_env(collector),
        baselines={"rule": lambda observation: 0},
        device=device,
        **ONE_UPDATE,
    )
    curve = study.entries[0].runs[0].curve
    assert get_scores(study) == [7, 7]
    assert set(curve["eval_mean_reward"]) == {7}
    assert curve["mean_reward"][-1] == 1


def test_no_run_is_reused_after_wrappers_or_eval_env_change(tmp_path):
    def compute_score(factor, eval_env=None):
        def scale_rewards(env):
            return gym.wrappers.TransformReward(env, lambda reward: factor * reward)

        with skip_figures():
            study = compare_in_thread(
                "a2c",
                create_constant_env(1.0).make,
                wrappers=[scale_rewards],
                eval_env=eval_env,
                folder=tmp_path,
                **ONE_UPDATE,
            )
        return get_scores(study)[0]

    assert compute_score(2) == 2
    assert compute_score(3) == 3
    assert compute_score(3, create_constant_env(4.0).make) == 4
