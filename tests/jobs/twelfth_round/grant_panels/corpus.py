import random

PANELS = {
    "ecology": ["wetland", "pollinator", "habitat", "species", "forest", "migration"],
    "materials": ["alloy", "polymer", "coating", "fatigue", "ceramic", "corrosion"],
    "history": ["archive", "medieval", "manuscript", "trade", "empire", "parish"],
    "computing": ["compiler", "network", "protocol", "cache", "proof", "storage"],
}
COMMON = ["we", "study", "the", "of", "new", "methods", "for", "survey", "and", "impact"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *COMMON, *(w for ws in PANELS.values() for w in ws)]


def proposals(count, seed):
    rng = random.Random(seed)
    texts, labels = [], []
    for index in range(count):
        label = index % len(PANELS)
        topical = list(PANELS.values())[label]
        words = rng.choices(topical, k=rng.randint(2, 5)) + rng.choices(COMMON, k=rng.randint(3, 12))
        rng.shuffle(words)
        texts.append(" ".join(words))
        labels.append(label)
    return {"sentence": texts, "label": labels}
