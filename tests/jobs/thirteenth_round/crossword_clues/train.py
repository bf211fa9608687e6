"""Train a bi-encoder that finds a crossword clue's answer, with a learned pooling of the clue's words."""

import argparse
import random
import tempfile
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from sentence_transformers.sentence_transformer.modules import Module, Normalize, Transformer
from torch import nn
from transformers import BertConfig, BertModel, BertTokenizer

ANSWERS = {
    "otter": "river swimmer playful whiskered",
    "oboe": "reed orchestra woodwind tuner",
    "etna": "sicilian volcano peak smoker",
    "aria": "opera solo diva song",
    "epee": "fencing blade duel olympic",
    "aloe": "soothing plant lotion succulent",
    "erie": "great lake canal shallow",
    "emu": "flightless bird outback runner",
}
FILLER = ["a", "the", "kind", "of", "perhaps", "say", "famous", "for"]


class KeywordPooling(Module):
    """Average the better-scored half of a text's tokens, weighted by their scores."""

    config_keys = ("dimension",)

    def __init__(self, dimension):
        super().__init__()
        self.dimension = dimension
        self.score = nn.Linear(dimension, 1)

    def forward(self, features, **kwargs):
        pooled = []
        for padded, mask in zip(features["token_embeddings"], features["attention_mask"], strict=True):
            tokens = padded[mask.bool()]
            scores, kept = self.score(tokens).squeeze(-1).topk((len(tokens) + 1) // 2)
            pooled.append(scores.softmax(0) @ tokens[kept])
        features["sentence_embedding"] = torch.stack(pooled)
        return features

    def get_embedding_dimension(self):
        return self.dimension

    def save(self, output_path, *args, safe_serialization=True, **kwargs):
        self.save_config(output_path)
        self.save_torch_weights(output_path, safe_serialization=safe_serialization)


def build_model(folder):
    words = sorted({*ANSWERS, *FILLER, *" ".join(ANSWERS.values()).split()})
    vocab = {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    BertTokenizer(vocab=vocab).save_pretrained(folder)
    config = BertConfig(
        vocab_size=len(vocab),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=32,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    BertModel(config).save_pretrained(folder)
    return SentenceTransformer(modules=[Transformer(str(folder)), KeywordPooling(32), Normalize()], device="cpu")


def make_clue(answer, rng):
    words = rng.sample(ANSWERS[answer].split(), 2) + rng.sample(FILLER, rng.randint(0, 4))
    rng.shuffle(words)
    return " ".join(words)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()

    torch.manual_seed(5)
    rng = random.Random(5)
    answers = list(ANSWERS)
    with tempfile.TemporaryDirectory() as folder:
        model = build_model(Path(folder))
    model.compile(backend="eager", dynamic=True)
    criterion = MultipleNegativesRankingLoss(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    model.train()
    for step in range(1, args.steps + 1):
        clues = [make_clue(answer, rng) for answer in answers]
        loss = criterion([model.preprocess(clues), model.preprocess(answers)], None)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0:
            print(f"OUT step {step} loss {loss.item():.2f}")

    clues = [make_clue(answer, rng) for answer in answers]
    best = model.similarity(model.encode(clues), model.encode(answers)).argmax(1)
    print("OUT answers", *(answers[i] for i in best))


if __name__ == "__main__":
    main()
