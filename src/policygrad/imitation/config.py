"""The validated arguments of `imitate`."""

import os
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from policygrad.export.frozen_policy import load_policy
from policygrad.imitation.columns import ColumnNames, normalize_column_names
from policygrad.imitation.tables import COMPRESSION_SUFFIXES, READERS
from policygrad.settings.config import MAX_BATCH_STEPS, IterationCount
from policygrad.settings.model import Integer, Real, Settings

# These count as data and not as a checkpoint, so that the error lists the supported data formats.
UNSUPPORTED_SUFFIXES = (".npy", ".pkl", ".pickle", ".json", ".txt", ".xlsx", ".feather", ".h5")
DATA_SUFFIXES = (*READERS, *COMPRESSION_SUFFIXES, *UNSUPPORTED_SUFFIXES)


class ImitationConfig(Settings):
    """The arguments of `Trainer.imitate`. The field names are part of a study's stored digests.

    Attributes:
        teacher: A function of the observation, an object with `predict`, or recordings.
        total_timesteps: The number of env steps to collect.
        exploration: The standard deviation of the clone's continuous actions, after scaling their
            bounds to ±1. A discrete action is random with a third of this probability.
        n_epochs: The number of epochs over the examples after each round.
        columns: For recordings, the column names of each field.
    """

    key_label: ClassVar[str] = "argument of imitate"

    teacher: Any
    total_timesteps: Annotated[Integer, Field(ge=0, le=MAX_BATCH_STEPS // 2)] = 20_000
    exploration: Annotated[Real, Field(ge=0.001, le=0.9)] = 0.15
    n_epochs: IterationCount = 10
    columns: Annotated[ColumnNames, BeforeValidator(normalize_column_names)] = Field({})

    @model_validator(mode="after")
    def _check_columns_have_recordings(self) -> Self:
        """Reject `columns` unless the teacher is a recording."""
        if self.columns and self.has_callable_teacher:
            raise ValueError("columns is for recordings, but teacher is a function or a policy")
        return self

    @classmethod
    def from_argument(cls, argument: Any) -> ImitationConfig:
        """Return the config for `argument`: a teacher, or a dict of `teacher` and other fields."""
        is_config = isinstance(argument, dict) and "teacher" in argument
        values = dict(argument) if is_config else {"teacher": argument}
        values["teacher"] = resolve_policy(values["teacher"])
        return cls(**values)

    @property
    def has_callable_teacher(self) -> bool:
        """Whether the teacher can be queried in any state, which recordings cannot."""
        return callable(self.teacher) or hasattr(self.teacher, "predict")


def resolve_policy(policy: Any) -> Any:
    """Return `policy` as a frozen policy if it is a trainer or an agent's path; else unchanged.

    A trainer with a custom policy network cannot be frozen, so it too is returned unchanged.
    """
    if isinstance(policy, str | os.PathLike) and Path(policy).suffix.lower() not in DATA_SUFFIXES:
        return load_policy(policy)
    if hasattr(policy, "frozen_policy") and not policy.runner.spec.has_custom_policy:
        return policy.frozen_policy()
    return policy
