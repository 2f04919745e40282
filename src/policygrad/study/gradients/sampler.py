"""Sampling gradient estimates for a fixed policy, from the `update` of VPG or another algorithm."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from policygrad.algorithms.vpg import VPG, VPGConfig
from policygrad.backend.compiler_options import COMPILER_OPTIONS
from policygrad.backend.packing import Packed
from policygrad.maths import returns
from policygrad.maths.action_critic import ActionCritic
from policygrad.maths.batches import Steps
from policygrad.maths.carries import Carries, attach_history
from policygrad.maths.history import find_recurrent_networks
from policygrad.maths.layout import BatchLayout
from policygrad.maths.learner import Agent, Learner, Metrics, map_learners
from policygrad.maths.raw_rollout import RawRollout
from policygrad.maths.rollout import Rollout
from policygrad.networks.arrays import Array
from policygrad.networks.models import Critic, Policy
from policygrad.study.gradients import critics
from policygrad.study.gradients.estimators import UNBIASED_SETTINGS, Estimator
from policygrad.training.runner import Runner
from policygrad.training.state import POLICY, State
from policygrad.training.step import prepare_rollout
from policygrad.training.update_validation import NoCritic, run_validated_update

CRITIC_BATCHES = 100
CRITIC_LEARNING_RATE = 1e-2


class GradientSampler:
    """Holds a policy and its normaliser fixed, and estimates its gradient on new batches.

    Call `fit_critic` before sampling.

    Args:
        runner: A VPG runner that has the policy, and collects whole episodes.
        gamma: The discount factor.
        estimators: The estimators that `sample_gradients` computes.

    Attributes:
        policy: The fixed policy.
    """

    def __init__(self, runner: Runner, gamma: float, estimators: Sequence[Estimator]) -> None:
        self._runner = runner
        self._gamma = gamma
        self._estimators = estimators
        runner.set_state(runner.open().collector.ensure_started(runner.state))
        self._agent, stats, *_ = runner.state.unpack()
        self.policy = self._agent.policy.network
        self._normalizer = stats.normalizer
        self._jit_update_critic = jax.jit(self._update_critic, compiler_options=COMPILER_OPTIONS)
        self._jit_estimate_gradients = jax.jit(
            self._estimate_gradients, compiler_options=COMPILER_OPTIONS
        )

    def fit_critic(self, n_episodes: int) -> None:
        """Fit V and Q to the policy's returns, on separate batches of `n_episodes` each.

        A baseline that is fitted to the batch on which it is used would add bias.
        """
        rollouts = self._collect_episodes(n_episodes, CRITIC_BATCHES + 1)
        first_rollout = Rollout.from_raw(jax.device_put(next(rollouts)), BatchLayout())
        targets = np.asarray(returns.rewards_to_go(first_rollout, self._gamma))
        target_rms = np.sqrt((targets**2).sum() / first_rollout.n_steps, dtype=np.float32)
        # With a shared torso, a copy of the policy's network is fitted.
        network = (self._agent.critic or self._agent.policy).network.network
        scale = np.asarray(target_rms or np.float32(1))
        learner = critics.create_learner(self._runner.spec, self.policy.head, network)
        for index, rollout in enumerate(rollouts):
            learning_rate = CRITIC_LEARNING_RATE * (1 - index / CRITIC_BATCHES)
            learner = self._jit_update_critic(learner, rollout, scale, learning_rate)
        fitted = critics.multiply_outputs(jax.device_get(learner.network), scale)
        self._networks = jax.device_put(Packed.from_tree((self.policy, *fitted)))

    def sample_gradients(self, n_episodes: int, n_batches: int) -> Iterator[np.ndarray]:
        """Yield [estimator, parameter] for each of `n_batches` batches of `n_episodes`.

        All estimators get the same episodes.
        """
        for index, rollout in enumerate(self._collect_episodes(n_episodes, n_batches)):
            yield np.asarray(self._jit_estimate_gradients(self._networks, rollout, index), float)

    def sample_updates(self, runner: Runner, n_batches: int) -> Iterator[tuple[np.ndarray, int]]:
        """Sample the direction in which another algorithm updates the fixed policy.

        Args:
            runner: That algorithm's runner, which collects the kind of batch that it needs.
            n_batches: The number of batches.

        Yields:
            For each batch, the direction as [1, parameter], and the batch's number of episodes.
        """
        executor = runner.open().executor
        spec = runner.spec
        policy_part = Packed.from_tree(replace(runner.state.policy.on_host(), network=self.policy))
        state = executor.collector.ensure_started(State(runner.state.parts | {POLICY: policy_part}))
        runner.set_state(state.with_stats(normalizer=self._normalizer))
        initial_agent, _, carries, _ = state.unpack()

        def estimate_direction(
            networks: Packed, carries: Any, raw: RawRollout, seed: jax.Array
        ) -> tuple[jax.Array, Any, Any]:
            policy, critic, q = networks.unpack()
            if not spec.needs.has_critic:
                critic = None
            extras = map_learners(partial(_replace_action_critic, q), initial_agent).extras
            raw, carries = self._attach_history(raw, (policy, critic, extras), carries)
            rollout = prepare_rollout(executor.spec, policy, critic, self._normalizer, raw)
            agent = Agent(Learner(policy), critic and Learner(critic), extras)
            agent = map_learners(lambda learner: _create_frozen_learner(learner.network), agent)
            if spec.needs.shared_torso:
                agent = agent._replace(critic=NoCritic())
            config = executor.spec.hyperparameters.get_config_at(executor.table, jnp.float32(0))
            rollout = replace(rollout, reward_scale=1.0)
            if spec.needs.replay_steps:  # the policy is fixed, so older steps would be no different
                rollout = replace(rollout, replay=rollout)
            updated_agent, _ = run_validated_update(
                spec.algorithm, config, agent, rollout, jax.random.key(seed)
            )
            return _get_update_direction(agent, updated_agent)[None], raw.n_episodes, carries

        program = jax.jit(estimate_direction, compiler_options=COMPILER_OPTIONS)
        for index, rollout in enumerate(_collect_rollouts(runner, n_batches)):
            direction, n_episodes, carries = program(self._networks, carries, rollout, index)
            state_carries = runner.state.unpack().carries
            state_carries |= {name: x for name, x in carries.items() if name in state_carries}
            runner.set_state(runner.state.with_carries(jax.device_get(state_carries)))
            yield np.asarray(direction, float), int(n_episodes)

    def _collect_episodes(self, n_episodes: int, n_batches: int) -> Iterator[RawRollout]:
        """Return an iterator over `n_batches` raw rollouts of `n_episodes` whole episodes each."""
        runner = self._runner
        runner.set_state(runner.state.with_stats(next_n_episodes=np.array(n_episodes, np.int32)))
        return _collect_rollouts(runner, n_batches)

    def _prepare_rollout(
        self, policy: Policy, critic: Critic | None, raw: RawRollout, *other_networks: Any
    ) -> Rollout:
        """Attach the recurrent state of all the networks to `raw`, and normalise it."""
        raw, _ = self._attach_history(raw, (policy, critic, other_networks), {})
        return prepare_rollout(self._runner.open().run_spec, policy, critic, self._normalizer, raw)

    def _attach_history(
        self, raw: RawRollout, networks: Any, carries: Carries
    ) -> tuple[RawRollout, Carries]:
        """Run the recurrent ones of `networks` through `raw`, from `carries` or else from zeros."""
        recurrent_networks = find_recurrent_networks(networks)
        env_count = raw.reward.shape[1]
        zeros: Carries = {
            name: jnp.zeros((env_count, network.carry_size), jnp.float32)
            for name, network in recurrent_networks.items()
        }
        return attach_history(raw, recurrent_networks, zeros | carries, self._normalizer)

    def _update_critic(
        self, learner: Learner, raw: RawRollout, scale: jax.Array, learning_rate: jax.Array
    ) -> Learner:
        """Take gradient steps of both critics toward the rewards-to-go of `raw`, over `scale`."""
        rollout = self._prepare_rollout(self.policy, None, raw, learner.network)
        return critics.fit_to_rollout(learner, rollout, self._gamma, scale, learning_rate)

    def _estimate_expected_gradient(
        self, policy: Policy, q: ActionCritic, rollout: Rollout, key: jax.Array
    ) -> jax.Array:
        """Return the mean over episodes of Σ γᵗ·∇ E[Q(sₜ, a)], with a drawn from `policy`."""
        weight = returns.discounts(rollout, self._gamma) * rollout.n_steps / rollout.n_episodes
        batch = rollout.batch(weight=weight, noise=q.draw_noise(key, weight.shape))

        def compute_objective(network: Policy, steps: Steps) -> tuple[Array, Metrics]:
            pi = network(steps.observation, steps.mask)
            return steps.weight * q.average(steps.observation, pi, steps.noise), {}

        gradient, _ = Learner(policy).gradient(compute_objective, batch)
        return ravel_pytree(gradient)[0]

    def _estimate_gradients(self, networks: Packed, raw: RawRollout, seed: jax.Array) -> jax.Array:
        """Return each estimator's gradient on `raw`, as [estimator, parameter]."""
        policy, critic, q = networks.unpack()
        rollout = self._prepare_rollout(policy, critic, raw, q)
        agent = Agent(_create_frozen_learner(policy), _create_frozen_learner(critic))

        def estimate_gradient(settings: dict[str, Any]) -> jax.Array:
            config = VPGConfig(gamma=self._gamma, **UNBIASED_SETTINGS).model_copy(update=settings)
            unused_key: Any = None
            updated_agent, _ = VPG().update(config, agent, rollout, unused_key)
            return _get_update_direction(agent, updated_agent)

        # λ is traced, so the estimators that differ only in λ share one piece of compiled code.
        lambda_by_index = {
            index: estimator.settings.get("gae_lambda", 1.0)
            for index, estimator in enumerate(self._estimators)
            if estimator.settings is not None and estimator.settings.keys() <= {"gae_lambda"}
        }
        lambdas = jnp.array(list(lambda_by_index.values()), jnp.float32)
        gae_gradients = jax.lax.map(lambda value: estimate_gradient({"gae_lambda": value}), lambdas)
        gradients = dict(zip(lambda_by_index, gae_gradients, strict=True))
        for index, estimator in enumerate(self._estimators):
            if estimator.settings is None:
                key = jax.random.key(seed)
                gradients[index] = self._estimate_expected_gradient(policy, q, rollout, key)
            elif index not in gradients:
                gradients[index] = estimate_gradient(estimator.settings)
        return jnp.stack([gradients[index] for index in sorted(gradients)])


def _replace_action_critic(q: ActionCritic, learner: Learner) -> Learner:
    """Return a learner of the fitted `q` if `learner` has a Q, and otherwise `learner`."""
    return Learner(q) if isinstance(learner.network, ActionCritic) else learner


def _create_frozen_learner(network: Any) -> Learner:
    """Return a learner that takes no step, and whose optimiser state sums the gradients it gets."""

    def accumulate_gradient(gradient: Any, total: Any, params: Any) -> tuple[Any, Any]:
        return jax.tree.map(jnp.zeros_like, gradient), jax.tree.map(jnp.add, total, gradient)

    optimizer = optax.GradientTransformation(lambda params: None, accumulate_gradient)
    return Learner(network, jax.tree.map(jnp.zeros_like, network), None, lambda rate: optimizer)


def _get_update_direction(before: Agent, after: Agent) -> jax.Array:
    """Return the direction in which an update moves a frozen learner's policy, as a flat vector.

    It is the negated sum of the loss gradients, plus any direct change of the weights, as in TRPO.
    """
    old_weights, _ = ravel_pytree(before.policy.network)
    new_weights, _ = ravel_pytree(after.policy.network)
    loss_gradient, _ = ravel_pytree(after.policy.optimizer_state)
    return new_weights - old_weights - loss_gradient


def _collect_rollouts(runner: Runner, count: int) -> Iterator[RawRollout]:
    """Yield `count` raw rollouts, changing only the env state of `runner`."""
    for _ in range(count):
        envs, (rollout,) = runner.open().collector.collect(runner.state)
        runner.set_state(replace(runner.state, envs=envs))
        yield rollout
