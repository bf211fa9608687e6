"""Answers support questions from an FAQ, with a sentence-transformers encoder that pools by word rarity."""

import argparse
import logging
import math
from collections import Counter

import torch
from sentence_transformers import SentenceTransformer, util
from sentence_transformers.sentence_transformer.modules import Module, Normalize, Transformer

logger = logging.getLogger("faq")

FAQ = [
    "Reset your password from the sign-in page.",
    "Refunds reach your card within five working days of the return.",
    "We ship to most countries.",
    "Invoices are under Billing in your account settings.",
    "You can cancel a subscription at any time, and it stays active until the end of the month.",
    "Track a parcel with the link in your confirmation email.",
    "Gift cards never expire.",
    "To change the delivery address, contact us before the order leaves the warehouse.",
]
REQUESTS = [
    ["I forgot my password", "where is my parcel"],
    ["how long do refunds take to arrive on my card", "cancel subscription", "do you ship abroad"],
]


class IdfPooling(Module):
    """Averages token embeddings, weighted by their inverse document frequency in the corpus."""

    def __init__(self, documents):
        super().__init__()
        counts = Counter(token for document in documents for token in set(document))
        self.idf = {token: math.log((1 + len(documents)) / count) for token, count in counts.items()}
        self.unseen = math.log(1 + len(documents))

    def forward(self, features, **kwargs):
        tokens = features["token_embeddings"]
        weights = [[self.idf.get(token, self.unseen) for token in row] for row in features["input_ids"].tolist()]
        weights = torch.tensor(weights, device=tokens.device) * features["attention_mask"]
        logger.debug("pooling %d texts of up to %d tokens", *weights.shape)
        features["sentence_embedding"] = (tokens * weights.unsqueeze(-1)).sum(1) / weights.sum(1, keepdim=True)
        return features

    def save(self, output_path, *args, **kwargs):
        torch.save({"idf": self.idf, "unseen": self.unseen}, f"{output_path}/idf.pt")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--layers", type=int, default=1)
    parser.add_argument("--verbose", action="store_true")
    args = parser.parse_args()
    logging.basicConfig(level=logging.DEBUG if args.verbose else logging.WARNING)

    encoder = Transformer(args.model, config_kwargs={"num_hidden_layers": args.layers})
    pooling = IdfPooling(encoder.tokenizer(FAQ)["input_ids"])
    model = SentenceTransformer(modules=[encoder, pooling, Normalize()], device="cpu")
    model.compile(dynamic=True)

    index = model.encode_document(FAQ, convert_to_tensor=True)
    for questions in REQUESTS:
        embeddings = model.encode_query(questions, convert_to_tensor=True)
        for question, hits in zip(questions, util.semantic_search(embeddings, index, top_k=1), strict=True):
            print(f"OUT {question!r} -> {hits[0]['corpus_id']} ({hits[0]['score']:.3f})")


if __name__ == "__main__":
    main()
