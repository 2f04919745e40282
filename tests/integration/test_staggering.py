"""Restarting envs that run in lockstep."""

import jax
import numpy as np
import pytest
from support import NO_NORMALIZATION, Scripted, Spy, create_small_config, have_same_weights

from policygrad import Trainer
from policygrad.training.vmapped_runs import VmappedRuns


def create_clock_env(length=32):
    return Scripted(lambda xp, time: time, time_limit=length)


@pytest.mark.parametrize(
    ("collector", "overrides"),
    [("compiled", {}), ("gymnasium", {}), ("gymnasium", {"n_workers": 2})],
)
def test_lockstep_envs_are_staggered_without_changing_scores(collector, overrides):
    spy = Spy()
    config = {"n_steps": 8, "n_envs": 4, "frame_stack": 2, **NO_NORMALIZATION}
    with Trainer(spy, create_clock_env().get_env(collector), config=config, **overrides) as trainer:
        metrics = trainer.train(32 * 20)
    jax.effects_barrier()
    first, last = (x.observation[0][..., 0] for x in (spy.rollouts[0], spy.rollouts[-1]))
    assert len(set(first[0, :, 1])) == 1
    assert sorted(last[..., 1].ravel()) == list(range(32))  # each time once
    for rollout in spy.rollouts:  # no stack holds a frame of another episode
        earlier, newest = rollout.observation[0][..., 0].transpose(2, 0, 1)
        assert (earlier == np.maximum(newest - 1, 0)).all()
    assert (metrics["mean_reward"], metrics["std_reward"], metrics["timesteps"]) == (32, 0, 640)


@pytest.mark.parametrize(("length", "config"), [(8, {}), (32, {"stagger_episodes": False})])
def test_short_episodes_and_disabled_staggering_stay_in_lockstep(length, config):
    spy = Spy()
    Trainer(
        spy, create_clock_env(length).make, config={"n_steps": 8, **NO_NORMALIZATION} | config
    ).train(64 * 20)
    jax.effects_barrier()
    assert np.ptp(spy.rollouts[-1].observation[0], axis=1).max() == 0


@pytest.mark.slow
def test_staggering_is_the_same_after_a_resume_and_under_vmap(tmp_path):
    env = create_clock_env(64)
    config = create_small_config("a2c", memory="gru", memory_size=2)
    whole, pieces = (Trainer("a2c", env, config=config) for _ in range(2))
    runner = whole.runner
    together = VmappedRuns(runner.open().run_spec, runner.open().source, [runner.spec] * 2)
    while together.advance(64 * 12):
        pass
    whole.train(64 * 12)
    pieces.train(64 * 6)
    pieces.save(tmp_path / "agent.safetensors")
    pieces = Trainer.from_checkpoint(tmp_path / "agent.safetensors", env)
    pieces.train(64 * 6)
    assert have_same_weights(whole, pieces)
    ages = [
        x.stats.on_host().unfinished[:, 1].tolist() for x in (runner.state, together.get_state(1))
    ]
    assert ages[0] == ages[1]
    assert len(set(ages[0])) == 4
