"""Predict missing links in a supply chain graph. Start it with torchrun."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from model import LinkPredictor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

ENTITIES, RELATIONS, EPOCHS = 60, 3, 4


def make_triples(count):
    head = torch.randint(ENTITIES, (count,))
    relation = torch.randint(RELATIONS, (count,))
    tail = (head % 6 * 10 + 10 * relation + torch.randint(10, (count,))) % ENTITIES
    return torch.stack([head, relation, tail], 1)


@torch.no_grad()
def mean_reciprocal_rank(model, edges, triples):
    model.eval()
    shard = triples[dist.get_rank() :: dist.get_world_size()]
    scores = model(edges, shard)
    ranks = 1 + (scores > scores.gather(1, shard[:, 2:])).sum(1)
    total = (1 / ranks).sum()
    dist.all_reduce(total)
    return total.item() / len(triples)


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(19)
    edges, held_out = make_triples(400).split([340, 60])
    model = torch.compile(DistributedDataParallel(LinkPredictor(ENTITIES, RELATIONS)), backend="aot_eager")
    optimizer = torch.optim.Adam(model.parameters(), 3e-2)
    sampler = DistributedSampler(edges, seed=1)
    loader = DataLoader(edges, 48, sampler=sampler)

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        model.train()
        total = torch.zeros(())
        for batch in loader:
            kept = edges[torch.rand(len(edges)) > 0.2]
            loss = F.cross_entropy(model(kept, batch), batch[:, 2], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        dist.all_reduce(total)
        mrr = mean_reciprocal_rank(model, edges, held_out)
        if dist.get_rank() == 0:
            print(f"OUT epoch {epoch} loss {total / len(loader) / dist.get_world_size():.3f} mrr {mrr:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
