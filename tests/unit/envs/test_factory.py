"""Creating envs from ids, files and functions."""

import re

import pytest
from support import run_python

from policygrad import EnvError, InputError
from policygrad.envs.factory import find_env_creator
from policygrad.envs.source import find_env


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("nowhere:Env-v0", "no module nowhere"),
        ("nothing.py:Env", "no file nothing.py"),
        ("highway-fast-v0", "highway_env:highway-fast-v0"),
        ("C:\\envs\\maze.py", "C:\\envs\\maze.py:MyEnv"),
    ],
)
def test_an_unresolvable_env_string_gets_a_remedy(text, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        find_env_creator(text)


def test_an_exception_in_the_factory_is_named():
    with pytest.raises(EnvError, match="could not be made: it raised ZeroDivisionError"):
        find_env(lambda: 1 / 0)


def test_the_string_no_is_false_for_a_boolean_parameter():
    env = find_env("FrozenLake-v1", {"is_slippery": "no"}).factory()
    assert len(env.unwrapped.P[0][0]) == 1


def test_an_old_atari_id_needs_no_import_of_ale_py(tmp_path):
    code = "import policygrad; print(policygrad.check_env('PongNoFrameskip-v4', 5).action_space)"
    assert run_python(tmp_path, code).stdout == "Discrete(6)\n"
