"""Real models from small configs, each with the calls that a user would make."""

import dataclasses
import functools
from collections.abc import Callable

import torch
import transformers
from torch import nn

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
TEXT = {**SMALL, "vocab_size": 128}


@dataclasses.dataclass
class Scenario:
    run: Callable
    """Makes the calls, given the function to compile with."""
    changed: str
    """A size that the first finding names."""
    same: dict
    """Sizes at which the last compile is reused."""
    other: dict
    """Sizes at which it is not."""
    verdict: str = "reuse"
    """At `same`. It is unknown where code that runs eagerly makes the tensors of later frames."""


def ids(batch, length):
    return torch.randint(3, 128, (batch, length))


def generate(model, compile):
    model.eval().forward = compile(model.forward)
    model.generate(ids(2, 5), max_new_tokens=5, min_new_tokens=5, do_sample=False, pad_token_id=0)


def gpt2(compile):
    config = transformers.GPT2Config(n_layer=2, n_embd=32, n_head=4, vocab_size=128, bos_token_id=1, eos_token_id=2)
    generate(transformers.GPT2LMHeadModel(config), compile)


def llama(compile):
    generate(transformers.LlamaForCausalLM(transformers.LlamaConfig(**TEXT, num_key_value_heads=2)), compile)


def distilgpt2(compile):
    generate(transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), compile)


@torch.no_grad()
def bert(compile):
    model = compile(transformers.BertModel(transformers.BertConfig(**TEXT)).eval())
    for length in (7, 12, 9):
        mask = torch.ones(3, length, dtype=torch.int64)
        mask[0, -2:] = 0
        model(input_ids=ids(3, length), attention_mask=mask)


@torch.no_grad()
def resnet(compile):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
    model = compile(transformers.ResNetModel(config).eval())
    for side in (32, 48):
        model(torch.randn(2, 3, side, side))


@torch.no_grad()
def vit(compile):
    model = compile(transformers.ViTModel(transformers.ViTConfig(**SMALL, image_size=32, patch_size=8)).eval())
    for side in (40, 48):
        model(torch.randn(2, 3, side, side), interpolate_pos_encoding=True)


class Experts(nn.Module):
    """Each expert gets however many tokens the router sends it."""

    def __init__(self):
        super().__init__()
        self.router, self.experts = nn.Linear(8, 3), nn.ModuleList(nn.Linear(8, 8) for _ in range(3))

    def forward(self, tokens):
        choice, result = self.router(tokens).argmax(-1), torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            (rows,) = torch.where(choice == number)
            result = result.index_add(0, rows, expert(tokens[rows]))
        return result


@torch.no_grad()
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def experts(compile):
    model = compile(Experts(), fullgraph=True)
    for count in (10, 14):
        model(torch.randn(count, 8))


@torch.no_grad()
def mixtral(compile):
    config = transformers.MixtralConfig(**TEXT, num_key_value_heads=2, num_local_experts=3, use_cache=False)
    model = compile(transformers.MixtralModel(config).eval())
    for length in (7, 12):
        model(input_ids=ids(2, length))


def training(compile):
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**TEXT, use_cache=False)).train()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    optimizer = torch.optim.AdamW(model.parameters(), lr=torch.tensor(1e-3))
    forward, step = compile(model), compile(optimizer.step)
    for length in (7, 12, 9):
        tokens = ids(2, length)
        with torch.autocast("cpu", torch.bfloat16):
            loss = forward(input_ids=tokens, labels=tokens.clone()).loss
        loss.backward()
        step()
        optimizer.zero_grad()


def text(*names, batch, length):
    return dict.fromkeys(names, (batch, length))


padded = functools.partial(text, "input_ids", "attention_mask")
labelled = functools.partial(text, "input_ids", "labels")
DECODING = ("input_ids.size(1)", {}, {"input_ids.size(0)": 3})

SCENARIOS = {
    "gpt2": Scenario(gpt2, *DECODING),
    "llama": Scenario(llama, *DECODING),
    "distilgpt2": Scenario(distilgpt2, *DECODING),
    "bert": Scenario(bert, "input_ids.size(1)", padded(batch=3, length=20), padded(batch=5, length=9)),
    "resnet": Scenario(resnet, "pixel_values.size(2)", {"pixel_values": (2, 3, 64, 64)}, {"pixel_values.size(0)": 3}),
    "vit": Scenario(vit, "pixel_values.size(2)", {"pixel_values": (2, 3, 64, 64)}, {"pixel_values.size(0)": 3}),
    "experts": Scenario(experts, "tokens.size(0)", {"tokens.size(0)": 30}, {"tokens.size(0)": 1}),
    "mixtral": Scenario(mixtral, "input_ids.size(1)", {}, {"input_ids.size(0)": 3}),
    "training": Scenario(
        training, "input_ids.size(1)", labelled(batch=2, length=20), labelled(batch=3, length=9), "unknown"
    ),
}
