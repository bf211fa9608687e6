"""Turns customers' rough sketches into two-colour knitting charts by noising and denoising them."""

import argparse

import torch
from diffusers import DiffusionPipeline, DPMSolverMultistepScheduler, ImagePipelineOutput, UNet2DModel
from diffusers.utils.torch_utils import randn_tensor

STYLES = {"any": 0, "fair_isle": 1, "nordic": 2, "argyle": 3}
ORDERS = [
    {"style": "nordic", "rows": 16, "stitches": 16, "strength": 0.75, "guidance": 3.0},
    {"style": "argyle", "rows": 16, "stitches": 24, "strength": 0.5, "guidance": 2.0},
    {"style": "fair_isle", "rows": 16, "stitches": 16, "strength": 1.0, "guidance": 4.5},
]


class SketchToChartPipeline(DiffusionPipeline):
    def __init__(self, unet, scheduler):
        super().__init__()
        self.register_modules(unet=unet, scheduler=scheduler)

    def denoise(self, chart, timestep, labels, guidance):
        model_input = self.scheduler.scale_model_input(torch.cat([chart] * 2), timestep)
        plain, styled = self.unet(model_input, timestep, class_labels=labels).sample.chunk(2)
        noise = plain + guidance * (styled - plain)
        return self.scheduler.step(noise, timestep, chart).prev_sample

    @torch.no_grad()
    def __call__(self, sketch, style, strength, guidance, num_inference_steps, generator=None):
        self.scheduler.set_timesteps(num_inference_steps)
        start = num_inference_steps - int(num_inference_steps * strength)
        self.scheduler.set_begin_index(start)
        timesteps = self.scheduler.timesteps[start:]
        chart = self.scheduler.add_noise(sketch, randn_tensor(sketch.shape, generator=generator), timesteps[:1])
        labels = torch.tensor([STYLES["any"], STYLES[style]])
        for timestep in self.progress_bar(timesteps):
            chart = self.denoise(chart, timestep, labels, guidance)
        return ImagePipelineOutput(images=(chart / 2 + 0.5).clamp(0, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    args = parser.parse_args()

    torch.manual_seed(2)
    unet = UNet2DModel(
        in_channels=1,
        out_channels=1,
        block_out_channels=(8,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        mid_block_type=None,
        layers_per_block=1,
        norm_num_groups=4,
        num_class_embeds=len(STYLES),
    ).eval()
    pipe = SketchToChartPipeline(unet, DPMSolverMultistepScheduler(beta_end=0.005))
    pipe.set_progress_bar_config(disable=True)
    pipe.denoise = torch.compile(pipe.denoise, backend="aot_eager")

    for number, order in enumerate(ORDERS):
        generator = torch.Generator().manual_seed(number)
        sketch = torch.randn(1, 1, order["rows"], order["stitches"], generator=generator).sign()
        chart = pipe(sketch, order["style"], order["strength"], order["guidance"], args.steps, generator).images
        print(f"OUT order {number} {order['style']} contrast stitches {(chart > 0.5).sum()} mean {chart.mean():.3f}")


if __name__ == "__main__":
    main()
