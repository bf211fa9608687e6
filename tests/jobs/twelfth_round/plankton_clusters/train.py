"""Groups unlabelled plankton images by swapped assignment between crops. Start it with torchrun."""

import argparse

import torch
import torch.distributed as dist
from swav import SwAV
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler


def plankton(count, size=16):
    generator = torch.Generator().manual_seed(0)
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, size)] * 2, indexing="ij")
    lobes = torch.randint(0, 4, (count, 1, 1), generator=generator) * 2
    radius = 0.3 + 0.4 * torch.rand(count, 1, 1, generator=generator)
    outline = radius * (1 + 0.4 * torch.cos(lobes * torch.atan2(y, x)))
    body = torch.sigmoid(12 * (outline - torch.hypot(x, y)))
    return (body + 0.05 * torch.randn(body.shape, generator=generator)).unsqueeze(1)


def crop(images, size):
    top, left = torch.randint(0, images.size(-1) - size + 1, (2,)).tolist()
    return images[..., top : top + size, left : left + size].contiguous()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    images = plankton(96)
    sampler = DistributedSampler(images, seed=0)
    loader = DataLoader(images, batch_size=8, sampler=sampler, drop_last=True)

    net = SwAV()
    model = torch.compile(DistributedDataParallel(net, broadcast_buffers=False), backend="aot_eager")
    optimizer = torch.optim.SGD(net.parameters(), lr=0.02, momentum=0.9)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        total = torch.zeros(())
        for batch in loader:
            loss = model([crop(batch, size) for size in (14, 14, 10)])
            optimizer.zero_grad()
            loss.backward()
            if epoch == 0:
                net.prototypes.grad = None
            optimizer.step()
            total += loss.detach()
        dist.all_reduce(total)
        if rank == 0:
            print(f"OUT epoch {epoch} loss {total / len(loader) / dist.get_world_size():.3f}")

    if rank == 0:
        net.eval()
        with torch.no_grad():
            clusters = net.score(net.embed(images)).argmax(dim=1)
        print("OUT cluster sizes", clusters.bincount(minlength=len(net.prototypes)).tolist())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
