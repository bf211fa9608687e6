"""Scores batches of requests with one base model and a LoRA adapter for each tenant."""

import argparse
import logging
import time
from collections import defaultdict
from pathlib import Path

import torch
import torch.nn.functional as F
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

log = logging.getLogger("tenants")
TENANTS = ["billing", "legal", "retail", "support", "travel"]
VOCAB = 96


def base_model():
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCAB,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
        use_cache=False,
    )
    return LlamaForCausalLM(config)


def publish_adapters(folder):
    """Stands in for the tenants' training runs."""
    for seed, tenant in enumerate(TENANTS, 1):
        model = base_model()
        torch.manual_seed(seed)
        config = LoraConfig(
            task_type="CAUSAL_LM", r=4, lora_alpha=8, target_modules=["q_proj", "v_proj"], init_lora_weights=False
        )
        get_peft_model(model, config).save_pretrained(folder / tenant)


def requests(count):
    rng = torch.Generator().manual_seed(21)
    for index in range(count):
        rows = int(torch.randint(2, 6, (), generator=rng))
        yield TENANTS[index * 2 % len(TENANTS)], torch.randint(VOCAB, (rows, 16), generator=rng)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=15)
    parser.add_argument("--adapters", type=Path, default=Path("adapters"))
    parser.add_argument("--backend", default="eager")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    publish_adapters(args.adapters)

    model = PeftModel.from_pretrained(base_model(), args.adapters / TENANTS[0], adapter_name=TENANTS[0])
    for tenant in TENANTS[1:]:
        model.load_adapter(args.adapters / tenant, adapter_name=tenant)
    model.eval()
    model = torch.compile(model, backend=args.backend)

    scores = defaultdict(list)
    for tenant, ids in requests(args.batches):
        started = time.perf_counter()
        model.set_adapter(tenant)
        with torch.no_grad():
            logits = model(input_ids=ids).logits
        losses = F.cross_entropy(logits[:, :-1].transpose(1, 2), ids[:, 1:], reduction="none")
        scores[tenant] += losses.mean(1).tolist()
        log.info("%s: %d rows in %.0f ms", tenant, len(ids), 1000 * (time.perf_counter() - started))

    for tenant, values in sorted(scores.items()):
        print(f"OUT {tenant} rows {len(values)} nll {sum(values) / len(values):.3f}")


if __name__ == "__main__":
    main()
