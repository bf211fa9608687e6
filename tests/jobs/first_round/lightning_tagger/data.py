"""Synthetic slot-filling corpus: the tag of a word is a function of its id."""

import lightning as L
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

VOCAB, TAGS, IGNORE = 60, 5, -100


def make_sentences(count, seed):
    rng = torch.Generator().manual_seed(seed)
    lengths = torch.randint(4, 20, (count,), generator=rng).tolist()
    sentences = [torch.randint(1, VOCAB, (n,), generator=rng) for n in lengths]
    return [(words, words % TAGS) for words in sentences]


def collate(rows):
    words, tags = zip(*rows, strict=False)
    return pad_sequence(words, batch_first=True), pad_sequence(tags, batch_first=True, padding_value=IGNORE)


class SlotData(L.LightningDataModule):
    def __init__(self, batch_size):
        super().__init__()
        self.batch_size = batch_size

    def setup(self, stage):
        self.train_rows = make_sentences(48, seed=1)
        self.val_rows = make_sentences(16, seed=2)

    def train_dataloader(self):
        return DataLoader(self.train_rows, batch_size=self.batch_size, collate_fn=collate)

    def val_dataloader(self):
        return DataLoader(self.val_rows, batch_size=self.batch_size, collate_fn=collate)
