"""Pretrains a mixture-of-experts character model on generated recipes with DDP. Start it with torchrun."""

import argparse
import random

import torch
import torch.distributed as dist
from model import RecipeModel
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

VERBS = ["chop", "fry", "simmer", "roast", "whisk"]
FOODS = ["onions", "leeks", "eggs", "lentils", "peppers"]


def make_corpus(context, windows):
    rng = random.Random(0)
    text = ""
    while len(text) < windows * (context + 1):
        text += f"{rng.choice(VERBS)} the {rng.choice(FOODS)} for {rng.randint(2, 40)} minutes. "
    alphabet = sorted(set(text))
    ids = torch.tensor([alphabet.index(char) for char in text[: windows * (context + 1)]]).view(windows, -1)
    return TensorDataset(ids[:, :-1], ids[:, 1:]), len(alphabet)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--context", type=int, default=16)
    parser.add_argument("--balance-weight", type=float, default=0.01)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    corpus, vocab_size = make_corpus(args.context, windows=64)
    sampler = DistributedSampler(corpus)
    loader = DataLoader(corpus, batch_size=8, sampler=sampler)
    model = torch.compile(DistributedDataParallel(RecipeModel(vocab_size, args.context)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        totals = torch.zeros(2)
        for tokens, targets in loader:
            loss, balance = model(tokens, targets)
            optimizer.zero_grad()
            (loss + args.balance_weight * balance).backward()
            optimizer.step()
            totals += torch.stack([loss, balance]).detach()
        dist.all_reduce(totals)
        loss, balance = totals / (len(loader) * dist.get_world_size())
        if dist.get_rank() == 0:
            print(f"OUT epoch {epoch} loss {loss:.3f} balance {balance:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
