"""Running under a Windows code page, after a fork, and with a damaged compilation cache."""

import os
import subprocess
import sys

import pytest
from support import create_small_config, run_python


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("train --help", "generalized advantage estimation"),
        ("compare a2c --env CartPole-v1 --seeds 1 --total-timesteps 1 --folder 学", "-----"),
    ],
    ids=["help", "compare"],
)
@pytest.mark.default_cases("help")
def test_commands_print_under_a_windows_code_page(command_line, expected, tmp_path):
    command = [sys.executable, "-m", "policygrad", *command_line.split()]
    variables = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = subprocess.check_output(command, cwd=tmp_path, env=variables)
    assert expected in " ".join(output.decode("cp1252").split())


def test_a_forked_child_can_predict_but_is_told_to_spawn_for_training(tmp_path):
    code = f"""
        import multiprocessing
        from policygrad import InputError, Trainer

        def train():
            print(trainer.predict([0, 0, 0, 0]))
            try:
                Trainer("a2c", "CartPole-v1").train(1)
            except InputError as error:
                print(error)

        trainer = Trainer("a2c", "CartPole-v1", config={create_small_config("a2c")})
        child = multiprocessing.get_context("fork").Process(target=train)
        child.start()
        child.join()
    """
    assert run_python(tmp_path, code).stdout.startswith("0\nThis process was forked")


def test_a_truncated_cache_entry_is_rewritten_within_the_user_s_size_limit(tmp_path, monkeypatch):
    code = f"""
        import jax
        from policygrad import Trainer
        from policygrad.envs.jax.classic_control import CartPole
        Trainer("a2c", CartPole(5), config={create_small_config("a2c")}).evaluate(1)
        print(jax.config.jax_compilation_cache_max_size)
    """
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_MAX_SIZE", "100000000")
    run_python(tmp_path, code)
    entry = max(tmp_path.glob("cache/*/*/*-cache"), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:1000])
    result = run_python(tmp_path, code)
    assert (result.stdout, result.stderr) == ("100000000\n", "")
    assert entry.stat().st_size > 1000
