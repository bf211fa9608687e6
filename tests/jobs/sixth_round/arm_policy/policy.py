import torch
import torch.nn.functional as F
from diffusers import ConfigMixin, DDIMScheduler, ModelMixin
from diffusers.configuration_utils import register_to_config
from diffusers.models.embeddings import TimestepEmbedding, Timesteps
from torch import nn


class ActionDenoiser(ModelMixin, ConfigMixin):
    @register_to_config
    def __init__(self, horizon=8, action_dim=2, state_dim=4, width=64):
        super().__init__()
        self.time_proj = Timesteps(16, flip_sin_to_cos=True, downscale_freq_shift=0)
        self.time_embedding = TimestepEmbedding(16, width)
        self.stem = nn.Linear(horizon * action_dim + state_dim, width)
        self.head = nn.Sequential(nn.SiLU(), nn.Linear(width, horizon * action_dim))

    def forward(self, actions, timestep, state):
        time = self.time_embedding(self.time_proj(timestep.expand(actions.shape[0])))
        return self.head(self.stem(torch.cat([actions.flatten(1), state], dim=1)) + time).view_as(actions)


class DiffusionPolicy(nn.Module):
    """Denoises a short plan of gripper velocities, given where the gripper and the goal are."""

    def __init__(self, inference_steps=4):
        super().__init__()
        self.denoiser = ActionDenoiser()
        self.scheduler = DDIMScheduler(
            num_train_timesteps=100, beta_schedule="squaredcos_cap_v2", prediction_type="sample"
        )
        self.inference_steps = inference_steps

    def loss(self, state, actions):
        timesteps = torch.randint(self.scheduler.config.num_train_timesteps, (len(actions),))
        noisy = self.scheduler.add_noise(actions, torch.randn_like(actions), timesteps)
        return F.mse_loss(self.denoiser(noisy, timesteps, state), actions)

    def forward(self, state, noise):
        self.scheduler.set_timesteps(self.inference_steps)
        actions = noise * self.scheduler.init_noise_sigma
        for timestep in self.scheduler.timesteps:
            prediction = self.denoiser(actions, timestep, state)
            actions = self.scheduler.step(prediction, timestep, actions).prev_sample
        return actions
