"""Trains a DistilBERT with accelerate to route support tickets to teams and to rate their priority."""

import argparse

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import set_seed
from data import TEAMS, UNRATED, VOCAB_SIZE, collate, make_tickets
from torch import nn
from torch.utils.data import DataLoader
from transformers import DistilBertConfig, DistilBertModel, get_linear_schedule_with_warmup


class TicketRouter(nn.Module):
    def __init__(self, config, priority_weight):
        super().__init__()
        self.encoder = DistilBertModel(config)
        self.team_head = nn.Linear(config.dim, len(TEAMS))
        self.priority_head = nn.Linear(config.dim, 3)
        self.priority_weight = priority_weight

    def forward(self, input_ids, attention_mask, teams, priority):
        first = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state[:, 0]
        logits = self.team_head(first)
        loss = F.binary_cross_entropy_with_logits(logits, teams)
        rated = priority != UNRATED
        if rated.any():
            loss = loss + self.priority_weight * F.cross_entropy(self.priority_head(first[rated]), priority[rated])
        return {"loss": loss, "logits": logits}


def evaluate(model, loader, accelerator):
    model.eval()
    errors = []
    for batch in loader:
        with torch.no_grad():
            probs = model(**batch)["logits"].sigmoid()
        probs, teams = accelerator.gather_for_metrics((probs, batch["teams"]))
        errors.append((probs - teams) ** 2)
    return torch.cat(errors).mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--priority-weight", type=float, default=0.3)
    args = parser.parse_args()

    set_seed(0)
    accelerator = Accelerator(cpu=True, dynamo_backend="inductor", gradient_accumulation_steps=2)
    config = DistilBertConfig(
        vocab_size=VOCAB_SIZE, dim=32, hidden_dim=64, n_layers=1, n_heads=2, dropout=0.0, attention_dropout=0.0
    )
    model = TicketRouter(config, args.priority_weight)
    train_loader = DataLoader(make_tickets(80, seed=1), batch_size=8, shuffle=True, collate_fn=collate)
    eval_loader = DataLoader(make_tickets(24, seed=2), batch_size=8, collate_fn=collate)
    optimizer = torch.optim.SGD(model.parameters(), lr=args.lr, momentum=0.9)
    scheduler = get_linear_schedule_with_warmup(optimizer, 1, args.epochs * len(train_loader) // 2)
    model, optimizer, train_loader, eval_loader, scheduler = accelerator.prepare(
        model, optimizer, train_loader, eval_loader, scheduler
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
                scheduler.step()
                optimizer.zero_grad()
            total += loss.item()
        brier = evaluate(model, eval_loader, accelerator)
        accelerator.print(f"OUT epoch {epoch} loss {total / len(train_loader):.3f} brier {brier:.3f}")


if __name__ == "__main__":
    main()
