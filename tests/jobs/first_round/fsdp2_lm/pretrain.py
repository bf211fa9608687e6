"""Pretrain a small decoder with FSDP2, compiling block by block."""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from model import LanguageModel, ModelArgs
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler


def counting_sequences(count, length, vocab):
    starts = torch.randint(vocab, (count, 1), generator=torch.Generator().manual_seed(1))
    return (starts + torch.arange(length + 1)) % vocab


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--seq-len", type=int, default=16)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    mesh = init_device_mesh("cpu", (world,))

    torch.manual_seed(0)
    config = ModelArgs()
    model = LanguageModel(config)
    for layer in model.layers:
        layer.compile(backend="eager")
        fully_shard(layer, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)

    data = counting_sequences(args.steps * args.batch_size * world, args.seq_len, config.vocab)
    loader = DataLoader(data, batch_size=args.batch_size, sampler=DistributedSampler(data, seed=0))
    for step, ids in enumerate(loader):
        loss = F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total = loss.detach().clone()
        dist.all_reduce(total)
        if rank == 0:
            print(f"OUT step {step} loss {total / world:.3f}", flush=True)

    state = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True, cpu_offload=True))
    if rank == 0:
        torch.save(state, "lm.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
