"""Each example reaches its score."""

import runpy

import pytest
from support import EXAMPLES

pytestmark = pytest.mark.optimized
MIN_SCORES = {"compiled_env": -8, "own_parts": 150, "own_algorithm": 150, "curriculum": 150}
MIN_SCORES |= {"adaptive_kl": 300, "natural_gradient": 300, "minibatch_advantages": 300}
MIN_SCORES |= {"lagrangian": 9, "curiosity": 0.9, "group_baseline": 0.9, "beta_policy": -300}
MIN_SCORES |= {"memory": 0.9, "dispatching": 0}


# The inventory is only an env, which the tutorial's test plays.
@pytest.mark.parametrize(
    "path",
    sorted(set(EXAMPLES.glob("*.py")) - {EXAMPLES / "inventory.py"}),
    ids=lambda path: path.stem,
)
def test_example_reaches_its_score(path):
    names = runpy.run_path(str(path), run_name="__main__")
    assert names["score"] > MIN_SCORES[path.stem]
    if path.stem == "curriculum":
        assert names["widths"] == [1.0] * 8
