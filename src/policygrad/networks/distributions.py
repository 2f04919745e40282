"""Action distributions: discrete and joint ones, and the head that creates any of them.

An action is one vector: every discrete choice, then every continuous number. Sampling takes its
noise as an argument, so that noise is drawn in bulk and NumPy can sample too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple, override

import numpy as np

from policygrad.networks.arrays import Array, concatenate_features, get_namespace, log_softmax
from policygrad.networks.bounded_distributions import Beta, SquashedGaussian
from policygrad.networks.gaussian import Gaussian
from policygrad.spaces.actions import Actions

# Finite, so that probability × log-probability of an illegal action is 0 and not NaN.
ILLEGAL_LOGIT = -1e30


class Categorical(NamedTuple):
    """Independent discrete choices, each with the same number of options."""

    logits: Array  # [batch, choice, option]

    @property
    def width(self) -> int:
        """The number of elements in an action."""
        return self.logits.shape[1]

    @property
    def noise_size(self) -> int:
        """The number of Gumbel variates that one sample takes."""
        return math.prod(self.logits.shape[1:])

    def sample(self, gumbel_noise: Array) -> Array:
        """Return a sample for each row of `gumbel_noise`, by the Gumbel-max trick."""
        return (self.logits + gumbel_noise.reshape(self.logits.shape)).argmax(-1)

    def mode(self) -> Array:
        """Return the most probable option of each choice."""
        return self.logits.argmax(-1)

    def probabilities(self) -> Array:
        """Return [batch, choice × option], the probability of each option of each choice."""
        odds = _exp(self.logits - self.logits.max(2, keepdims=True))
        return (odds / odds.sum(2, keepdims=True)).reshape((-1, self.noise_size))

    def log_prob(self, action: Array) -> Array:
        """Return the log-probability of each row of `action`."""
        is_chosen = action[..., None] == np.arange(self.logits.shape[-1])
        log_p = log_softmax(self.logits)
        return get_namespace(log_p).where(is_chosen, log_p, 0).sum((1, 2))

    def entropy(self) -> Array:
        """Return the entropy of each row, in nats."""
        log_p = log_softmax(self.logits)
        return -(_exp(log_p) * log_p).sum((1, 2))

    def compute_mean_log_prob(self) -> Array:
        """Return each row's mean log-probability of the legal options, summed over choices."""
        is_legal = self.logits > ILLEGAL_LOGIT / 2
        log_p = log_softmax(self.logits)
        return (get_namespace(log_p).where(is_legal, log_p, 0).sum(2) / is_legal.sum(2)).sum(1)

    def kl(self, other: Any) -> Array:
        """Return KL(self‖`other`) for each row."""
        log_p = log_softmax(self.logits)
        log_q = log_softmax(other.logits)
        return (_exp(log_p) * (log_p - log_q)).sum((1, 2))


class Pointer(Categorical):
    """One choice among any number of entities. A sample takes one variate, whatever that number."""

    @property
    @override
    def noise_size(self) -> int:
        return 1

    @override
    def sample(self, gumbel_noise: Array) -> Array:
        """Return a sample for each row of `gumbel_noise`, by inverting the cumulative sum."""
        xp = get_namespace(self.logits)
        uniform = _exp(-_exp(-gumbel_noise))
        probabilities = self.probabilities()
        is_reached = xp.cumsum(probabilities, axis=1) > uniform
        # The first legal option that reaches it. If rounding leaves none, the first legal one.
        ranks = (probabilities > 0) * (1 + is_reached.astype(np.int32))
        return ranks.argmax(1).reshape((-1, 1))

    @override
    def probabilities(self) -> Array:
        odds = _exp(self.logits - self.logits.max(2, keepdims=True)).sum(1)
        return odds / odds.sum(1, keepdims=True)


class Joint(NamedTuple):
    """Independent distributions over consecutive parts of an action."""

    parts: tuple[Any, ...]

    def sample(self, noise: Array) -> Array:
        """Return a sample for each row of `noise`, which holds each part's noise in order."""
        pieces = _split_columns(noise, [part.noise_size for part in self.parts])
        samples = [part.sample(piece) for part, piece in zip(self.parts, pieces, strict=True)]
        return concatenate_features(samples)

    def mode(self) -> Array:
        """Return the concatenated modes of the parts."""
        return concatenate_features([part.mode() for part in self.parts])

    def log_prob(self, action: Array) -> Array:
        """Return the log-probability of each row of `action`."""
        pieces = _split_columns(action, [part.width for part in self.parts])
        terms = [part.log_prob(piece) for part, piece in zip(self.parts, pieces, strict=True)]
        return reduce(add, terms)

    def entropy(self) -> Array:
        """Return the entropy of each row, in nats."""
        return reduce(add, [part.entropy() for part in self.parts])

    def kl(self, other: Any) -> Array:
        """Return KL(self‖`other`) for each row."""
        return reduce(add, [p.kl(q) for p, q in zip(self.parts, other.parts, strict=True)])


Distribution = Categorical | Gaussian | SquashedGaussian | Beta | Joint
# By their names in the setting `action_distribution`.
CONTINUOUS_DISTRIBUTIONS: dict[str, Any] = {
    "gaussian": Gaussian,
    "squashed": SquashedGaussian,
    "beta": Beta,
}


def list_parts(pi: Distribution) -> tuple[Any, ...]:
    """Return the independent parts of `pi`: each `Categorical`, and then any continuous part."""
    return pi.parts if isinstance(pi, Joint) else (pi,)


@dataclass(frozen=True)
class Head:
    """Converts a network's outputs, all logits and then all means, to a distribution.

    Attributes:
        groups: The (choice count, option count) of each `Categorical`.
        n_continuous: The number of continuous elements in an action.
        family: The user's distribution, or None. It maps outputs to a distribution, and has the
            attributes `n_parameters` and `noise_size`.
        continuous_name: Without `family`, a key of `CONTINUOUS_DISTRIBUTIONS`.
        has_pointer: Whether a last discrete choice indexes an entity set. Its logits, one for each
            row, precede the other outputs, and its flags are the last of a mask.
    """

    groups: tuple[tuple[int, int], ...]
    n_continuous: int
    family: Any = None
    continuous_name: str = "gaussian"
    has_pointer: bool = False

    @classmethod
    def from_actions(cls, actions: Actions, continuous_name: str, family: Any = None) -> Head:
        """Return the head of `actions`, with `continuous_name` or `family` for continuous ones."""
        return cls(
            actions.groups, actions.n_continuous, family, continuous_name, actions.has_pointer
        )

    @property
    def n_discrete_parts(self) -> int:
        """The number of `Categorical` parts of the distribution."""
        return len(self.groups) + self.has_pointer

    @property
    def is_bounded(self) -> bool:
        """Whether continuous actions may have no density outside ±1."""
        return bool(self.family) or self.continuous_name != "gaussian"

    @property
    def max_entropy_per_element(self) -> float:
        """The entropy of uniform actions, divided by their elements. A Gaussian has no maximum."""
        if self.has_pointer or (self.n_continuous and not self.is_bounded):
            return math.inf
        total = sum(choices * math.log(options) for choices, options in self.groups)
        element_count = sum(choices for choices, _ in self.groups) + self.n_continuous
        return (total + self.n_continuous * math.log(2)) / element_count

    @cached_property
    def n_logits(self) -> int:
        """The number of options of all discrete choices but a pointer."""
        return sum(choices * options for choices, options in self.groups)

    @property
    def n_outputs(self) -> int:
        """The number of network outputs that the distribution takes, besides a pointer's."""
        parameter_count = self.family.n_parameters if self.family else 1
        return self.n_logits + self.n_continuous * parameter_count

    @property
    def noise_size(self) -> int:
        """The number of random variates that one sample takes."""
        if self.family:
            return self._gumbel_count + self.family.noise_size
        per_element = CONTINUOUS_DISTRIBUTIONS[self.continuous_name].NORMALS_PER_ELEMENT
        return self._gumbel_count + per_element * self.n_continuous

    @property
    def _gumbel_count(self) -> int:
        """The number of those variates that the discrete choices take."""
        return self.n_logits + self.has_pointer

    def __call__(self, outputs: Array, log_std: Array | None, mask: Array | None) -> Distribution:
        """Return the distribution of `outputs`. Options where `mask` is false get probability 0."""
        if self.has_pointer:
            return self._create_with_pointer(outputs, log_std, mask)
        if not self.groups:
            return self._create_continuous_part(outputs, log_std)
        logits = outputs[:, : self.n_logits] if self.n_continuous else outputs
        if mask is not None:
            logits = get_namespace(logits).where(mask, logits, ILLEGAL_LOGIT)
        if len(self.groups) == 1 and not self.n_continuous:
            return Categorical(logits.reshape((-1, *self.groups[0])))
        pieces = _split_columns(logits, [choices * options for choices, options in self.groups])
        parts: list[Any] = [
            Categorical(piece.reshape((-1, *group)))
            for piece, group in zip(pieces, self.groups, strict=True)
        ]
        if self.n_continuous:
            parts.append(self._create_continuous_part(outputs[:, self.n_logits :], log_std))
        return Joint(tuple(parts))

    def draw_noise(self, gumbel: Callable[[int], Array], normal: Callable[[int], Array]) -> Array:
        """Return the noise that `sample` takes.

        `gumbel` and `normal` each draw an array whose last axis has the given size.
        """
        draws = [(gumbel, self._gumbel_count), (normal, self.noise_size - self._gumbel_count)]
        return concatenate_features([draw(size) for draw, size in draws if size])

    def _create_with_pointer(
        self, outputs: Array, log_std: Array | None, mask: Array | None
    ) -> Distribution:
        """Return the distribution of the other components, with the pointer's among its parts."""
        logits = outputs[:, : -self.n_outputs] if self.n_outputs else outputs
        if mask is not None:
            logits = get_namespace(logits).where(mask[:, self.n_logits :], logits, ILLEGAL_LOGIT)
            mask = mask[:, : self.n_logits]
        pointer = Pointer(logits.reshape((-1, 1, logits.shape[1])))
        if not self.n_outputs:
            return pointer
        other_head = replace(self, has_pointer=False)
        parts = list(list_parts(other_head(outputs[:, -self.n_outputs :], log_std, mask)))
        parts.insert(len(self.groups), pointer)
        return Joint(tuple(parts))

    def _create_continuous_part(self, outputs: Array, log_std: Array | None) -> Any:
        """Return the distribution of the continuous elements."""
        if self.family:
            return self.family(outputs)
        assert log_std is not None
        return CONTINUOUS_DISTRIBUTIONS[self.continuous_name](outputs, log_std)


def _exp(x: Array) -> Array:
    """Return eˣ in the namespace of `x`."""
    return get_namespace(x).exp(x)


def _split_columns(x: Array, sizes: list[int]) -> list[Array]:
    """Split `x` along its second axis into pieces of `sizes`."""
    pieces = []
    start = 0
    for size in sizes:
        pieces.append(x[:, start : start + size])
        start += size
    return pieces
