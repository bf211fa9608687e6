"""Exports an intent classifier to ONNX and checks it in ONNX Runtime."""

import argparse
import logging
from dataclasses import dataclass

import numpy as np
import onnxruntime
import torch
from torch import nn
from transformers import DistilBertConfig, DistilBertModel

log = logging.getLogger("intents")
VOCAB, INTENTS = 100, 6


@dataclass
class Prediction:
    probabilities: torch.Tensor
    embedding: torch.Tensor


class IntentClassifier(nn.Module):
    def __init__(self, temperature):
        super().__init__()
        config = DistilBertConfig(
            vocab_size=VOCAB,
            dim=32,
            n_layers=1,
            n_heads=2,
            hidden_dim=64,
            max_position_embeddings=64,
            dropout=0.0,
            attention_dropout=0.0,
        )
        self.encoder = DistilBertModel(config)
        self.head = nn.Linear(config.dim, INTENTS)
        self.temperature = temperature

    def forward(self, input_ids, attention_mask):
        hidden = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask[..., None].to(hidden.dtype)
        embedding = (hidden * mask).sum(1) / mask.sum(1).clamp(min=1)
        return Prediction((self.head(embedding) / self.temperature).softmax(-1), embedding)


def utterances(count, width, rng):
    lengths = torch.randint(3, width + 1, (count, 1), generator=rng)
    mask = (torch.arange(width) < lengths).long()
    return torch.randint(1, VOCAB, (count, width), generator=rng) * mask, mask


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--temperature", type=float, default=0.5)
    parser.add_argument("--out", default="intents.onnx")
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    log.setLevel(logging.INFO)
    torch.manual_seed(19)
    rng = torch.Generator().manual_seed(19)

    model = IntentClassifier(args.temperature).eval()
    axes = {0: torch.export.Dim("batch", max=32), 1: torch.export.Dim("tokens", max=64)}
    program = torch.export.export(
        model, utterances(1, 12, torch.Generator().manual_seed(0)), dynamic_shapes=(axes, axes)
    )
    torch.onnx.export(
        program,
        f=args.out,
        input_names=["input_ids", "attention_mask"],
        output_names=["probabilities", "sentence_embedding"],
        verbose=False,
    )
    log.info("wrote %s", args.out)

    session = onnxruntime.InferenceSession(args.out, providers=["CPUExecutionProvider"])
    for count, width in [(1, 9), (4, 20), (9, 33)]:
        ids, mask = utterances(count, width, rng)
        probabilities, embedding = session.run(None, {"input_ids": ids.numpy(), "attention_mask": mask.numpy()})
        with torch.no_grad():
            np.testing.assert_allclose(probabilities, model(ids, mask).probabilities.numpy(), atol=1e-4)
        confidence, norm = probabilities.max(1).mean(), np.linalg.norm(embedding, axis=1).mean()
        print(f"OUT batch {count}x{width} confidence {confidence:.3f} norm {norm:.3f}")


if __name__ == "__main__":
    main()
