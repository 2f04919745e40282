"""Supervised fitting of the policy, the critic and the statistics to streams of steps."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from policygrad.backend.compiler_options import COMPILER_OPTIONS
from policygrad.collectors.running_stats import RunningStats
from policygrad.errors import NonFiniteError
from policygrad.maths import measures, returns
from policygrad.maths.arrays import select
from policygrad.maths.batches import Steps
from policygrad.maths.carries import attach_history
from policygrad.maths.history import find_recurrent_networks
from policygrad.maths.layout import BatchLayout
from policygrad.maths.learner import Agent, Learner, Loss, Metrics
from policygrad.maths.optimizers import OPTIMIZERS
from policygrad.maths.raw_rollout import RawRollout
from policygrad.maths.rollout import Rollout
from policygrad.networks.arrays import Array
from policygrad.networks.models import Critic, Policy
from policygrad.networks.recurrent import create_initial_carry
from policygrad.networks.scaling import Normalizer, normalize
from policygrad.normalization.normalizers import RewardScale, update_statistics
from policygrad.settings.config import TrackedInfo
from policygrad.spaces.inputs import LARGE_IMAGE_PIXEL_COUNT, count_pixels
from policygrad.training.run_spec import RunSpec

BATCH_SIZE = 128
GAE_LAMBDA = 0.95
MAX_GRAD_NORM = 1.0
LEARNING_RATE = 3e-3
LARGE_IMAGE_LEARNING_RATE = 5e-4
# A small data set gets more epochs, until it has had this many gradient steps.
MIN_GRADIENT_STEPS = 1000
# The critic gets this many times the epochs, since each propagates values only tens of steps.
CRITIC_EPOCH_FACTOR = 4
# A discrete action is random with this times `exploration` as its probability. It is below 1,
# since a wrong discrete action costs more than a small error in a continuous one.
RANDOM_ACTION_FACTOR = 1 / 3
# Sampling random actions takes one random number for each logit. This many are drawn at once.
MAX_LOGITS_PER_BLOCK = 2**22


def create_cloning_loss(exploration: jax.Array, n_discrete: int, is_bounded: bool) -> Loss:
    """Create the negative log-likelihood of the teacher's action, smoothed by exploration noise.

    A continuous action is replaced by two targets, one to each side. A discrete one gets label
    smoothing: a part of its weight goes to `steps.random_action`, which is uniform over the legal
    actions.

    Args:
        exploration: The distance of the two targets, which a Gaussian fits with that standard
            deviation. It also sets the weight of the random action.
        n_discrete: The number of leading columns of an action that are discrete.
        is_bounded: Whether the targets must stay strictly inside ±1, because the distribution may
            have no density elsewhere.

    Returns:
        A loss for `Learner.fit`, which reports the metric "loss".
    """

    def compute_loss(policy: Policy, steps: Steps) -> tuple[Array, Metrics]:
        pi = policy(steps.observation, steps.mask)
        is_continuous = np.arange(steps.action.shape[1]) >= n_discrete
        random_action = steps.random_action
        if is_continuous.any():
            offsets = (exploration, -exploration)
            targets = [steps.action + offset * is_continuous for offset in offsets]
            if is_bounded:
                targets = [
                    jnp.where(is_continuous, target.clip(-0.999, 0.999), target)
                    for target in targets
                ]
            log_prob = (pi.log_prob(targets[0]) + pi.log_prob(targets[1])) / 2
            random_action = jnp.where(is_continuous, targets[0], random_action)
        else:
            log_prob = pi.log_prob(steps.action)
        if n_discrete:
            random_weight = exploration * RANDOM_ACTION_FACTOR
            log_prob += random_weight * (pi.log_prob(random_action) - log_prob)
        return -log_prob, {"loss": -log_prob}

    return compute_loss


class SupervisedTrainer:
    """Fits networks with Adam, apart from the run's optimiser, whose state stays unchanged.

    Its programs compile once for each padded length of a stream.

    Args:
        spec: The spec of the run.
        n_epochs: The minimum number of epochs of each fit.
        rng: The source of the shuffles and of the random actions.

    Attributes:
        merge_statistics: The compiled form of `_merge_statistics`.
        scale_rewards: The compiled form of `_scale_rewards`.
    """

    def __init__(self, spec: RunSpec, n_epochs: int, rng: np.random.Generator) -> None:
        self._spec = spec
        self._n_epochs = n_epochs
        self._rng = rng
        has_large_images = count_pixels(spec.inputs) >= LARGE_IMAGE_PIXEL_COUNT
        self._learning_rate = LARGE_IMAGE_LEARNING_RATE if has_large_images else LEARNING_RATE
        compiler_options = COMPILER_OPTIONS if spec.placement.kind == "cpu" else None
        jit: Any = partial(jax.jit, compiler_options=compiler_options)
        self._jit_run_epoch = jit(self._run_epoch, static_argnums=0)
        self.merge_statistics = jit(_merge_statistics)
        self.scale_rewards = jit(self._scale_rewards)

    def fit_policy(
        self, agent: Agent, normalizer: Normalizer, stream: RawRollout, exploration: float
    ) -> tuple[Agent, float]:
        """Fit the policy to a stream's actions.

        Args:
            agent: The agent that has the policy.
            normalizer: The observation statistics.
            stream: A padded stream from `concatenate_and_pad`.
            exploration: The noise of the cloning loss.

        Returns:
            The new agent, and the loss of the last epoch.
        """
        return self._fit_network(agent, normalizer, stream, exploration, fits_values=False)

    def fit_critic(
        self, agent: Agent, normalizer: Normalizer, stream: RawRollout, exploration: float
    ) -> tuple[Agent, float]:
        """Fit the critic to a stream's λ-returns. A shared torso is also fitted to its actions.

        Args:
            agent: The agent that has the critic.
            normalizer: The observation statistics.
            stream: A padded stream from `concatenate_and_pad`, with scaled rewards.
            exploration: The noise of the cloning loss, for a shared torso.

        Returns:
            The new agent, and the value loss of the last epoch.
        """
        return self._fit_network(agent, normalizer, stream, exploration, fits_values=True)

    def _fit_network(
        self,
        agent: Agent,
        normalizer: Normalizer,
        stream: RawRollout,
        exploration: float,
        fits_values: bool,
    ) -> tuple[Agent, float]:
        """Run all epochs, with a learning rate that falls linearly. Raise if the result is NaN."""
        role = "critic" if fits_values and agent.critic else "policy"
        run_learner = getattr(agent, role)
        steps_per_epoch = math.ceil(int(stream.n_steps) / BATCH_SIZE)
        n_epochs = self._n_epochs * (CRITIC_EPOCH_FACTOR if fits_values else 1)
        n_epochs = max(n_epochs, math.ceil(MIN_GRADIENT_STEPS / steps_per_epoch))
        random_actions = self._sample_legal_actions(stream)[:, None]
        data = jax.device_put((normalizer, stream, random_actions, np.float32(exploration)))
        state_shapes = jax.eval_shape(OPTIMIZERS["adam"](1.0).init, run_learner.network)
        optimizer_state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state_shapes)
        learner = Learner(run_learner.network, optimizer_state)
        keys = self._rng.integers(2**32, size=(n_epochs, 2), dtype=np.uint32)
        for epoch, key_data in enumerate(keys):
            learning_rate = np.float32(self._learning_rate * (1 - epoch / n_epochs))
            result = self._jit_run_epoch(fits_values, learner, *data, key_data, learning_rate)
            learner, loss = jax.block_until_ready(result)
        network = jax.device_get(learner.network)
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(network)):
            raise NonFiniteError(
                f"Imitation made the {role} NaN or infinite, so the trainer is unchanged. Enable "
                "normalize_obs and normalize_rewards, and check any custom networks."
            )
        return agent._replace(**{role: replace(run_learner, network=network)}), float(loss)

    def _sample_legal_actions(self, stream: RawRollout) -> np.ndarray:
        """Return a uniformly random legal action for each row, in blocks to bound the memory."""
        actions = self._spec.agent.spaces.actions
        row_count = len(stream.reward)
        block_rows = max(MAX_LOGITS_PER_BLOCK // max(actions.n_logits, 1), 1)
        blocks = []
        for start in range(0, row_count, block_rows):
            stop = min(start + block_rows, row_count)
            mask = None if stream.mask is None else np.asarray(stream.mask[start:stop, 0])
            blocks.append(actions.sample_uniform(self._rng, stop - start, mask))
        return np.concat(blocks)

    def _run_epoch(
        self,
        fits_values: bool,
        learner: Learner,
        normalizer: Normalizer,
        stream: RawRollout,
        random_actions: jax.Array,
        exploration: jax.Array,
        key_data: jax.Array,
        learning_rate: jax.Array,
    ) -> tuple[Learner, Array]:
        """Take one pass of shuffled minibatches. Return the new learner, and the mean loss."""
        model = learner.network
        rollout = self._prepare_stream(model, normalizer, stream)
        columns: dict[str, Array] = {"random_action": random_actions}
        if fits_values:
            rollout = rollout.valued_by(Critic(model.network))
            gamma = self._spec.agent.config.gamma
            advantage = returns.generalized_advantages(rollout, gamma, GAE_LAMBDA)
            columns["target"] = rollout.value + advantage
        window = self._spec.agent.config.memory_window if find_recurrent_networks(model) else 1
        batch = replace(rollout, layout=replace(rollout.layout, window=window)).batch(**columns)
        minibatches = batch.shuffled(jax.random.wrap_key_data(key_data), 1, BATCH_SIZE)
        loss = self._create_loss(model, exploration, fits_values)
        adam_learner = Learner(model, learner.optimizer_state, MAX_GRAD_NORM, OPTIMIZERS["adam"])
        fitted, metrics = adam_learner.fit(loss, minibatches, learning_rate)
        mean_loss = metrics["value_loss" if fits_values else "loss"]
        return Learner(fitted.network, fitted.optimizer_state), mean_loss

    def _prepare_stream(
        self, model: Policy | Critic, normalizer: Normalizer, stream: RawRollout
    ) -> Rollout:
        """Attach the recurrent states of `model` to `stream`, and normalise its observations."""
        recurrent_networks = find_recurrent_networks(model)
        carries: dict[str, Array] = {
            name: jnp.asarray(create_initial_carry(network, 1))
            for name, network in recurrent_networks.items()
        }
        block_size = self._spec.create_layout(stream.observation).block_size
        stream, _ = attach_history(stream, recurrent_networks, carries, normalizer)
        return replace(
            Rollout.from_raw(stream, BatchLayout(block_size=block_size)),
            observation=normalize(normalizer, stream.observation),
            next_observation=normalize(normalizer, stream.next_observation),
        )

    def _create_loss(
        self, model: Policy | Critic, exploration: jax.Array, fits_values: bool
    ) -> Loss:
        """Return the value loss for a critic, the cloning loss for a policy, or their sum."""
        if not isinstance(model, Policy):
            return measures.value_loss()
        n_discrete = len(self._spec.agent.spaces.actions.option_counts)
        loss = create_cloning_loss(exploration, n_discrete, is_bounded=model.head.is_bounded)
        return measures.joint_loss(loss, measures.value_loss()) if fits_values else loss

    def _scale_rewards(self, scale: RewardScale, stream: RawRollout) -> tuple[RewardScale, Array]:
        """Return `scale` updated with `stream`, and the stream's rewards divided by it."""
        no_normalizer = (None,) * len(stream.observation)
        unused_key_data = np.zeros(2, np.uint32)
        stats = RunningStats.create(no_normalizer, 1, unused_key_data, TrackedInfo((), ()))
        stats = jax.tree.map(jnp.asarray, replace(stats, reward_scale=scale))
        update = stats.update(Rollout.from_raw(stream, BatchLayout()), self._spec.agent.config)
        return update.stats.reward_scale, update.reward


def _merge_statistics(
    normalizer: Normalizer, stream: RawRollout, has_data: jax.Array
) -> Normalizer:
    """Return `normalizer` updated with `stream`, for each observation array where `has_data`."""
    merged = list(normalizer)
    for index, statistics in enumerate(normalizer):
        if statistics:
            updated, _ = update_statistics(statistics, stream.observation, index, stream.real)
            merged[index] = select(has_data[index], updated, statistics)
    return tuple(merged)
