"""Fills holes in small images with a custom diffusers pipeline: class-guided DDIM that keeps the known pixels."""

import argparse

import torch
from diffusers import DDIMScheduler, DiffusionPipeline, ImagePipelineOutput, UNet2DModel
from diffusers.utils.torch_utils import randn_tensor

CLASSES = ["none", "disc", "square"]
SIZE = 8


class InpaintPipeline(DiffusionPipeline):
    def __init__(self, unet, scheduler):
        super().__init__()
        self.register_modules(unet=unet, scheduler=scheduler)

    def denoise(self, sample, t, labels, guidance_scale):
        both = torch.cat([torch.zeros_like(labels), labels])
        plain, guided = self.unet(torch.cat([sample] * 2), t, class_labels=both).sample.chunk(2)
        noise = plain + guidance_scale * (guided - plain)
        return self.scheduler.step(noise, t, sample).prev_sample

    @torch.no_grad()
    def __call__(self, image, hole, labels, num_inference_steps=10, guidance_scale=2.0, generator=None):
        self.scheduler.set_timesteps(num_inference_steps)
        noise = randn_tensor(image.shape, generator=generator, device=self.device)
        sample = noise
        for t in self.progress_bar(self.scheduler.timesteps):
            sample = torch.where(hole, sample, self.scheduler.add_noise(image, noise, t))
            sample = self.denoise(sample, t, labels, guidance_scale)
        images = torch.where(hole, sample, image) / 2 + 0.5
        return ImagePipelineOutput(images=images.clamp(0, 1).permute(0, 2, 3, 1).numpy())


def draw(shape):
    y, x = torch.meshgrid(torch.linspace(-1, 1, SIZE), torch.linspace(-1, 1, SIZE), indexing="ij")
    distance = torch.hypot(x, y) if shape == "disc" else torch.maximum(x.abs(), y.abs())
    return torch.where(distance < 0.75, 1.0, -1.0).view(1, 1, SIZE, SIZE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--guidance", type=float, default=2.0)
    args = parser.parse_args()

    torch.manual_seed(5)
    unet = UNet2DModel(
        sample_size=SIZE,
        in_channels=1,
        out_channels=1,
        layers_per_block=1,
        block_out_channels=(8,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        mid_block_type=None,
        norm_num_groups=2,
        num_class_embeds=len(CLASSES),
    ).eval()
    pipe = InpaintPipeline(unet, DDIMScheduler(num_train_timesteps=100, beta_schedule="squaredcos_cap_v2"))
    pipe.set_progress_bar_config(disable=True)
    pipe.denoise = torch.compile(pipe.denoise)

    hole = torch.zeros(1, 1, SIZE, SIZE, dtype=torch.bool)
    hole[..., 2:6, 4:] = True
    for label, shape in enumerate(CLASSES[1:], start=1):
        generator = torch.Generator().manual_seed(label)
        image = pipe(draw(shape), hole, torch.tensor([label]), args.steps, args.guidance, generator).images[0]
        filled = image[2:6, 4:]
        print(f"OUT {shape} mean {filled.mean():.3f} std {filled.std():.3f}")


if __name__ == "__main__":
    main()
