"""Sample texture tiles with DDIM. Convolutions wrap around so that the tiles repeat without a seam."""

import argparse
import logging
from pathlib import Path

import numpy as np
import torch
from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel

log = logging.getLogger("tiles")


def build_pipeline():
    unet = UNet2DModel(
        sample_size=16,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
        add_attention=False,
    )
    for module in unet.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.padding_mode = "circular"
    return DDIMPipeline(unet=unet.eval(), scheduler=DDIMScheduler(num_train_timesteps=100))


def add_dynamic_threshold(unet, percentile):
    """Clip outliers in the predicted noise, which otherwise show as bright specks."""

    def clip(module, inputs, noise):
        limit = np.percentile(noise.abs().cpu().numpy(), percentile).item()
        return noise.clamp(-limit, limit)

    unet.conv_out.register_forward_hook(clip)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--percentile", type=float, default=98.0)
    parser.add_argument("--out", type=Path, default=Path("tiles"))
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)

    torch.manual_seed(0)
    pipe = build_pipeline()
    pipe.set_progress_bar_config(disable=True)
    add_dynamic_threshold(pipe.unet, args.percentile)
    pipe.unet = torch.compile(pipe.unet, backend="eager")

    args.out.mkdir(exist_ok=True)
    for seed in args.seeds:
        generator = torch.Generator().manual_seed(seed)
        images = pipe(batch_size=2, num_inference_steps=args.steps, generator=generator, output_type="np").images
        for i, image in enumerate(pipe.numpy_to_pil(images)):
            image.save(args.out / f"seed{seed}_{i}.png")
        log.info("seed %d done", seed)
        print(f"OUT seed {seed} mean {images.mean():.3f} std {images.std():.3f}")


if __name__ == "__main__":
    main()
