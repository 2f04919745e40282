"""Training in bfloat16."""

import equinox as eqx
import numpy as np
import pytest
from support import (
    ALGORITHMS,
    COLLECTORS,
    compute_max_difference,
    create_small_config,
    trace_chunk_program,
)

from policygrad import Trainer, load_policy

pytestmark = pytest.mark.optimized


def train_one_step(algorithm, precision, **options):
    config = create_small_config(algorithm, precision=precision) | options.pop("config", {})
    trainer = Trainer(algorithm, "CartPole-v1", config=config, **options)
    before = trainer.weights
    trainer.train(1)
    names = [name for name in before if not name.startswith("tally/")]
    return trainer, np.concat([(trainer.weights[name] - before[name]).ravel() for name in names])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.slow
def test_bfloat16_update_is_close_to_float32(algorithm):
    # The host acts in float32, so both get the same batch.
    options = {"compiled": False, "config": {"hidden_sizes": [32, 32], "optimizer": "sgd"}}
    (_, exact), (_, short) = (
        train_one_step(algorithm, x, **options) for x in ("float32", "bfloat16")
    )
    assert 1e-5 < np.linalg.norm(short - exact) / np.linalg.norm(exact) < 0.1


@pytest.mark.slow
def test_custom_network_requests_bfloat16_on_a_gpu():
    parts = {"policy": lambda key: eqx.nn.MLP(4, 2, 8, 1, key=key)}
    trainer = Trainer("reinforce", "CartPole-v1", config={"precision": "bfloat16"}, **parts)
    trainer.train(1)
    assert (
        "lhs_precision_type = bf16"
        in trace_chunk_program(trainer).lower(lowering_platforms=("cuda",)).as_text()
    )


@pytest.mark.parametrize("collector", COLLECTORS)
@pytest.mark.default_cases("compiled")
def test_first_ratio_is_one_and_weights_are_stored_in_float32(collector, tmp_path):
    config = {"hidden_sizes": [32, 32], "n_epochs": 1, "batch_size": 64, "precision": "bfloat16"}
    trainer = Trainer(
        "ppo",
        "CartPole-v1",
        config=create_small_config("ppo", **config),
        compiled=collector == "compiled",
    )
    assert abs(trainer.train(640)["approx_kl"]) < 1e-8
    trainer.save(path := tmp_path / "agent.safetensors")
    assert {x.dtype for x in trainer.weights.values()} == {np.dtype("float32")}
    assert (
        compute_max_difference(
            trainer, Trainer.from_checkpoint(path, config={"precision": "float32"})
        )
        == 0
    )
    observation = np.random.default_rng(0).normal(size=(9, 4))
    assert (
        load_policy(path).action_probabilities(observation)
        == trainer.action_probabilities(observation)
    ).all()
