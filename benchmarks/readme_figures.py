"""Draw the README's learning curves and its trained agent."""

import shutil
import tempfile

from claims import FIGURES

from policygrad import Trainer, compare
from policygrad.cli import main

with tempfile.TemporaryDirectory() as directory:
    algorithms = ["reinforce", "vpg", "a2c", "trpo", "ppo"]
    print(compare(algorithms, "CartPole-v1", total_timesteps=50_000, seeds=10, folder=directory))
    shutil.copy(f"{directory}/figures/1-CartPole-v1-returns.png", FIGURES / "cartpole.png")

    trainer = Trainer("ppo", "Acrobot-v1")
    trainer.train(200_000)
    trainer.save(f"{directory}/agent.safetensors")
    main(["play", f"{directory}/agent.safetensors", "--gif", str(FIGURES / "acrobot.gif")])
