"""The `exercise` command, with the solutions from the course."""

import re
from pathlib import Path

import pytest
from integration.commands import run_command

from policygrad.exercises.checks import CHECKS

SOLUTIONS_PAGE = (Path(__file__).parents[2] / "docs/course/solutions.md").read_text("utf-8")
SOLUTIONS = dict(re.findall(r"## `([\w-]+)`.*?```py\n(.*?)```", SOLUTIONS_PAGE, re.DOTALL))
JAX_ANSWER = """
import jax.numpy as jnp

def loss(log_probs, rewards, gamma):
    return -jnp.sum(log_probs) * sum(gamma**t * reward for t, reward in enumerate(rewards))
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_answer(name, source, expected_status):
    Path("answer.py").write_text(f"import numpy as np\n{source}")
    return run_command(f"exercise {name} answer.py", expected_status).stdout


@pytest.mark.parametrize("name", CHECKS)
def test_the_starter_is_written_and_then_fails(name):
    assert run_command(f"exercise {name}").stdout.startswith("Wrote ")
    assert run_command(f"exercise {name}", expected_status=1).stdout.startswith("Not yet.")


@pytest.mark.parametrize("name", CHECKS)
def test_the_course_s_solution_passes(name):
    assert check_answer(name, SOLUTIONS[name], expected_status=0).startswith("Right.")


@pytest.mark.parametrize(
    ("name", "old", "new", "hint"),
    [
        ("reward-to-go", "gamma * later", "later", "not discounted"),
        ("reward-to-go", "return to_go", "return to_go[::-1]", "reverse order"),
        ("reward-to-go", "return to_go", "return to_go[0]", "one number for each"),
        ("reward-to-go", "return to_go", "return to_og", "raised NameError on line 8"),
        ("reinforce-loss", "return -", "return ", "sign is wrong"),
        ("reinforce-loss", "discounts * to_go", "to_go", "gamma**t"),
        ("reinforce-loss", "np.sum(discounts * to_go", "np.mean(discounts * to_go", "A mean gives"),
        ("find-the-bug", " - values[-t - 1]", "", "Subtract the state's value"),
        ("gae", "gamma * lam * later", "lam * later", "decay by gamma * lam"),
        ("ppo-loss", "np.minimum(ratio * advantages, ", "(", "advantage 2 and ratio 0.79"),
        ("ppo-loss", "1 - clip_eps, 1 + clip_eps", "0.8, 1.2", "clip_eps=0.5"),
        ("expected-loss", "discounts * values", "values", "gamma**t"),
        ("expected-loss", "return -", "return ", "sign is wrong"),
        ("ppo-loss", "1 + clip_eps", "np.exp(clip_eps)", "ratio 1.21"),
    ],
)
def test_a_common_mistake_gets_its_hint(name, old, new, hint):
    assert old in SOLUTIONS[name]
    assert hint in check_answer(name, SOLUTIONS[name].replace(old, new), expected_status=1)


def test_any_unbiased_loss_passes_in_any_array_library():
    assert check_answer("reinforce-loss", JAX_ANSWER, expected_status=0).startswith("Right.")
