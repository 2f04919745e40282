import pytest

from policygrad import InputError, Trainer
from policygrad.collectors import memory_budget


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"memory": "gru", "memory_size": 8192}, "memory_size"),
        ({"memory": "gru", "hidden_sizes": [8192, 8192]}, "hidden_sizes"),
        ({"n_envs": 4096, "n_steps": 4096}, "n_envs or n_steps"),
        ({"n_envs": 8192, "frame_stack": 64}, "frame_stack or n_envs or n_steps"),
        (
            {"n_envs": 8192, "memory": "lstm", "memory_size": 256},
            "memory_size or n_envs or n_steps",
        ),
    ],
)
def test_the_refusal_names_the_settings_that_take_the_memory(config, expected, monkeypatch):
    monkeypatch.setattr(memory_budget, "_get_memory_limit", lambda: 2 * 10**9)
    with pytest.raises(InputError, match=rf"Lower {expected}\.$"):
        Trainer("a2c", "CartPole-v1", config={"n_steps": 128} | config, device="cpu")
