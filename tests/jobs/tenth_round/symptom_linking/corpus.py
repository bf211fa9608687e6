"""Made-up complaints, each labelled with the concept that it mentions, and a tokenizer for them."""

import random

from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

CONCEPTS = [
    ["cephalalgia", "headache", "pounding head", "sore temples"],
    ["dyspnoea", "short of breath", "winded", "cannot get air"],
    ["pyrexia", "fever", "burning up", "high temperature"],
    ["pruritus", "itching", "scratchy skin", "itchy all over"],
    ["vertigo", "dizzy", "room spinning", "off balance"],
    ["emesis", "vomiting", "throwing up", "being sick"],
]
OPENINGS = ["", "patient reports", "complains of", "says she has been", "mild"]
ENDINGS = ["", "since monday", "at night", "for two days after meals", "on and off"]


def complaints(count, seed):
    rng = random.Random(seed)
    labels = [index % len(CONCEPTS) for index in range(count)]
    texts = [f"{rng.choice(OPENINGS)} {rng.choice(CONCEPTS[each])} {rng.choice(ENDINGS)}".strip() for each in labels]
    return {"sentence": texts, "label": labels}


def build_tokenizer():
    phrases = [*OPENINGS, *ENDINGS, *(name for names in CONCEPTS for name in names)]
    words = ["[PAD]", "[UNK]", "[CLS]", *sorted(set(" ".join(phrases).split()))]
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing(single="[CLS] $A", special_tokens=[("[CLS]", 2)])
    return PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]", cls_token="[CLS]")
