"""A BERT encoder with a tagging head and a class-balanced loss."""

import torch
import torch.nn.functional as F
from torch import nn
from transformers import BertConfig, BertModel

IGNORE = -100


class Tagger(nn.Module):
    def __init__(self, vocab_size, num_tags):
        super().__init__()
        config = BertConfig(
            vocab_size=vocab_size,
            hidden_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=64,
            max_position_embeddings=64,
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
        )
        self.num_tags = num_tags
        self.encoder = BertModel(config, add_pooling_layer=False)
        self.head = nn.Linear(config.hidden_size, num_tags)

    def balanced_loss(self, logits, labels):
        """The mean, over the tags in the batch, of each tag's mean loss."""
        losses = F.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="none")
        per_tag = []
        for tag in range(self.num_tags):
            chosen = labels == tag
            if chosen.any():
                per_tag.append(losses[chosen].mean())
        return torch.stack(per_tag).mean()

    def forward(self, input_ids, attention_mask, labels):
        hidden = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        logits = self.head(hidden)
        return {"loss": self.balanced_loss(logits.flatten(0, 1), labels.flatten()), "logits": logits}
