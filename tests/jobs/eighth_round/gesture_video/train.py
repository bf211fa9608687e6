"""Pretrain VideoMAE on clips of hand swipes with the transformers Trainer."""

import argparse
import tempfile

import torch
from torch.utils.data import Dataset
from transformers import Trainer, TrainingArguments, VideoMAEConfig, VideoMAEForPreTraining, set_seed

FRAMES, SIZE, PATCH, TUBELET = 4, 16, 4, 2
DIRECTIONS = [(1, 0), (-1, 0), (0, 1), (0, -1)]


class Swipes(Dataset):
    def __init__(self, size, seed, mask_ratio):
        self.size = size
        self.seed = seed
        self.mask_ratio = mask_ratio

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        rng = torch.Generator().manual_seed(self.seed + index)
        dx, dy = DIRECTIONS[index % len(DIRECTIONS)]
        x, y = 5 + 6 * torch.rand(2, generator=rng)
        rows, columns = torch.meshgrid(torch.arange(SIZE), torch.arange(SIZE), indexing="ij")
        frames = [
            torch.exp(-((columns - x - 1.5 * dx * t) ** 2 + (rows - y - 1.5 * dy * t) ** 2) / 18) for t in range(FRAMES)
        ]
        clip = torch.stack(frames)[:, None] * torch.tensor([0.9, 0.7, 0.6])[:, None, None]
        clip += 0.01 * torch.randn(clip.shape, generator=rng)

        patches = (SIZE // PATCH) ** 2
        tube = torch.randperm(patches, generator=rng) < int(self.mask_ratio * patches)
        return {"pixel_values": (clip - 0.45) / 0.225, "bool_masked_pos": tube.repeat(FRAMES // TUBELET)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--mask-ratio", type=float, default=0.75)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    set_seed(0)
    config = VideoMAEConfig(
        image_size=SIZE,
        patch_size=PATCH,
        num_frames=FRAMES,
        tubelet_size=TUBELET,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        decoder_hidden_size=32,
        decoder_num_hidden_layers=1,
        decoder_num_attention_heads=2,
        decoder_intermediate_size=64,
    )
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            model=VideoMAEForPreTraining(config),
            args=TrainingArguments(
                output_dir=folder,
                num_train_epochs=args.epochs,
                per_device_train_batch_size=8,
                per_device_eval_batch_size=8,
                learning_rate=5e-3,
                lr_scheduler_type="cosine",
                warmup_steps=2,
                label_names=["bool_masked_pos"],
                prediction_loss_only=True,
                eval_strategy="epoch",
                logging_strategy="epoch",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
                use_cpu=True,
                torch_compile=True,
                torch_compile_backend=args.backend,
            ),
            train_dataset=Swipes(60, 0, args.mask_ratio),
            eval_dataset=Swipes(16, 1000, args.mask_ratio),
        )
        trainer.train()

    for entry in trainer.state.log_history:
        for key in ("loss", "eval_loss"):
            if key in entry:
                print(f"OUT step {entry['step']} {key} {entry[key]:.3f}")


if __name__ == "__main__":
    main()
