"""Learn which product is missing from a shopping basket, with negatives shared between the workers."""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

PRODUCTS, AISLES = 120, 8


def make_baskets(count):
    baskets = []
    for _ in range(count):
        aisle = torch.randint(AISLES, ())
        products = torch.randperm(PRODUCTS // AISLES)[: int(torch.randint(3, 10, ()))] * AISLES + aisle
        baskets.append((products[1:], products[0]))
    return baskets


def collate(baskets):
    contents, missing = zip(*baskets, strict=True)
    sizes = torch.tensor([len(each) for each in contents])
    return torch.cat(contents), sizes.cumsum(0) - sizes, torch.stack(missing)


class BasketModel(nn.Module):
    def __init__(self, width, memory):
        super().__init__()
        self.basket = nn.EmbeddingBag(PRODUCTS, width, mode="mean")
        self.product = nn.Embedding(PRODUCTS, width)
        self.register_buffer("queue", F.normalize(torch.randn(memory, width), dim=1))
        self.register_buffer("queue_position", torch.zeros(1, dtype=torch.long))

    @torch.no_grad()
    def remember(self, keys):
        gathered = [torch.empty_like(keys) for _ in range(dist.get_world_size())]
        dist.all_gather(gathered, keys)
        keys = torch.cat(gathered)
        position = int(self.queue_position)
        self.queue[position : position + len(keys)] = keys
        self.queue_position[0] = (position + len(keys)) % len(self.queue)

    def forward(self, contents, offsets, missing):
        queries = F.normalize(self.basket(contents, offsets), dim=1)
        keys = F.normalize(self.product(missing), dim=1)
        logits = torch.cat([(queries * keys).sum(1, keepdim=True), queries @ self.queue.clone().T], dim=1)
        self.remember(keys.detach())
        return F.cross_entropy(logits / 0.2, torch.zeros_like(missing))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--queue-batches", type=int, default=4)
    parser.add_argument("--backend", default="aot_eager")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(12)
    baskets = make_baskets(320)
    sampler = DistributedSampler(baskets)
    loader = DataLoader(baskets, batch_size=args.batch_size, sampler=sampler, collate_fn=collate, drop_last=True)
    model = BasketModel(args.width, args.queue_batches * args.batch_size * dist.get_world_size())
    compiled = torch.compile(DistributedDataParallel(model), backend=args.backend)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        total = torch.zeros(())
        for batch in loader:
            loss = compiled(*batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            print(f"OUT epoch {epoch} loss {total / len(loader) / dist.get_world_size():.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
