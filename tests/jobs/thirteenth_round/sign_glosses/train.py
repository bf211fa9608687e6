"""Train the gloss recogniser with accelerate."""

import argparse

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import set_seed
from model import JOINTS, GlossRecogniser
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

GLOSSES = 6


def make_clips(count):
    poses = torch.randn(GLOSSES, 2, JOINTS, 2)
    clips = []
    for index in range(count):
        gloss = index % GLOSSES
        progress = torch.linspace(0, 1, int(torch.randint(12, 40, ())))[:, None, None]
        clip = torch.lerp(poses[gloss, 0], poses[gloss, 1], progress)
        clips.append((clip + 2 * torch.randn_like(clip), gloss))
    return clips


def collate(rows):
    clips, glosses = zip(*rows, strict=True)
    return pad_sequence(clips, batch_first=True), torch.tensor([len(c) for c in clips]), torch.tensor(glosses)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    set_seed(11)
    accelerator = Accelerator(cpu=True, dynamo_backend="eager", gradient_accumulation_steps=2)
    clips = make_clips(128)
    train = DataLoader(clips[:96], batch_size=8, shuffle=True, collate_fn=collate)
    val = DataLoader(clips[96:], batch_size=8, collate_fn=collate)
    model = GlossRecogniser(GLOSSES)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    model, optimizer, train, val = accelerator.prepare(model, optimizer, train, val)

    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for landmarks, lengths, glosses in train:
            with accelerator.accumulate(model):
                loss = F.cross_entropy(model(landmarks, lengths), glosses)
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            total += loss.item()
        model.eval()
        right = 0
        for landmarks, lengths, glosses in val:
            with torch.no_grad():
                guesses = model(landmarks, lengths).argmax(-1)
            guesses, truth = accelerator.gather_for_metrics((guesses, glosses))
            right += int((guesses == truth).sum())
        accelerator.print(f"OUT epoch {epoch} loss {total / len(train):.3f} right {right}/{len(val.dataset)}")


if __name__ == "__main__":
    main()
