import numpy as np
import pytest

from policygrad.evaluation.scores import compute_paired_difference


@pytest.mark.parametrize(
    ("count", "quantile"), [(2, 12.706), (5, 2.776), (31, 2.042), (10**5, 1.96)]
)
def test_the_interval_is_student_s_and_ignores_shared_noise(count, quantile):
    noise, differences = np.random.default_rng(0).normal(size=(2, count))
    result = compute_paired_difference(1000 * noise + differences, 1000 * noise)
    expected_radius = quantile * differences.std(ddof=1) / count**0.5
    assert (result["high"] - result["low"]) / 2 == pytest.approx(expected_radius, rel=1e-3)
    assert result["mean"] == pytest.approx(differences.mean())
