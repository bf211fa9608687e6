"""Matches passengers' reports of lost things against the items handed in at a railway's lost property office."""

import argparse
import random
import tempfile

from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from sentence_transformers.util import semantic_search
from transformers import BertTokenizer, DistilBertConfig, DistilBertModel, set_seed

PROMPTS = {"query": "find the item in this report : ", "document": "item : "}
COLOURS = ["black", "red", "dark green", "blue and white"]
THINGS = ["umbrella", "leather wallet", "rucksack", "pair of reading glasses", "scarf"]
PLACES = ["on the train", "in the waiting room", "under a seat on the last train home"]


def build_encoder(folder):
    words = sorted(set(" ".join([*PROMPTS.values(), *COLOURS, *THINGS, *PLACES, "i left my"]).split()))
    vocab = {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    BertTokenizer(vocab=vocab).save_pretrained(folder)
    config = DistilBertConfig(vocab_size=len(vocab), dim=32, n_layers=1, n_heads=2, hidden_dim=64)
    DistilBertModel(config).save_pretrained(folder)
    modules = [
        Transformer(folder, max_seq_length=32),
        Pooling(config.dim, "mean", include_prompt=False),
        Dense(config.dim, 24),
        Normalize(),
    ]
    return SentenceTransformer(modules=modules, prompts=PROMPTS, device="cpu")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=6)
    args = parser.parse_args()

    set_seed(5)
    with tempfile.TemporaryDirectory() as folder:
        model = build_encoder(folder)
    model.compile(backend="aot_eager", dynamic=True)

    shelf = [f"{colour} {thing}" for colour in COLOURS for thing in THINGS]
    index = model.encode_document(shelf, batch_size=8, convert_to_tensor=True)
    for _ in range(args.reports):
        report = f"i left my {random.choice(shelf)} {random.choice(PLACES)}"
        (hits,) = semantic_search(model.encode_query(report, convert_to_tensor=True), index, top_k=2)
        print(f"OUT {report} -> " + ", ".join(f"{shelf[hit['corpus_id']]} {hit['score']:.2f}" for hit in hits))


if __name__ == "__main__":
    main()
