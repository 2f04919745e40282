"""Evaluating a run's agent: on its `eval_env`, on a copy of its training env, or on another env."""

import copy
from typing import Any

import jax

from policygrad.envs.reconstruction import find_evaluation_env
from policygrad.envs.record import EnvRecord, EnvRecorder
from policygrad.envs.source import EnvSource
from policygrad.evaluation.compiled_evaluator import AnyEvaluator, create_evaluator
from policygrad.evaluation.evaluator import Evaluator, create_rule_scorer
from policygrad.evaluation.random_play import warn_if_constant_sum
from policygrad.evaluation.scores import compute_paired_difference
from policygrad.inference.constant_features import ConstantFeatureCheck
from policygrad.training.agent_spec import AgentSpec
from policygrad.training.options import RunOptions
from policygrad.training.snapshot import Snapshot


class RunEvaluator:
    """Scores snapshots of an agent with the settings in `spec`, under `options`.

    Attributes:
        default: The evaluator of `eval_env`, or else of the training env. None until `open`.
    """

    def __init__(self, spec: AgentSpec, options: RunOptions) -> None:
        self.default: AnyEvaluator | None = None
        self._config = spec.config
        self._options = options
        self._n_workers = 0
        self._feature_check = ConstantFeatureCheck(spec.spaces)
        self._eval_env_recorder: EnvRecorder | None = None

    def open(self, spec: AgentSpec, source: EnvSource, n_workers: int) -> None:
        """Create `default` for `spec`, beside the training env `source` with its `n_workers`."""
        self._n_workers = n_workers
        eval_env = self._options.eval_env
        if eval_env is None:
            self.default = create_evaluator(source, self._config, n_workers)
            return
        if eval_env is source.compiled:  # `set_env_params` must change only the training env
            eval_env = copy.copy(eval_env)
        self.default = self.create_evaluator(spec, eval_env, source)
        self._eval_env_recorder = EnvRecorder(self.default.source)

    def create_evaluator(
        self, spec: AgentSpec, env: Any, training_env: EnvSource | EnvRecord
    ) -> AnyEvaluator:
        """Return an evaluator of `spec` on the user's `env`, which must match `training_env`."""
        needs_wrappers = not self._options.allow_missing_wrappers
        source = find_evaluation_env(env, training_env, needs_wrappers)
        return create_evaluator(source.adapt_to_agent(spec.spaces), self._config, self._n_workers)

    def create_eval_env_record(self) -> EnvRecord | None:
        """Return the record of `eval_env`, or None if there is none or it is not open."""
        recorder = self._eval_env_recorder
        return None if recorder is None else recorder.create_record()

    def evaluate(
        self,
        evaluator: AnyEvaluator,
        snapshot: Snapshot,
        n_episodes: int,
        seed: int,
        deterministic: bool,
        rule: Any = None,
    ) -> dict[str, Any]:
        """Return the result of `Trainer.evaluate` for `snapshot` on the env of `evaluator`.

        `n_episodes`, `seed`, `deterministic` and `rule` are the arguments of that method.
        """
        rule_scores = None
        if rule is not None:
            if isinstance(evaluator, Evaluator):
                evaluator.close()  # an env may change with each reset, so both get a new one
            warn_if_constant_sum(evaluator.source)
            score_rule = create_rule_scorer(rule, "The rule", evaluator.source, self._config)
            rule_scores = score_rule(n_episodes, seed)
        with jax.default_device(snapshot.device):
            scores = evaluator.evaluate(
                snapshot.policy, n_episodes, seed, deterministic, self._feature_check
            )
        if rule_scores is not None:
            scores["rule"] = rule_scores
            scores["difference"] = compute_paired_difference(
                scores["returns"], rule_scores["returns"]
            )
        if "success_rate" in snapshot.state.metrics:  # an env may report only its successes
            scores.setdefault("success_rate", 0.0)
        return scores

    def close(self) -> None:
        """Release the envs and programs of `default`, which makes new ones at its next use."""
        if self.default is not None:
            self.default.close()
