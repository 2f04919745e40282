"""Invalid arguments of `tune`. With 10⁹ steps, a run that started would not end."""

import pytest

from policygrad import InputError, tune


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": {"lr": (0, 1)}}, "Here that is 'learning_rate'"),
        ({"search": {"gamma": (0.9, 2)}}, "gamma=2 is not allowed"),
        ({"search": {"gamma": (0.99, 0.9)}}, "must be a range"),
        ({"search": {"gamma": 0.9}}, "must be a range"),
        ({"search": {"gamma": [0.9]}, "config": {"gamma": 0.5}}, "in both config and search"),
        ({"search": {"memory_size": [8, 16]}}, "memory is not set"),
        ({"search": ["gamma"]}, "search must be a dict"),
        ({"only": True}, "nothing to search"),
        ({"n_trials": 10**6}, "n_trials .* 2,000"),
    ],
)
def test_an_invalid_search_is_rejected_before_any_run(options, message):
    with pytest.raises(InputError, match=message):
        tune("ppo", "CartPole-v1", total_timesteps=1e9, **options)
