"""The result of one run of a study, in the form in which it is stored and sent."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

# The curve's column for the mean greedy return of an evaluation.
EVALUATION_METRIC = "eval_mean_reward"


class Run(BaseModel):
    """One seed of one cell. The field names are the keys of stored JSON files.

    Attributes:
        format: The version of the stored format.
        seed: The run's seed.
        score: The final score. None if the run failed, was pruned, or finished no episode.
        curve: By metric, its value at each point; None where it has none, such as a return before
            the first episode ends.
        error: The exception's type and message if the run failed.
        files: The digests of the files that the run may have read, by path.
        agent: The final checkpoint, until it has been written to the study's directory.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    format: Literal[1, 2] = 2
    seed: int
    score: float | None = None
    curve: dict[str, list[float | None]] = {}
    error: str | None = None
    files: dict[str, str] = {}
    agent: bytes | None = Field(default=None, repr=False)

    @property
    def outcome(self) -> str:
        """The error or the score, as text for a progress line."""
        if self.error:
            return self.error
        return "no score" if self.score is None else f"{self.score:.4g}"
