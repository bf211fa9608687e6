"""Fine-tunes a wav2vec 2.0 model to transcribe language learners' utterances into phonemes."""

import argparse
import itertools
import tempfile

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import Trainer, TrainingArguments, Wav2Vec2Config, Wav2Vec2FeatureExtractor, Wav2Vec2ForCTC, set_seed

PHONEMES = ["<blank>", "a", "e", "i", "o", "u", "s", "t"]
RATE = 4000


def utterances(count, seed):
    rng = np.random.default_rng(seed)
    examples = []
    for _ in range(count):
        labels = rng.integers(1, len(PHONEMES), size=rng.integers(3, 7))
        tones = [np.sin(2 * np.pi * 220 * label * np.arange(rng.integers(90, 130)) / RATE) for label in labels]
        audio = np.concatenate(tones)
        examples.append({"input_values": audio + rng.normal(0, 0.05, len(audio)), "labels": labels})
    return examples


class Collator:
    def __init__(self):
        self.extractor = Wav2Vec2FeatureExtractor(sampling_rate=RATE, return_attention_mask=True)

    def __call__(self, examples):
        audio = [example["input_values"] for example in examples]
        batch = self.extractor(audio, sampling_rate=RATE, padding=True, return_tensors="pt")
        labels = [torch.tensor(example["labels"]) for example in examples]
        return {**batch, "labels": pad_sequence(labels, batch_first=True, padding_value=-100)}


def edit_distance(left, right):
    row = list(range(len(right) + 1))
    for i, a in enumerate(left, 1):
        above, row = row, [i]
        for j, b in enumerate(right, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (a != b)))
    return row[-1]


def phoneme_error_rate(prediction):
    errors = total = 0
    for logits, labels in zip(prediction.predictions, prediction.label_ids, strict=True):
        heard = [phoneme for phoneme, _ in itertools.groupby(logits.argmax(-1)) if phoneme]
        said = labels[labels >= 0]
        errors += edit_distance(heard, said)
        total += len(said)
    return {"per": errors / total}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    set_seed(7)
    config = Wav2Vec2Config(
        vocab_size=len(PHONEMES),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        conv_dim=(16, 16),
        conv_kernel=(10, 8),
        conv_stride=(5, 4),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        feat_extract_norm="layer",
        do_stable_layer_norm=True,
        layerdrop=0.0,
        mask_time_prob=0.0,
        ctc_loss_reduction="mean",
        ctc_zero_infinity=True,
        pad_token_id=0,
    )
    model = Wav2Vec2ForCTC(config)
    model.freeze_feature_encoder()

    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            model=model,
            args=TrainingArguments(
                output_dir=folder,
                num_train_epochs=args.epochs,
                per_device_train_batch_size=8,
                per_device_eval_batch_size=8,
                learning_rate=5e-3,
                torch_compile=True,
                torch_compile_backend="eager",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
                use_cpu=True,
            ),
            data_collator=Collator(),
            train_dataset=utterances(32, seed=0),
            eval_dataset=utterances(16, seed=1),
            compute_metrics=phoneme_error_rate,
        )
        print(f"OUT train loss {trainer.train().training_loss:.3f}")
        metrics = trainer.evaluate()
    print(f"OUT eval loss {metrics['eval_loss']:.3f} phoneme error rate {metrics['eval_per']:.3f}")


if __name__ == "__main__":
    main()
