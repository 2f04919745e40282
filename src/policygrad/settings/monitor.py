"""Settings for monitoring a run. None of them affects the trained weights."""

from typing import Annotated, ClassVar

from pydantic import Field

from policygrad.settings.config import describe_field
from policygrad.settings.model import Integer, NoneAsText, Real, Settings

MAX_EPISODES = 1_000_000
Period = Annotated[Annotated[Integer, Field(ge=1)] | None, NoneAsText]


class MonitorConfig(Settings):
    """When to evaluate, log, save checkpoints and stop."""

    key_label: ClassVar[str] = "monitor key"

    eval_every: Annotated[Period, describe_field("env steps between evaluations")] = None
    eval_episodes: Annotated[
        Integer, Field(ge=1, le=MAX_EPISODES), describe_field("number of episodes per evaluation")
    ] = 10
    eval_deterministic: Annotated[
        bool, describe_field("evaluate with deterministic (greedy) actions instead of sampling")
    ] = True
    target_score: Annotated[
        Real | None,
        NoneAsText,
        describe_field("stop early at this mean return: of evaluation if on, else current_reward"),
    ] = None
    log_every: Annotated[
        Period, describe_field("env steps between log rows; default: 1,024, increasing to 16,384")
    ] = None
    checkpoint_every: Annotated[
        Period, describe_field("env steps between checkpoints; default: every 30 seconds")
    ] = None
    health_checks: Annotated[
        bool, describe_field("warn when the metrics indicate that training is failing")
    ] = True
