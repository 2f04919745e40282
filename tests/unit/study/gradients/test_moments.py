import numpy as np

from policygrad.study.gradients.moments import GradientMoments


def test_streaming_moments_equal_those_of_all_samples():
    samples = np.random.default_rng(0).normal(1e6, 1, size=(50, 2, 3))
    moments = GradientMoments.from_samples(samples)
    np.testing.assert_allclose(moments.mean, samples.mean(0))
    np.testing.assert_allclose(moments.variance, samples.var(0, ddof=1).sum(1))


def test_a_zero_estimate_is_at_a_right_angle():
    sample = np.array([[0.0, 0.0], [1.0, 1.0], [-2.0, 0.0]])
    moments = GradientMoments.from_samples([sample, sample], np.array([1.0, 0.0]))
    np.testing.assert_allclose(moments.mean_angle, [90, 45, 180])
