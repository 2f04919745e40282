"""The training env and the evaluation env of each env label of a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from policygrad.envs.factory import Wrapper
from policygrad.envs.identity import fingerprint_env
from policygrad.envs.reconstruction import find_evaluation_env, find_random_opponent_env
from policygrad.envs.source import EnvSource, find_env
from policygrad.errors import InputError, create_unknown_name_error
from policygrad.evaluation.random_play import is_constant_sum
from policygrad.fingerprint import Fingerprint
from policygrad.study.compare.input_files import track_input_files


@dataclass(frozen=True)
class StudyEnv:
    """One env of a study.

    Attributes:
        source: The training env.
        eval_source: The env that scores runs, or None if `source` does.
        file_digests: The digests of the files that were read to create the two, by path.
    """

    source: EnvSource
    eval_source: EnvSource | None
    file_digests: dict[str, str]

    @property
    def scoring_source(self) -> EnvSource:
        """The env on which runs are evaluated."""
        return self.eval_source or self.source

    @property
    def reward_threshold(self) -> float | None:
        """The scoring env's registered threshold; None if arguments or wrappers may change it."""
        source = self.scoring_source
        if source.factory is None or source.kwargs or source.wrappers.user_functions:
            return None
        return getattr(source.factory.creator, "reward_threshold", None)

    def compute_fingerprints(self) -> dict[str, Fingerprint]:
        """Return the fingerprints of `env` with its wrappers, and of any `eval_env`."""
        fingerprints = {"env": fingerprint_env(self.source)}
        if self.eval_source:
            fingerprints["eval_env"] = fingerprint_env(self.eval_source)
        return fingerprints


def find_envs(
    envs: Any,
    env_kwargs: Mapping[str, Any] | None,
    compiled: bool | None,
    wrappers: Sequence[Wrapper] = (),
    eval_env: Any = None,
    allow_missing_wrappers: bool = False,
) -> dict[str, StudyEnv]:
    """Resolve the env arguments of `compare`.

    Args:
        envs: One env, a list, or a mapping from labels.
        env_kwargs: Keyword arguments for each env's constructor.
        compiled: Whether to use an env's JAX implementation; None for where there is one.
        wrappers: Functions from an env to a wrapped env, applied in order.
        eval_env: The evaluation env of all envs, or a mapping from env labels to such envs.
        allow_missing_wrappers: Whether an evaluation env may lack wrappers of its training env.

    Returns:
        The envs by label. An env without a label gets its name.

    Raises:
        InputError: `envs` is empty, a label is duplicated or unknown, or an env is an instance.
    """
    if isinstance(envs, Mapping):
        labelled = list(envs.items())
    elif isinstance(envs, list | tuple):
        labelled = [(None, env) for env in envs]
    else:
        labelled = [(None, envs)]
    if not labelled:
        raise InputError(f"envs must have at least one env; got {envs!r}.")
    eval_env_by_label = {}
    default_eval_env = eval_env
    if isinstance(eval_env, Mapping):
        eval_env_by_label = {str(label): env for label, env in eval_env.items()}
        default_eval_env = None

    study_envs: dict[str, StudyEnv] = {}
    for explicit_label, env in labelled:
        with track_input_files() as input_files:
            source = find_env(env, env_kwargs, wrappers, compiled)
            label = str(explicit_label or source.name)
            eval_source = resolve_eval_source(
                source, eval_env_by_label.get(label, default_eval_env), allow_missing_wrappers
            )
        _check_not_instance("env", source)
        _check_not_instance("eval_env", eval_source)
        if label in study_envs:
            raise InputError(
                f"The labels from envs must be distinct; got {label!r} twice. Remove one, or give "
                "them different labels."
            )
        study_envs[label] = StudyEnv(source, eval_source, input_files.digests)
    for label in eval_env_by_label:
        if label not in study_envs:
            raise create_unknown_name_error("env label in eval_env:", label, study_envs)
    return study_envs


def resolve_eval_source(
    source: EnvSource, eval_env: Any, allow_missing_wrappers: bool
) -> EnvSource | None:
    """Find the env that scores agents trained on `source`.

    Args:
        source: The training env.
        eval_env: The user's evaluation env, or None for the default.
        allow_missing_wrappers: Whether `eval_env` may lack wrappers of `source`.

    Returns:
        `eval_env`; or for a constant-sum game, that game against random opponents; or else None.
    """
    if eval_env is not None:
        eval_source = find_evaluation_env(eval_env, source, not allow_missing_wrappers)
    elif source.instance is None and is_constant_sum(source):
        # Every policy has the same mean return against itself.
        eval_source = find_random_opponent_env(source)
    else:
        return None
    return eval_source


def check_eval_episodes(eval_episodes: int, eval_env: Any) -> None:
    """Raise `InputError` if there is an `eval_env`, but `eval_episodes` is 0."""
    if eval_env is not None and not eval_episodes:
        raise InputError("eval_env requires eval_episodes of at least 1; got 0.")


def _check_not_instance(parameter: str, source: EnvSource | None) -> None:
    """Raise if `source` is an env instance, which several runs cannot share."""
    if source and source.instance is not None:
        raise InputError(
            f"Runs cannot share one {parameter}; got an instance of {source.name}. Pass a function "
            "that creates it."
        )
