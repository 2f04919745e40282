"""The policy gradient estimators that the lab compares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from policygrad.algorithms.vpg import VPGConfig

# With these settings, VPG's estimate is unbiased for the gradient of the discounted return.
UNBIASED_SETTINGS = {**VPGConfig.textbook, "average": "episodes", "discount_gradient": True}
# Where there is no exact gradient, the mean of this estimator replaces it.
REFERENCE_ESTIMATOR = "learned baseline"
# EPG's estimate, which is not one of VPG's.
EXPECTED_ESTIMATOR = "expected gradient"


@dataclass(frozen=True)
class Estimator:
    """One way to estimate the policy gradient.

    Attributes:
        name: Its name in the report.
        settings: The VPG settings that override `UNBIASED_SETTINGS`; None for EPG's estimate.
        is_unbiased: Whether theory says that it is unbiased; None for a user's algorithm.
    """

    name: str
    settings: dict[str, Any] | None
    is_unbiased: bool | None = True


def create_estimators(gamma: float, lambdas: Sequence[float]) -> list[Estimator]:
    """Return the estimators for the discount `gamma`, with GAE at each of `lambdas`."""
    estimators = [
        Estimator("whole return", {"baseline": "none", "reward_to_go": False}),
        Estimator("reward-to-go", {"baseline": "none"}),
        Estimator("mean baseline", {"baseline": "mean"}),
        Estimator(REFERENCE_ESTIMATOR, {}),
    ]
    for gae_lambda in lambdas:
        name = f"GAE λ={gae_lambda:g}"
        estimators.append(Estimator(name, {"gae_lambda": gae_lambda}, is_unbiased=gae_lambda == 1))
    if gamma < 1:
        name = "learned baseline, no γᵗ"
        estimators.append(Estimator(name, {"discount_gradient": False}, is_unbiased=False))
    return [*estimators, Estimator(EXPECTED_ESTIMATOR, None, is_unbiased=False)]
