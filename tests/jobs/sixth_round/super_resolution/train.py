"""Train a 2x upscaler for thermal camera frames."""

import argparse
from statistics import fmean

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import set_seed
from model import Upscaler
from torch.utils.data import DataLoader, TensorDataset


def make_frames(count, size, seed):
    generator = torch.Generator().manual_seed(seed)
    heat = torch.rand(count, 1, size // 4, size // 4, generator=generator)
    high = F.interpolate(heat, size=size, mode="bicubic").clamp(0, 1)
    return TensorDataset(F.avg_pool2d(high, 2), high)


@torch.no_grad()
def evaluate(model, loader):
    model.eval()
    return fmean(float(model(low, high).psnr) for low, high in loader)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--lr", type=float, default=3e-3)
    args = parser.parse_args()

    set_seed(3)
    accelerator = Accelerator(dynamo_backend="inductor", gradient_accumulation_steps=2)
    model = Upscaler()
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
    patches = DataLoader(make_frames(192, 24, seed=0), batch_size=8, shuffle=True)
    frames = DataLoader(make_frames(4, 64, seed=1), batch_size=1)
    model, optimizer, patches, frames = accelerator.prepare(model, optimizer, patches, frames)

    for epoch in range(args.epochs):
        model.train()
        losses, scores = [], []
        for low, high in patches:
            with accelerator.accumulate(model):
                output = model(low, high)
                accelerator.backward(output.loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
            losses.append(output.loss.item())
            scores.append(float(output.psnr))
        accelerator.print(
            f"OUT epoch {epoch} loss {fmean(losses):.3f} psnr {fmean(scores):.1f} val {evaluate(model, frames):.1f}"
        )
    accelerator.end_training()


if __name__ == "__main__":
    main()
