"""Fits LoRA adapters on a small T5 with the transformers Trainer, to rewrite free-form dates as ISO 8601."""

import argparse
import datetime
import logging
import random
import tempfile

import torch
import torch.nn.functional as F
from peft import LoraConfig, TaskType, get_peft_model
from transformers import ByT5Tokenizer, T5Config, T5ForConditionalGeneration, Trainer, TrainingArguments, set_seed

FORMATS = ["%d %B %Y", "%A, %B %d, %Y", "%d/%m/%y", "%b %d %Y"]
logger = logging.getLogger("date_normaliser")
tokenizer = ByT5Tokenizer()


def make_examples(count, seed):
    rng = random.Random(seed)
    days = [datetime.date(2000, 1, 1) + datetime.timedelta(rng.randrange(9000)) for _ in range(count)]
    return [
        {
            "input_ids": tokenizer(day.strftime(rng.choice(FORMATS)), padding="max_length", max_length=32).input_ids,
            "labels": tokenizer(day.isoformat()).input_ids,
        }
        for day in days
    ]


def collate(examples):
    input_ids = torch.tensor([each["input_ids"] for each in examples])
    labels = torch.tensor([each["labels"] for each in examples])
    return {"input_ids": input_ids, "attention_mask": (input_ids != tokenizer.pad_token_id).long(), "labels": labels}


class DigitWeightedTrainer(Trainer):
    """The dashes are trivial to predict, so they count for less than the digits."""

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        weight = torch.ones(outputs.logits.size(-1))
        weight[tokenizer.convert_tokens_to_ids("-")] = 0.2
        loss = F.cross_entropy(outputs.logits.transpose(1, 2), inputs["labels"], weight=weight)
        return (loss, outputs) if return_outputs else loss


class ActivationMonitor:
    """Keeps the peak activation of each feed-forward layer, to tell whether the adapter is safe to serve in fp16."""

    def __init__(self, model):
        self.peaks = {}
        for name, module in model.named_modules():
            if name.endswith("DenseReluDense"):
                module.register_forward_hook(self.watch(name))

    def watch(self, name):
        def hook(module, args, output):
            self.peaks[name] = max(self.peaks.get(name, 0.0), output.detach().abs().max().item())

        return hook

    def report(self):
        for name, peak in self.peaks.items():
            logger.info("%s peaks at %.2f", name, peak)
        return max(self.peaks.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--rank", type=int, default=4)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)

    set_seed(0)
    config = T5Config(
        vocab_size=len(tokenizer),
        d_model=32,
        d_kv=16,
        d_ff=64,
        num_layers=1,
        num_heads=2,
        dropout_rate=0.0,
        decoder_start_token_id=tokenizer.pad_token_id,
    )
    lora = LoraConfig(task_type=TaskType.SEQ_2_SEQ_LM, r=args.rank, lora_alpha=16, target_modules=["q", "v"])
    model = get_peft_model(T5ForConditionalGeneration(config), lora)
    monitor = ActivationMonitor(model)

    with tempfile.TemporaryDirectory() as output_dir:
        trainer = DigitWeightedTrainer(
            model=model,
            args=TrainingArguments(
                output_dir=output_dir,
                max_steps=args.steps,
                per_device_train_batch_size=8,
                learning_rate=3e-3,
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
                use_cpu=True,
                torch_compile=True,
            ),
            train_dataset=make_examples(64, seed=1),
            data_collator=collate,
        )
        print(f"OUT train loss {trainer.train().training_loss:.3f}")
    print(f"OUT peak activation {monitor.report():.2f}")


if __name__ == "__main__":
    main()
