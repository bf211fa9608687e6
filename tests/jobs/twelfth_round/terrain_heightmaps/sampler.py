from dataclasses import dataclass

import torch
from diffusers import DiTTransformer2DModel, FlowMatchEulerDiscreteScheduler

BIOMES = ["dunes", "alpine", "coast", "mesa"]
NO_BIOME = len(BIOMES)
SIZE = 8


@dataclass
class Request:
    biome: str
    seed: int
    tiles: int = 2
    steps: int = 4
    guidance: float = 3.0
    sea_level: float | None = None


class TerrainSampler:
    def __init__(self):
        self.transformer = DiTTransformer2DModel(
            num_attention_heads=2,
            attention_head_dim=8,
            in_channels=1,
            out_channels=1,
            num_layers=1,
            sample_size=SIZE,
            patch_size=2,
            num_embeds_ada_norm=len(BIOMES),
        ).eval()
        self.scheduler = FlowMatchEulerDiscreteScheduler(shift=2.0)
        self.denoise = torch.compile(self.denoise, backend="aot_eager")

    def denoise(self, heights, timestep, request):
        labels = torch.full((len(heights),), BIOMES.index(request.biome))
        if request.guidance > 1:
            labels = torch.cat([labels, torch.full_like(labels, NO_BIOME)])
            both = self.transformer(torch.cat([heights] * 2), timestep.expand(len(labels)), labels).sample
            wanted, free = both.chunk(2)
            velocity = free + request.guidance * (wanted - free)
            velocity = velocity * wanted.std(dim=(1, 2, 3), keepdim=True) / velocity.std(dim=(1, 2, 3), keepdim=True)
        else:
            velocity = self.transformer(heights, timestep.expand(len(labels)), labels).sample
        return self.scheduler.step(velocity, timestep, heights).prev_sample

    @torch.inference_mode()
    def __call__(self, request):
        generator = torch.Generator().manual_seed(request.seed)
        heights = torch.randn(request.tiles, 1, SIZE, SIZE, generator=generator)
        self.scheduler.set_timesteps(request.steps)
        for timestep in self.scheduler.timesteps:
            heights = self.denoise(heights, timestep, request)
        if request.sea_level is not None:
            heights = heights.clamp_min(request.sea_level)
        return heights[:, 0]
