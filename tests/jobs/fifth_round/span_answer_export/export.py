"""Exports an extractive question answering model, with its span search, as a .pt2 file, and runs the loaded file."""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.export import Dim
from transformers import BertConfig, BertForQuestionAnswering

VOCAB_SIZE = 200
MAX_LENGTH = 128


@dataclass
class Answers:
    start: torch.Tensor
    end: torch.Tensor
    score: torch.Tensor


class SpanAnswerer(nn.Module):
    def __init__(self, reader, max_answer_length, top_k):
        super().__init__()
        self.reader = reader
        self.max_answer_length = max_answer_length
        self.top_k = top_k

    def forward(self, input_ids, attention_mask, token_type_ids):
        outputs = self.reader(input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids)
        outside = (token_type_ids == 0) | (attention_mask == 0)
        start = outputs.start_logits.masked_fill(outside, -1e4).softmax(-1)
        end = outputs.end_logits.masked_fill(outside, -1e4).softmax(-1)
        spans = (start[:, :, None] * end[:, None, :]).triu().tril(self.max_answer_length - 1)
        score, best = spans.view(len(input_ids), -1).topk(self.top_k)
        length = input_ids.size(1)
        return Answers(start=best // length, end=best % length, score=score)


def make_batch(size, length, seed):
    rng = torch.Generator().manual_seed(seed)
    positions = torch.arange(length).expand(size, -1)
    attention_mask = (positions < length - torch.arange(size)[:, None]).long()
    return {
        "input_ids": torch.randint(5, VOCAB_SIZE, (size, length), generator=rng) * attention_mask,
        "attention_mask": attention_mask,
        "token_type_ids": (positions >= 6).long() * attention_mask,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-answer-length", type=int, default=8)
    parser.add_argument("--top-k", type=int, default=3)
    args = parser.parse_args()

    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=VOCAB_SIZE,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=MAX_LENGTH,
        initializer_range=0.2,
    )
    model = SpanAnswerer(BertForQuestionAnswering(config), args.max_answer_length, args.top_k).eval()

    example = make_batch(2, 24, seed=0)
    axes = {0: Dim("batch"), 1: Dim("length", max=MAX_LENGTH)}
    program = torch.export.export(model, (), example, dynamic_shapes=dict.fromkeys(example, axes))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "span_answerer.pt2")
        torch.export.save(program, path)
        served = torch.export.load(path).module()

    for size, length in [(2, 24), (1, 16), (4, 57), (3, MAX_LENGTH)]:
        answers = served(**make_batch(size, length, seed=length))
        spans = list(zip(answers.start[:, 0].tolist(), answers.end[:, 0].tolist(), strict=True))
        print(f"OUT {size}x{length} spans {spans} mean score {answers.score.mean():.3f}")


if __name__ == "__main__":
    main()
