"""Train a model with accelerate to predict whether a student gets the next exercise right."""

import argparse

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from model import Tracer
from sklearn.metrics import roc_auc_score
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

SKILLS = 8


def simulate(students, seed):
    rng = torch.Generator().manual_seed(seed)
    difficulty = torch.linspace(-1.5, 1.5, SKILLS)
    histories = []
    for _ in range(students):
        length = int(torch.randint(3, 9, (), generator=rng))
        skill = torch.randint(SKILLS, (length,), generator=rng)
        ability = torch.randn((), generator=rng) + 0.1 * torch.arange(length)
        correct = torch.bernoulli(torch.sigmoid(ability - difficulty[skill]), generator=rng).long()
        days = 3 * torch.rand(length, generator=rng)
        mask = torch.ones(length, dtype=torch.bool)
        histories.append({"skill": skill, "correct": correct, "days": days, "mask": mask})
    return histories


def collate(histories):
    return {key: pad_sequence([each[key] for each in histories], batch_first=True) for key in histories[0]}


@torch.no_grad()
def evaluate(model, loader, accelerator):
    model.eval()
    scores, answers = [], []
    for batch in loader:
        logits = model(**batch)["logits"]
        logits, correct, mask = accelerator.gather_for_metrics((logits, batch["correct"], batch["mask"]))
        scores += logits[mask].tolist()
        answers += correct[mask].tolist()
    return roc_auc_score(answers, scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=12)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    set_seed(0)
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2, dynamo_backend=args.backend)
    train_loader = DataLoader(simulate(140, seed=1), args.batch_size, shuffle=True, collate_fn=collate)
    val_loader = DataLoader(simulate(44, seed=2), args.batch_size, collate_fn=collate)
    model = Tracer(SKILLS)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * len(train_loader) // 2)
    model, optimizer, train_loader, val_loader, schedule = accelerator.prepare(
        model, optimizer, train_loader, val_loader, schedule
    )

    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for batch in train_loader:
            with accelerator.accumulate(model):
                loss = model(**batch)["loss"]
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            total += loss.item()
        auc = evaluate(model, val_loader, accelerator)
        accelerator.print(f"OUT epoch {epoch} loss {total / len(train_loader):.3f} auc {auc:.3f}")


if __name__ == "__main__":
    main()
