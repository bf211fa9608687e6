"""Ship the intent classifier, with its fallback rule, as a single ONNX file."""

import argparse

import onnx
import torch
from torch import nn
from transformers import DistilBertConfig, DistilBertForSequenceClassification

INTENTS = ["balance", "transfer", "card_lost", "opening_hours"]
FALLBACK = len(INTENTS)


class IntentService(nn.Module):
    def __init__(self, classifier, threshold):
        super().__init__()
        self.classifier = classifier
        self.threshold = threshold

    def forward(self, input_ids, attention_mask):
        probs = self.classifier(input_ids=input_ids, attention_mask=attention_mask).logits.softmax(-1)
        confidence, intent = probs.max(-1)
        routed = [
            best if sure >= self.threshold else FALLBACK
            for sure, best in zip(confidence.tolist(), intent.tolist(), strict=False)
        ]
        return torch.tensor(routed), confidence


def utterances(lengths):
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    return torch.randint(1, 100, mask.shape) * mask, mask


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threshold", type=float, default=0.5)
    parser.add_argument("--output", default="intent.onnx")
    args = parser.parse_args()

    torch.manual_seed(1)
    config = DistilBertConfig(
        vocab_size=100,
        dim=16,
        hidden_dim=32,
        n_layers=1,
        n_heads=2,
        max_position_embeddings=64,
        num_labels=len(INTENTS),
        initializer_range=0.3,
        dropout=0.0,
        attention_dropout=0.0,
        seq_classif_dropout=0.0,
    )
    service = IntentService(DistilBertForSequenceClassification(config), args.threshold).eval()
    example = utterances([8, 5, 6])
    checks = [utterances([4, 11]), utterances([7, 3, 9, 14, 5])]

    axes = {0: "batch", 1: "tokens"}
    program = torch.onnx.export(
        service,
        example,
        args.output,
        dynamo=True,
        input_names=["input_ids", "attention_mask"],
        output_names=["intent", "confidence"],
        dynamic_shapes={"input_ids": axes, "attention_mask": axes},
        external_data=False,
    )
    onnx.checker.check_model(args.output)

    # The build machine has no onnxruntime, so try the graph that the file was made from.
    graph = program.exported_program.module()
    for ids, mask in checks:
        intent, confidence = graph(ids, mask)
        print(f"OUT intents {intent.tolist()} mean confidence {confidence.mean().item():.3f}")


if __name__ == "__main__":
    main()
