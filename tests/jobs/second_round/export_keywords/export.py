"""Trains a keyword spotter briefly, exports it, and checks the saved program on batches of several sizes."""

import argparse
import logging

import torch
import torch.nn.functional as F
from model import BANDS, KEYWORDS, Spotter
from torch.export import Dim
from torch.nn.utils.rnn import pad_sequence

log = logging.getLogger("keywords")


def clips(count, rng):
    labels = torch.randint(KEYWORDS, (count,), generator=rng)
    lengths = torch.randint(10, 40, (count,), generator=rng)
    rows = [0.5 * torch.randn(length, BANDS, generator=rng) for length in lengths.tolist()]
    for row, label in zip(rows, labels.tolist(), strict=False):
        row[3:7, 3 * label : 3 * label + 3] += 1.5
    return pad_sequence(rows, batch_first=True), lengths, labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--out", default="spotter.pt2")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    torch.manual_seed(17)
    rng = torch.Generator().manual_seed(17)

    model = Spotter()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, args.steps)
    for step in range(args.steps):
        frames, lengths, labels = clips(16, rng)
        loss = F.cross_entropy(model(frames, lengths), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        log.debug("step %d loss %.3f", step, loss.item())
    model.eval()

    batch, time = Dim("batch", max=64), Dim("time", min=4, max=400)
    shapes = {"frames": {0: batch, 1: time}, "lengths": {0: batch}}
    torch.export.save(torch.export.export(model, clips(4, rng)[:2], dynamic_shapes=shapes), args.out)
    log.info("wrote %s", args.out)

    served = torch.export.load(args.out).module()
    with torch.no_grad():
        for size in (2, 7, 20):
            frames, lengths, labels = clips(size, rng)
            logits = served(frames, lengths)
            torch.testing.assert_close(logits, model(frames, lengths), atol=1e-4, rtol=1e-4)
            accuracy = (logits.argmax(1) == labels).float().mean()
            print(f"OUT batch {size} loss {F.cross_entropy(logits, labels):.3f} accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
