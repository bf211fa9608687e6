"""Fill in the dance motion between key poses with a guided diffusion model."""

import argparse

import torch
from diffusers import ConfigMixin, DPMSolverMultistepScheduler, ModelMixin
from diffusers.configuration_utils import register_to_config
from diffusers.models.attention import BasicTransformerBlock
from diffusers.models.embeddings import TimestepEmbedding, Timesteps
from diffusers.utils.torch_utils import randn_tensor
from torch import nn

STYLES = {"waltz": 1, "tango": 2, "swing": 3}


class MotionDenoiser(ModelMixin, ConfigMixin):
    @register_to_config
    def __init__(self, joints=12, width=32, max_frames=64, styles=4):
        super().__init__()
        self.pose_in = nn.Linear(joints, width)
        self.position = nn.Embedding(max_frames, width)
        self.style = nn.Embedding(styles, width)
        self.time = nn.Sequential(Timesteps(width, True, 0), TimestepEmbedding(width, width))
        self.block = BasicTransformerBlock(width, num_attention_heads=2, attention_head_dim=width // 2)
        self.pose_out = nn.Linear(width, joints)

    def forward(self, motion, timestep, style):
        condition = self.time(timestep.expand(len(motion))) + self.style(style)
        hidden = self.pose_in(motion) + self.position.weight[: motion.shape[1]] + condition[:, None]
        return self.pose_out(self.block(hidden))


def denoise_step(model, scheduler, motion, timestep, style, key_poses, is_key, guidance):
    model_input = scheduler.scale_model_input(torch.cat([motion] * 2), timestep)
    free, styled = model(model_input, timestep, torch.cat([torch.zeros_like(style), style])).chunk(2)
    clean = torch.where(is_key[None, :, None], key_poses, free + guidance * (styled - free))
    return scheduler.step(clean, timestep, motion).prev_sample


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--frames", type=int, default=32)
    parser.add_argument("--takes", type=int, default=2)
    parser.add_argument("--guidance", type=float, default=2.5)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    torch.manual_seed(8)
    model = MotionDenoiser().eval()
    scheduler = DPMSolverMultistepScheduler(prediction_type="sample", beta_schedule="squaredcos_cap_v2")
    step = torch.compile(denoise_step, backend=args.backend)
    generator = torch.Generator().manual_seed(1)
    shape = (args.takes, args.frames, model.config.joints)
    is_key = torch.arange(args.frames) % 8 == 0

    for name, number in STYLES.items():
        key_poses = 0.5 * randn_tensor(shape, generator=generator)
        style = torch.full((args.takes,), number)
        scheduler.set_timesteps(args.steps)
        motion = randn_tensor(shape, generator=generator) * scheduler.init_noise_sigma
        with torch.no_grad():
            for timestep in scheduler.timesteps:
                motion = step(model, scheduler, motion, timestep, style, key_poses, is_key, args.guidance)
        speed = motion.diff(dim=1).norm(dim=-1).mean()
        print(f"OUT {name} speed {speed:.2f} reach {motion.abs().max():.2f}")


if __name__ == "__main__":
    main()
