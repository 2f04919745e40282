"""The work that every library does: separate 64×64 tanh networks and no normalisation."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Workload:
    """One row of the speed benchmark. `settings` holds config values in policygrad's names."""

    algorithm: str
    env: str
    compiled: bool
    n_envs: int
    n_steps: int
    peers: tuple[str, ...]
    settings: dict = field(default_factory=dict)
    n_workers: int = 0
    device: str = "cpu"

    @property
    def steps_per_batch(self):
        return self.n_envs * self.n_steps


SMALL = {"n_epochs": 4, "batch_size": 256}
WIDE = {"n_epochs": 1, "batch_size": 2048}
SINGLE_ENV = {"n_epochs": 10, "batch_size": 64}
TRUST_REGION = {"cg_steps": 10, "vf_steps": 5, "vf_batch_size": 2048}
LSTM = SMALL | {"memory": "lstm", "memory_size": 64}
LARGE_NETWORKS = {"n_epochs": 4, "batch_size": 1024, "hidden_sizes": [256, 256]}
BFLOAT16 = {"precision": "bfloat16"}  # only for policygrad; the peers stay in float32
REJAX = ("rejax",)
SB3 = ("sb3",)
TORCH_PEERS = ("rlox", "sb3")

WORKLOADS = {
    "small": Workload("ppo", "CartPole-v1", True, 8, 128, REJAX, SMALL),
    "wide": Workload("ppo", "CartPole-v1", True, 256, 32, REJAX, WIDE),
    "gym-ppo": Workload("ppo", "CartPole-v1", False, 8, 128, TORCH_PEERS, SMALL),
    "gym-a2c": Workload("a2c", "CartPole-v1", False, 8, 5, TORCH_PEERS),
    "gym-trpo": Workload("trpo", "CartPole-v1", False, 8, 256, TORCH_PEERS, TRUST_REGION),
    "cheetah": Workload("ppo", "HalfCheetah-v5", False, 8, 128, TORCH_PEERS, SMALL),
    "cheetah-2-workers": Workload(
        "ppo", "HalfCheetah-v5", False, 8, 128, TORCH_PEERS, SMALL, n_workers=2
    ),
    # On both rows the peer is sb3-contrib's RecurrentPPO, which steps Gymnasium's env.
    "gym-lstm": Workload("ppo", "CartPole-v1", False, 8, 128, SB3, LSTM),
    "lstm": Workload("ppo", "CartPole-v1", True, 8, 128, SB3, LSTM),
    "entities": Workload("ppo", "dispatching", False, 8, 128, SB3, SMALL),
}

# Shapes that the implementation was not tuned to.
OTHER_SHAPES = {
    "1-env": Workload("ppo", "CartPole-v1", True, 1, 2048, REJAX, SINGLE_ENV),
    "minibatch-32": Workload(
        "ppo", "Acrobot-v1", True, 16, 64, REJAX, {"n_epochs": 4, "batch_size": 32}
    ),
    "4096-envs": Workload(
        "ppo", "CartPole-v1", True, 4096, 16, REJAX, {"n_epochs": 2, "batch_size": 8192}
    ),
    "256x256": Workload("ppo", "CartPole-v1", True, 32, 128, REJAX, LARGE_NETWORKS),
    "256x256-bfloat16": Workload(
        "ppo", "CartPole-v1", True, 32, 128, REJAX, LARGE_NETWORKS | BFLOAT16
    ),
    "continuous": Workload(
        "ppo", "Pendulum-v1", True, 64, 64, REJAX, {"n_epochs": 4, "batch_size": 512}
    ),
    "gym-1-env": Workload("ppo", "CartPole-v1", False, 1, 2048, TORCH_PEERS, SINGLE_ENV),
    "gym-256-envs": Workload("ppo", "CartPole-v1", False, 256, 32, TORCH_PEERS, WIDE),
    "gym-256x256": Workload("ppo", "Hopper-v5", False, 16, 128, SB3, LARGE_NETWORKS | SMALL),
    "gym-256x256-bfloat16": Workload(
        "ppo", "Hopper-v5", False, 16, 128, SB3, LARGE_NETWORKS | SMALL | BFLOAT16
    ),
    "lstm-window-128": Workload(
        "ppo", "CartPole-v1", True, 8, 128, SB3, LSTM | {"memory_window": 128}
    ),
    "gym-dict": Workload("ppo", "dict", False, 8, 128, SB3, SMALL),
    "gym-images": Workload("ppo", "images", False, 8, 64, SB3, SMALL),
    "gym-images-bfloat16": Workload("ppo", "images", False, 8, 64, SB3, SMALL | BFLOAT16),
}


def create_gpu_workload(env, n_envs, n_steps):
    """Return PPO on a GPU, with four epochs of four minibatches."""
    settings = {"n_epochs": 4, "batch_size": n_envs * n_steps // 4}
    return Workload("ppo", env, True, n_envs, n_steps, REJAX, settings, device="gpu")


GPU_WORKLOADS = {
    "gpu-4096": create_gpu_workload("CartPole-v1", 4096, 32),
    "gpu-65536": create_gpu_workload("CartPole-v1", 65_536, 16),
    # The observation is flattened, since Rejax's networks flatten it.
    "gpu-breakout": create_gpu_workload("Breakout-MinAtar", 4096, 32),
}
ALL_WORKLOADS = WORKLOADS | OTHER_SHAPES | GPU_WORKLOADS
