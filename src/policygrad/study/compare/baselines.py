"""Scoring the fixed policies that a study compares its runs with."""

from collections.abc import Mapping, Sequence
from typing import Any

from policygrad.deep_copy import copy_user_object
from policygrad.envs.source import EnvSource
from policygrad.errors import InputError
from policygrad.evaluation.evaluator import create_rule_scorer
from policygrad.imitation.config import ImitationConfig, resolve_policy
from policygrad.settings.config import Config
from policygrad.study.compare.cell import Cell
from policygrad.study.compare.entries import Entry
from policygrad.study.compare.records import Run

# With `eval_episodes=0` a run is scored by its training return, which a baseline does not have.
FALLBACK_EPISODES = 10


def score_baselines(
    baselines: Mapping[str, Any], cells: Sequence[Cell], seeds: Sequence[int]
) -> list[Entry]:
    """Play each baseline on the evaluation episodes of each env and seed.

    Args:
        baselines: By label, a function from an observation to an action, or a policy or its path.
        cells: The cells of the study, which give the envs and the evaluation settings.
        seeds: The seeds of the study.

    Returns:
        One entry for each env and baseline.

    Raises:
        InputError: A baseline is not a function or a policy, or has the label of a cell.
    """
    for label, baseline in baselines.items():
        if not ImitationConfig.from_argument(baseline).has_callable_teacher:
            raise InputError(
                f"baselines[{label!r}] must be a function of the observation or a policy; "
                f"got {baseline!r:.80}."
            )
        if any(cell.label == label for cell in cells):
            raise InputError(
                f"The labels of baselines must differ from the algorithms'; got {label!r} for "
                "both. Rename the baseline."
            )
    cell_by_env = {cell.env_label: cell for cell in cells}
    return [
        _score_baseline(label, baseline, cell, seeds)
        for cell in cell_by_env.values()
        for label, baseline in baselines.items()
    ]


def _score_baseline(label: str, baseline: Any, cell: Cell, seeds: Sequence[int]) -> Entry:
    """Play `baseline` on the episodes that score `cell`, with a new copy of it for each seed."""
    policy = resolve_policy(baseline)
    config = Config(episode_cap=cell.create_agent_spec(0).config.episode_cap)
    runs = []
    for seed in seeds:
        policy_copy, source = _copy_baseline(label, policy, cell.scoring_source)
        scorer = create_rule_scorer(policy_copy, f"The baseline {label!r}", source, config)
        scores = scorer(cell.eval_episodes or FALLBACK_EPISODES, cell.get_evaluation_seed(seed))
        runs.append(Run(seed=seed, score=scores["mean_reward"]))
    return Entry(cell.env_label, str(label), runs, is_rule=True)


def _copy_baseline(label: str, policy: Any, source: EnvSource) -> tuple[Any, EnvSource]:
    """Copy `policy`, together with a host env, since the policy may refer to that env's state."""
    description = f"the baseline {label!r}"
    if source.compiled is None:
        return copy_user_object((policy, source), description, copy_globals=False)
    return copy_user_object(policy, description), source
