"""Label each pixel of a bar chart as background, axis, bar or legend."""

import argparse
import tempfile

import torch
import torch.nn.functional as F
from transformers import SegformerConfig, SegformerForSemanticSegmentation, Trainer, TrainingArguments, set_seed

LABELS = ["background", "axis", "bar", "legend"]
COLOURS = torch.tensor([[1.0, 1.0, 1.0], [0.1, 0.1, 0.1], [0.2, 0.4, 0.9], [0.9, 0.6, 0.2]])


def draw_chart(size=32):
    labels = torch.zeros(size, size, dtype=torch.long)
    labels[:, :2] = labels[-2:] = 1
    for left in range(4, size - 4, 8):
        labels[int(torch.randint(8, size - 6, ())) : -2, left : left + 5] = 2
    if torch.rand(()) < 0.3:
        labels[1:6, -10:-2] = 3
    pixels = COLOURS[labels].permute(2, 0, 1) + 0.05 * torch.randn(3, size, size)
    return {"pixel_values": pixels, "labels": labels}


class ChartSegmenter(SegformerForSemanticSegmentation):
    """Segformer trained on cross-entropy plus the Dice loss of the classes in the batch."""

    def forward(self, pixel_values, labels=None):
        logits = super().forward(pixel_values).logits
        logits = F.interpolate(logits, size=pixel_values.shape[-2:], mode="bilinear", align_corners=False)
        if labels is None:
            return {"logits": logits}
        probabilities = logits.softmax(dim=1)
        scores = []
        for label in labels.unique():
            truth = (labels == label).float()
            predicted = probabilities[:, label]
            scores.append((2 * (predicted * truth).sum() + 1) / (predicted.sum() + truth.sum() + 1))
        loss = F.cross_entropy(logits, labels) + 1 - torch.stack(scores).mean()
        return {"loss": loss, "logits": logits}


def compute_metrics(prediction):
    return {"accuracy": (prediction.predictions.argmax(1) == prediction.label_ids).mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--backend", default="eager")
    args = parser.parse_args()

    set_seed(4)
    config = SegformerConfig(
        num_encoder_blocks=2,
        depths=[1, 1],
        sr_ratios=[2, 1],
        hidden_sizes=[16, 32],
        patch_sizes=[3, 3],
        strides=[2, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
        decoder_hidden_size=16,
        id2label=dict(enumerate(LABELS)),
    )
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            model=ChartSegmenter(config),
            args=TrainingArguments(
                output_dir=folder,
                num_train_epochs=args.epochs,
                per_device_train_batch_size=args.batch_size,
                per_device_eval_batch_size=args.batch_size,
                learning_rate=1e-2,
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
                use_cpu=True,
                torch_compile=True,
                torch_compile_backend=args.backend,
            ),
            train_dataset=[draw_chart() for _ in range(32)],
            eval_dataset=[draw_chart() for _ in range(8)],
            compute_metrics=compute_metrics,
        )
        print(f"OUT train loss {trainer.train().training_loss:.2f}")
        metrics = trainer.evaluate()
    print(f"OUT eval loss {metrics['eval_loss']:.1f} pixel accuracy {metrics['eval_accuracy']:.2f}")


if __name__ == "__main__":
    main()
