"""Predict quantiles of a parcel's travel time from the legs of its route."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence

QUANTILES = (0.1, 0.5, 0.9)


def collate(routes):
    return {
        "depots": pad_sequence([route["depots"] for route in routes], batch_first=True),
        "legs": pad_sequence([route["legs"] for route in routes], batch_first=True),
        "lengths": torch.tensor([len(route["depots"]) for route in routes]),
        "hours": torch.stack([route["hours"] for route in routes]),
    }


def length_mask(lengths):
    longest = int(lengths.max())
    return torch.arange(longest, device=lengths.device)[None] < lengths[:, None]


def pinball(predicted, hours):
    levels = predicted.new_tensor(QUANTILES)
    error = hours[:, None] - predicted
    return torch.maximum(levels * error, (levels - 1) * error).mean()


class RouteModel(nn.Module):
    def __init__(self, depots, width=24):
        super().__init__()
        self.depot = nn.Embedding(depots, width, padding_idx=0)
        self.leg = nn.Linear(3, width)
        self.context = nn.Conv1d(width, width, 3, padding=1)
        self.head = nn.Linear(width, len(QUANTILES))

    def forward(self, depots, legs, lengths, hours=None):
        # Scanners at small depots do not always report the load.
        if torch.isnan(legs).any():
            legs = torch.nan_to_num(legs, nan=0.5)
        mask = length_mask(lengths).unsqueeze(-1)
        hidden = (self.depot(depots) + self.leg(legs)) * mask
        hidden = hidden + F.silu(self.context(hidden.transpose(1, 2))).transpose(1, 2)
        predicted = (F.softplus(self.head(hidden)) * mask).sum(1).cumsum(-1)
        output = {"quantiles": predicted}
        if hours is not None:
            output["loss"] = pinball(predicted, hours)
        return output
