"""The library leaves the rest of the process alone."""

import os

import pytest
from support import (
    create_small_config,
    run_python,
)


def test_import_changes_no_global_state_and_training_writes_no_file(tmp_path):
    result = run_python(
        tmp_path,
        f"""
        import logging, os, random, signal, sys, warnings
        import gymnasium, jax, numpy as np, optax, pydantic

        def everything():
            return (dict(os.environ), dict(jax.config.values), list(warnings.filters),
                    random.getstate(), list(sys.path),
                    np.random.get_state()[1].tolist(), set(gymnasium.registry),
                    list(logging.root.handlers), signal.getsignal(signal.SIGINT))

        before = everything()
        from policygrad import *
        assert everything() == before
        Trainer("ppo", "CartPole-v1", config={create_small_config("ppo")}).train(100)
        """,
    )
    assert (result.stdout, result.stderr) == ("", "")
    assert os.listdir(tmp_path) == ["script.py"]


@pytest.mark.slow
def test_training_works_with_jax_enable_x64(tmp_path):
    code = f"""
        import jax
        jax.config.update("jax_enable_x64", True)
        from policygrad import Trainer
        vpg = Trainer("vpg", "Pendulum-v1", config={create_small_config("vpg")})
        print(vpg.train(1000)["timesteps"])
        trpo = Trainer("trpo", "Taxi-v4", config={create_small_config("trpo")})
        print(trpo.train(100)["timesteps"])
    """
    assert run_python(tmp_path, code).stdout.split() == ["1600", "128"]
