"""Synthetic support tickets, already tokenised, and their collator."""

import random

import torch

TEAMS = ["billing", "shipping", "returns", "account", "legal"]
VOCAB_SIZE = 120
MAX_LENGTH = 32
UNRATED = -1


def make_tickets(count, seed):
    """Each ticket goes to one or two teams; only escalated tickets have been given a priority."""
    rng = random.Random(seed)
    tickets = []
    for _ in range(count):
        teams = rng.sample(range(len(TEAMS)), rng.randint(1, 2))
        words = [10 + 20 * rng.choice(teams) + rng.randrange(20) for _ in range(rng.randint(5, 28))]
        priority = min(teams) % 3 if rng.random() < 0.25 else UNRATED
        tickets.append({"input_ids": [1, *words, 2], "teams": teams, "priority": priority})
    return tickets


def collate(tickets):
    input_ids = torch.zeros(len(tickets), MAX_LENGTH, dtype=torch.long)
    teams = torch.zeros(len(tickets), len(TEAMS))
    for row, ticket in enumerate(tickets):
        input_ids[row, : len(ticket["input_ids"])] = torch.tensor(ticket["input_ids"])
        teams[row, ticket["teams"]] = 1
    return {
        "input_ids": input_ids,
        "attention_mask": (input_ids != 0).long(),
        "teams": teams,
        "priority": torch.tensor([each["priority"] for each in tickets]),
    }
