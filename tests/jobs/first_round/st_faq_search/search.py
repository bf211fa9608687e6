"""Index the FAQ and answer questions one at a time."""

import os

os.environ.setdefault("HF_HUB_OFFLINE", "1")

import argparse
import logging
import tempfile

import torch
from faq import ANSWERS, QUESTIONS
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
from transformers import BertConfig, BertModel, BertTokenizer

log = logging.getLogger("faq")
PROMPTS = {"query": "question: ", "document": "help article: "}


def build_encoder(folder):
    words = sorted(
        {word for text in ANSWERS + QUESTIONS for word in text.split()} | {"question", "help", "article", ":"}
    )
    vocab = {token: i for i, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    config = BertConfig(
        vocab_size=len(vocab),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=64,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    BertModel(config).save_pretrained(folder)
    BertTokenizer(vocab=vocab).save_pretrained(folder)
    modules = [Transformer(folder, max_seq_length=48), Pooling(32, "mean", include_prompt=False), Normalize()]
    return SentenceTransformer(modules=modules, prompts=PROMPTS, device="cpu")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=4)
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    log.setLevel(logging.INFO)

    torch.manual_seed(5)
    with tempfile.TemporaryDirectory() as folder:
        model = build_encoder(folder)
        model.compile(backend="eager", dynamic=True)

        index = model.encode_document(ANSWERS, batch_size=args.batch_size, convert_to_tensor=True)
        log.info("indexed %d answers", len(index))
        for question in QUESTIONS:
            score, best = model.similarity(model.encode_query(question, convert_to_tensor=True), index)[0].max(0)
            print(f"OUT {question!r} -> {int(best)} ({score:.3f})")


if __name__ == "__main__":
    main()
