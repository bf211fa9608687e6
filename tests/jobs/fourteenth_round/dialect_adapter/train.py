"""Adapt a speech encoder to tell regional dialects apart, with LoRA."""

import argparse
import math

import torch
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader
from transformers import (
    Wav2Vec2FeatureExtractor,
    WavLMConfig,
    WavLMForSequenceClassification,
    get_linear_schedule_with_warmup,
    set_seed,
)

DIALECTS = ["northern", "coastal", "midland", "island"]
RATE = 8000


def make_clips(count):
    clips = []
    for index in range(count):
        label = index % len(DIALECTS)
        time = torch.arange(int(torch.randint(900, 1600, ()))) / RATE
        audio = torch.sin(2 * math.pi * 300 * (label + 1) * time) + 0.3 * torch.randn(len(time))
        clips.append({"audio": audio.numpy(), "label": label})
    return clips


def build_model(rank):
    config = WavLMConfig(
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        conv_dim=(16, 16),
        conv_kernel=(10, 8),
        conv_stride=(5, 8),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        classifier_proj_size=16,
        layerdrop=0.0,
        mask_time_prob=0.0,
        num_labels=len(DIALECTS),
    )
    model = WavLMForSequenceClassification(config)
    model.freeze_feature_encoder()
    lora = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=["intermediate_dense", "output_dense"],
        modules_to_save=["projector", "classifier"],
    )
    return get_peft_model(model, lora)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--rank", type=int, default=4)
    parser.add_argument("--lr", type=float, default=1e-2)
    parser.add_argument("--backend", default="eager")
    args = parser.parse_args()

    set_seed(2)
    extractor = Wav2Vec2FeatureExtractor(sampling_rate=RATE, return_attention_mask=True)

    def collate(clips):
        batch = extractor([clip["audio"] for clip in clips], sampling_rate=RATE, padding=True, return_tensors="pt")
        batch["labels"] = torch.tensor([clip["label"] for clip in clips])
        return batch

    train = DataLoader(make_clips(48), batch_size=args.batch_size, shuffle=True, collate_fn=collate)
    test = DataLoader(make_clips(16), batch_size=args.batch_size, collate_fn=collate)
    model = torch.compile(build_model(args.rank), backend=args.backend)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=args.lr)
    schedule = get_linear_schedule_with_warmup(optimizer, 2, args.epochs * len(train))

    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for batch in train:
            loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            total += loss.item()
        model.eval()
        correct = 0
        for batch in test:
            with torch.no_grad():
                correct += (model(**batch).logits.argmax(-1) == batch["labels"]).sum().item()
        print(f"OUT epoch {epoch} loss {total / len(train):.3f} correct {correct} of {len(test.dataset)}")


if __name__ == "__main__":
    main()
