"""Answer legal questions with sections of statute: retrieve with a bi-encoder, then rerank with a cross-encoder."""

import argparse
import random
import tempfile
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer, util
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer, MPNetConfig, MPNetModel

LEGAL_TERMS = (
    "tenant landlord deposit notice lease repair employer worker wage leave dismissal contract buyer seller refund "
    "goods warranty court appeal penalty shall may must not within days of the a unless written consent when can"
)
WORDS = LEGAL_TERMS.split()


def save_checkpoints(folder):
    vocab = {word: index for index, word in enumerate(["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *WORDS])}
    tokenizer = BertTokenizer(vocab=vocab, model_max_length=64)
    size = {
        "vocab_size": len(vocab),
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "initializer_range": 0.2,
        "pad_token_id": 1,
    }
    models = {
        "retriever": MPNetModel(MPNetConfig(**size)),
        "reranker": BertForSequenceClassification(BertConfig(num_labels=1, **size)),
    }
    for name, model in models.items():
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)


def sentence(shortest, longest):
    return " ".join(random.choices(WORDS, k=random.randint(shortest, longest)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", type=int, default=49)
    parser.add_argument("--questions", type=int, default=6)
    parser.add_argument("--top-k", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--backend", default="eager")
    args = parser.parse_args()

    random.seed(5)
    torch.manual_seed(5)
    with tempfile.TemporaryDirectory() as folder:
        save_checkpoints(Path(folder))
        retriever = SentenceTransformer(f"{folder}/retriever", device="cpu")
        reranker = CrossEncoder(f"{folder}/reranker", device="cpu")
    retriever.compile(backend=args.backend)
    reranker.compile(backend=args.backend)

    sections = [sentence(10, 40) for _ in range(args.sections)]
    index = retriever.encode_document(sections, batch_size=args.batch_size, convert_to_tensor=True)
    print(f"OUT indexed {index.shape[0]} sections")

    for number in range(args.questions):
        question = sentence(3, 10)
        embedding = retriever.encode_query(question, convert_to_tensor=True)
        hits = [hit["corpus_id"] for hit in util.semantic_search(embedding, index, top_k=args.top_k)[0]]
        best = reranker.rank(question, [sections[hit] for hit in hits], top_k=1)[0]
        print(f"OUT question {number} candidates {hits} section {hits[best['corpus_id']]} score {best['score']:.3f}")


if __name__ == "__main__":
    main()
