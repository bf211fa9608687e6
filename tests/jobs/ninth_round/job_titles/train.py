"""Fine-tune a sentence embedder that maps advertised job titles to occupations."""

import argparse
import random
import tempfile

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import BatchAllTripletLoss
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from torch.utils.data import DataLoader
from transformers import BertConfig, BertModel, BertTokenizer, get_linear_schedule_with_warmup

OCCUPATIONS = [
    ["developer", "programmer", "coder"],
    ["nurse", "carer", "midwife"],
    ["driver", "courier", "trucker"],
    ["chef", "cook", "baker"],
]
EXTRAS = ["senior", "junior", "lead", "night", "weekend", "temporary", "trainee", "urgent", "local", "relief"]


def adverts(count, rng):
    rows = []
    for index in range(count):
        label = index % len(OCCUPATIONS)
        words = [*rng.sample(EXTRAS, rng.choice([0, 1, 1, 1, 2, 2, 3, 6])), rng.choice(OCCUPATIONS[label])]
        rows.append((" ".join(words), label))
    return rows


def build_model(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *EXTRAS, *(word for row in OCCUPATIONS for word in row)]
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
    config = BertConfig(
        vocab_size=len(words),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=16,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    BertModel(config).save_pretrained(folder)
    return SentenceTransformer(modules=[Transformer(folder, max_seq_length=16), Pooling(32)], device="cpu")


def accuracy(model, rows):
    titles, labels = zip(*rows, strict=True)
    names = model.encode([row[0] for row in OCCUPATIONS], convert_to_tensor=True)
    found = model.similarity(model.encode(list(titles), batch_size=16, convert_to_tensor=True), names).argmax(1)
    return (found == torch.tensor(labels)).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    torch.manual_seed(5)
    rng = random.Random(5)
    loader, held_out = DataLoader(adverts(108, rng), batch_size=16), adverts(40, rng)
    with tempfile.TemporaryDirectory() as folder:
        model = build_model(folder)
    criterion = torch.compile(BatchAllTripletLoss(model, margin=2.0), backend=args.backend)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    schedule = get_linear_schedule_with_warmup(optimizer, 2, args.epochs * len(loader))

    print(f"OUT untrained accuracy {accuracy(model, held_out):.2f}")
    for epoch in range(args.epochs):
        model.train()
        losses = []
        for titles, labels in loader:
            loss = criterion([model.preprocess(list(titles))], labels)
            loss.backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        print(f"OUT epoch {epoch} loss {sum(losses) / len(losses):.3f} accuracy {accuracy(model, held_out):.2f}")


if __name__ == "__main__":
    main()
