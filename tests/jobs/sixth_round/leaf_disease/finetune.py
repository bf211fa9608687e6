"""LoRA fine-tuning of a ViT on photos of leaves, with mixup."""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader, TensorDataset
from transformers import ViTConfig, ViTForImageClassification, set_seed

LABELS = ["healthy", "rust", "blight", "mildew"]


def make_photos(count, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(len(LABELS), (count,), generator=generator)
    tint = torch.tensor([[0.0, 0.6, 0.0], [0.8, 0.2, -0.4], [-0.5, -0.5, -0.5], [0.6, 0.6, 0.6]])[labels]
    spots = torch.rand(count, 1, 16, 16, generator=generator) < 0.3
    return TensorDataset(
        spots * tint[..., None, None] + 0.3 * torch.randn(count, 3, 16, 16, generator=generator), labels
    )


def build_model():
    config = ViTConfig(
        image_size=16,
        patch_size=8,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        id2label=dict(enumerate(LABELS)),
    )
    lora = LoraConfig(r=4, lora_alpha=16, target_modules=["q_proj", "v_proj"], modules_to_save=["classifier"])
    return get_peft_model(ViTForImageClassification(config), lora)


def mixup(photos, labels, rng, alpha=0.4):
    share = rng.beta(alpha, alpha)
    return share * photos + (1 - share) * photos.flip(0), labels, labels.flip(0), share


@torch.compile
def train_step(model, optimizer, photos, first, second, share):
    logits = model(pixel_values=photos).logits
    loss = share * F.cross_entropy(logits, first) + (1 - share) * F.cross_entropy(logits, second)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


@torch.no_grad()
def accuracy(model, loader):
    model.eval()
    right = sum((model(pixel_values=photos).logits.argmax(-1) == labels).sum().item() for photos, labels in loader)
    return right / len(loader.dataset)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--lr", type=float, default=5e-3)
    args = parser.parse_args()

    set_seed(5)
    rng = np.random.default_rng(5)
    train = DataLoader(make_photos(160, seed=0), batch_size=16, shuffle=True)
    val = DataLoader(make_photos(60, seed=1), batch_size=16)
    model = build_model()
    print("OUT trainable {} of {}".format(*model.get_nb_trainable_parameters()))
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=args.lr)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.7)

    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for photos, labels in train:
            total += train_step(model, optimizer, *mixup(photos, labels, rng))
        scheduler.step()
        print(f"OUT epoch {epoch} loss {total / len(train):.3f} accuracy {accuracy(model, val):.2f}")


if __name__ == "__main__":
    main()
