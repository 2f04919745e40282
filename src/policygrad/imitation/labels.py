"""Labelling a student's steps with a teacher's actions, while the env is still in each state."""

from dataclasses import replace

import numpy as np

from policygrad.collectors.buffer import Act
from policygrad.envs.vector.batch import EnvBatch
from policygrad.evaluation.policies import HostPolicy
from policygrad.maths.raw_rollout import RawRollout


class LabellingPolicy:
    """A policy that acts as `student` does, and records what `teacher` would do at each step."""

    def __init__(self, student: HostPolicy, teacher: HostPolicy) -> None:
        self._student = student
        self._teacher = teacher
        self._labels: list[np.ndarray] = []
        self._has_turn: list[np.ndarray] = []

    def bind(self, envs: EnvBatch) -> Act:
        """Return a function that gives the student's actions for the current state of `envs`."""
        query_teacher = self._teacher.bind(envs)
        query_student = self._student.bind(envs)

        def act() -> np.ndarray:
            self._labels.append(query_teacher())
            self._has_turn.append(envs.buffer.has_turn.copy())
            return query_student()

        return act

    def apply_labels(self, rollout: RawRollout) -> RawRollout:
        """Return `rollout`, which this policy collected, with the teacher's actions."""
        # Row n of a column is that agent's n-th turn, so skip the calls in which it had none.
        turn_indices = np.argsort(~np.array(self._has_turn), axis=0, kind="stable")
        turn_indices = turn_indices[: len(rollout.action), :, None]
        return replace(rollout, action=np.take_along_axis(np.array(self._labels), turn_indices, 0))
