"""Answer requests for draft floor plans with a diffusion transformer conditioned on the kind of home."""

import argparse

import torch
from diffusers import DiTTransformer2DModel, EulerDiscreteScheduler

HOMES = ["studio", "flat", "terrace", "bungalow"]
ROOMS = ["living", "bed", "kitchen", "bath"]
GRID = 8
REQUESTS = [
    {"home": "flat", "drafts": 2, "steps": 6, "guidance": 3.0},
    {"home": "studio", "drafts": 2, "steps": 6, "guidance": 2.0},
    {"home": "terrace", "drafts": 3, "steps": 10, "guidance": 4.5},
    {"home": "flat", "drafts": 4, "steps": 4, "guidance": 3.0},
    {"home": "bungalow", "drafts": 2, "steps": 8, "guidance": 1.5},
]


class Planner:
    def __init__(self, backend):
        self.transformer = DiTTransformer2DModel(
            num_attention_heads=2,
            attention_head_dim=16,
            in_channels=len(ROOMS),
            out_channels=len(ROOMS),
            num_layers=1,
            sample_size=GRID,
            patch_size=2,
            num_embeds_ada_norm=len(HOMES),
        ).eval()
        self.scheduler = EulerDiscreteScheduler(beta_schedule="scaled_linear", prediction_type="v_prediction")
        self.denoise = torch.compile(self.denoise, backend=backend)

    def denoise(self, plans, timestep, labels, guidance):
        inputs = self.scheduler.scale_model_input(torch.cat([plans, plans]), timestep)
        prediction = self.transformer(inputs, timestep=timestep.expand(len(inputs)), class_labels=labels).sample
        conditional, unconditional = prediction.chunk(2)
        prediction = unconditional + guidance * (conditional - unconditional)
        return self.scheduler.step(prediction, timestep, plans).prev_sample

    @torch.no_grad()
    def __call__(self, home, drafts, steps, guidance, generator):
        self.scheduler.set_timesteps(steps)
        labels = torch.tensor([HOMES.index(home)] * drafts + [len(HOMES)] * drafts)
        plans = torch.randn(drafts, len(ROOMS), GRID, GRID, generator=generator) * self.scheduler.init_noise_sigma
        for timestep in self.scheduler.timesteps:
            plans = self.denoise(plans, timestep, labels, guidance)
        return plans.softmax(dim=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    planner = Planner(args.backend)
    for number, request in enumerate(REQUESTS):
        plans = planner(**request, generator=torch.Generator().manual_seed(args.seed + number))
        areas = plans.sum(dim=(2, 3)).mean(dim=0).tolist()
        summary = " ".join(f"{room} {area:.2f}" for room, area in zip(ROOMS, areas, strict=True))
        print(f"OUT request {number} {request['home']} x{len(plans)} {summary}")


if __name__ == "__main__":
    main()
