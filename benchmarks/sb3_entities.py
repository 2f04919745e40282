"""policygrad's pooling network with a pointer, as a custom policy of Stable-Baselines3."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

ENTITY_SIZE = 32
POOLED_SIZE = 2 * ENTITY_SIZE + 1


class PadRows(gym.ObservationWrapper):
    """Pads a stacked `Sequence` to the size of the action, since Stable-Baselines3 needs a Box."""

    def __init__(self, env):
        super().__init__(env)
        shape = env.action_space.n, *env.observation_space.feature_space.shape
        rows = spaces.Box(-np.inf, np.inf, shape)
        self.observation_space = spaces.Dict(rows=rows, mask=spaces.Box(0, 1, shape[:1]))

    def observation(self, observation):
        padded = {key: np.zeros(x.shape, np.float32) for key, x in self.observation_space.items()}
        padded["rows"][: len(observation)] = observation
        padded["mask"][: len(observation)] = 1
        return padded


class SetExtractor(BaseFeaturesExtractor):
    """Returns the pooled features, each row's embedding and the mask."""

    def __init__(self, space):
        super().__init__(space, POOLED_SIZE)
        first = nn.Linear(space["rows"].shape[1], ENTITY_SIZE)
        self.embed = nn.Sequential(first, nn.ReLU(), nn.Linear(ENTITY_SIZE, ENTITY_SIZE), nn.ReLU())

    def forward(self, observation):
        mask = observation["mask"]
        rows = self.embed(observation["rows"]) * mask[..., None]
        count = mask.sum(1, keepdim=True)
        pooled = [rows.sum(1) / count.clamp(min=1), rows.amax(1), count.log1p() / 2]
        return torch.cat(pooled, 1), rows, mask


class Torsos(nn.Module):
    """The policy's torso with its pointer head, and the critic's torso."""

    latent_dim_pi = latent_dim_vf = 64

    def __init__(self):
        super().__init__()
        self.actor, self.critic = (
            nn.Sequential(nn.Linear(POOLED_SIZE, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())
            for _ in range(2)
        )
        self.query = nn.Linear(64, ENTITY_SIZE)
        self.key = nn.Linear(ENTITY_SIZE, ENTITY_SIZE)
        self.score = nn.Linear(ENTITY_SIZE, 1)

    def forward_actor(self, features):
        pooled, rows, mask = features
        hidden = torch.relu(self.key(rows) + self.query(self.actor(pooled))[:, None])
        return self.score(hidden)[..., 0].masked_fill(mask == 0, -1e9)

    def forward_critic(self, features):
        return self.critic(features[0])


class PointerPolicy(MultiInputActorCriticPolicy):
    """Separate set encoders for the policy and the critic, as in policygrad."""

    def __init__(self, *arguments, **options):
        options |= {"features_extractor_class": SetExtractor, "share_features_extractor": False}
        super().__init__(*arguments, **options)
        self.action_net = nn.Identity()  # the torso gives the logits

    def _build_mlp_extractor(self):
        self.mlp_extractor = Torsos()
