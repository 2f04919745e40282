from dataclasses import replace

import numpy as np
import pytest
from support import Scripted
from unit.study.factories import create_test_cells

from policygrad.study.compare.curves import CurveRecorder, get_curve_timesteps


@pytest.mark.parametrize(
    ("episode_length", "min_count", "max_count"), [(1, 90, 102), (30, 30, 42), (900, 11, 11)]
)
def test_host_evaluations_keep_to_their_budget_but_leave_no_long_gap(
    episode_length, min_count, max_count
):
    (cell,) = create_test_cells(envs=Scripted(length=1).make)
    cell = replace(cell, total_timesteps=20_000, eval_episodes=100)
    recorder = CurveRecorder(cell, 0)
    evaluated_timesteps = []
    for timestep in [0, *get_curve_timesteps(cell)]:
        recorder.add_point({"timesteps": timestep}, seconds=0)
        if recorder.needs_evaluation:
            recorder.add_evaluation(1, episode_length)
            evaluated_timesteps.append(timestep)
    assert min_count <= len(evaluated_timesteps) <= max_count
    assert evaluated_timesteps[0] == 0
    assert evaluated_timesteps[-1] == 20_000
    assert np.diff(evaluated_timesteps).max() <= 2000


def test_a_run_without_an_evaluation_is_scored_by_its_last_training_return():
    (cell,) = create_test_cells()
    recorder = CurveRecorder(cell, 0)
    recorder.add_point({"timesteps": 50, "current_reward": 3.0}, seconds=1)
    recorder.add_point({"timesteps": 100, "current_reward": 5.0}, seconds=2)
    assert recorder.to_finished_run(score=None, checkpoint=None).score == 5
