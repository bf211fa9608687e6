"""Train a fraud scorer on card payments, export it to ONNX and check it in onnxruntime."""

import argparse
from dataclasses import dataclass

import numpy as np
import onnxruntime
import torch
from torch import nn
from torch.nn import functional as F

MERCHANT_TYPES = 10
NUMERIC = 3


def make_payments(size, history, seed):
    rng = torch.Generator().manual_seed(seed)
    fraud = torch.rand(size, generator=rng) < 0.2
    merchant = torch.randint(MERCHANT_TYPES, (size,), generator=rng)
    usual = 3 + 0.7 * torch.randn(size, 1, generator=rng)
    past = (usual + 0.3 * torch.randn(size, history, generator=rng)).exp()
    numeric = torch.randn(size, NUMERIC, generator=rng) + fraud[:, None]
    numeric[:, 0] = (usual[:, 0] + 0.3 * numeric[:, 0] + fraud).exp()
    numeric[torch.rand(size, generator=rng) < 0.1, 2] = torch.nan
    return (numeric, merchant, past), fraud.float()


@dataclass
class Decision:
    probability: torch.Tensor
    review: torch.Tensor


class Scorer(nn.Module):
    def __init__(self, reference, width=16):
        super().__init__()
        self.register_buffer("fallback", reference.nanmedian(dim=0).values)
        self.register_buffer("amount_edges", reference[:, 0].quantile(torch.linspace(0.1, 0.9, 7)))
        self.amount = nn.Embedding(len(self.amount_edges) + 1, 4)
        self.merchant = nn.Embedding(MERCHANT_TYPES, 4)
        self.net = nn.Sequential(nn.Linear(NUMERIC + 9, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, numeric, merchant, past):
        numeric = torch.where(numeric.isnan(), self.fallback, numeric)
        amount = numeric[:, 0].contiguous()
        typical = past.median(dim=1).values
        larger = (past > amount[:, None]).sum(dim=1) / past.size(1)
        features = [
            numeric[:, 1:],
            torch.stack([(amount / typical).log(), larger], dim=1),
            self.amount(torch.bucketize(amount, self.amount_edges)),
            self.merchant(merchant),
        ]
        return self.net(torch.cat(features, dim=1)).squeeze(1)


class Service(nn.Module):
    def __init__(self, scorer, threshold):
        super().__init__()
        self.scorer = scorer
        self.threshold = threshold

    def forward(self, numeric, merchant, past):
        probability = self.scorer(numeric, merchant, past).sigmoid()
        return Decision(probability, probability > self.threshold)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--threshold", type=float, default=0.4)
    args = parser.parse_args()

    torch.manual_seed(0)
    inputs, fraud = make_payments(500, history=12, seed=1)
    scorer = Scorer(inputs[0])
    optimizer = torch.optim.Adam(scorer.parameters(), lr=1e-2)
    for _ in range(args.epochs):
        for rows in torch.randperm(len(fraud)).split(64):
            loss = F.binary_cross_entropy_with_logits(scorer(*(each[rows] for each in inputs)), fraud[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    print(f"OUT training loss {loss.item():.3f}")

    service = Service(scorer, args.threshold).eval()
    names = ["numeric", "merchant", "past"]
    program = torch.onnx.export(
        service,
        tuple(each[:4] for each in inputs),
        input_names=names,
        output_names=["probability", "review"],
        dynamic_shapes=({0: "batch"}, {0: "batch"}, {0: "batch", 1: "history"}),
        dynamo=True,
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    for size, history in [(1, 12), (40, 7), (100, 30)]:
        inputs, fraud = make_payments(size, history, seed=size + 1)
        probability, review = session.run(None, {name: each.numpy() for name, each in zip(names, inputs, strict=True)})
        with torch.no_grad():
            np.testing.assert_allclose(probability, service(*inputs).probability.numpy(), atol=1e-5)
        caught = int(fraud.numpy()[review].sum())
        print(f"OUT {size} payments: mean risk {probability.mean():.3f}, {review.sum()} to review, {caught} frauds")


if __name__ == "__main__":
    main()
