"""Inductor compiles all of these correctly, though none of its results is bit for bit that of eager mode."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import compdbg
from compdbg.compilers.pytorch.check.tolerance import differences
from tests.support import needs_all_hooks

pytestmark = needs_all_hooks


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8))
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        x = self.stem(x)
        return self.head((x + self.block(x)).relu().mean((2, 3)))


class Router(nn.Module):
    """Rounding can send a token to another expert."""

    def __init__(self):
        super().__init__()
        self.gate, self.experts = nn.Linear(16, 8), nn.Embedding(8, 16)

    def forward(self, x):
        scores = (self.gate(x).tanh() * 3 + 1).softmax(-1)
        weights, chosen = scores.topk(2)
        return (self.experts(chosen) * weights[..., None]).sum(-2) * x, scores.argmax(-1)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(16, 48)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        scores = q @ k.mT / 4 + torch.full((x.size(1),) * 2, -1e9).triu(1)
        return scores.softmax(-1) @ v, scores


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class DropPath(nn.Module):
    """So rare that two eager runs would mostly agree, as if nothing were random."""

    def forward(self, x):
        return x + x.sin() * x.new_empty(x.size(0), 1).bernoulli_(0.9)


def mlp(*middle):
    return nn.Sequential(nn.Linear(32, 64), *middle, nn.Linear(64, 8))


def encoder():
    return nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True, activation="gelu")


def quantized(x):
    scale = x.abs().amax() / 127
    return (x / scale).round() * scale, (x * 10).floor().long()


def cancelling(x):
    return x.sum(), (x - x.mean()).sum(), (x * x).mean() - x.mean() ** 2, x.cumsum(0)[-1]


BFLOAT, HALF, SINGLE = torch.bfloat16, torch.float16, torch.float32
MODELS = {
    "dropout": (lambda: mlp(nn.ReLU(), nn.Dropout(0.3)), (16, 32), SINGLE, "train"),
    "dropout before batch norm": (
        lambda: mlp(nn.Dropout(0.2, inplace=True), nn.BatchNorm1d(64)),
        (16, 32),
        SINGLE,
        "train",
    ),
    "rare drop path": (DropPath, (4, 8), SINGLE, "train"),
    "batch norm": (Residual, (4, 3, 8, 8), SINGLE, "train"),
    "bfloat16": (lambda: mlp(nn.LayerNorm(64), nn.ReLU()), (256, 32), BFLOAT, "train"),
    "bfloat16 batch norm": (Residual, (8, 3, 8, 8), BFLOAT, "train"),
    "autocast": (lambda: mlp(nn.GELU()), (64, 32), SINGLE, "autocast"),
    "transformer with dropout": (encoder, (2, 6, 16), SINGLE, "train"),
    "routing in bfloat16": (Router, (512, 16), BFLOAT, "infer"),
    "masked attention": (Attention, (2, 12, 16), SINGLE, "infer"),
    "float16": (lambda: mlp(nn.SiLU(), nn.Softmax(-1)), (64, 32), HALF, "infer"),
    "rounding": (lambda: Lambda(quantized), (20000,), BFLOAT, "infer"),
    "long sums": (lambda: Lambda(cancelling), (1_000_000,), SINGLE, "infer"),
    "uninitialized": (lambda: Lambda(lambda x: (x + 1, torch.empty_like(x))), (100,), SINGLE, "infer"),
}


def steps(model, shape, dtype, mode):
    optimizer = torch.optim.SGD([*model.parameters(), torch.zeros(1)], lr=0.05)
    compiled = torch.compile(model)
    for _ in range(3):
        x = torch.randn(shape, dtype=dtype, requires_grad=mode != "infer")
        with torch.inference_mode(mode == "infer"), torch.autocast("cpu", enabled=mode == "autocast"):
            result = compiled(x)
        if mode != "infer":
            F.mse_loss(result.float(), torch.ones(result.shape)).backward()
            optimizer.step()
            optimizer.zero_grad()


LONG = ("transformer with dropout", "bfloat16 batch norm", "batch norm", "autocast", "routing in bfloat16")


@pytest.mark.parametrize("name", [pytest.param(each, marks=[pytest.mark.slow] * (each in LONG)) for each in MODELS])
def test_a_healthy_model_is_compared_and_raises_no_alarm(name):
    make, shape, dtype, mode = MODELS[name]
    torch.manual_seed(0)
    with compdbg.record(check=True) as recording:
        steps(make().to(dtype), shape, dtype, mode)
    assert [finding.message for finding in recording.findings] == []
    about_the_check = [note for note in recording.run.notes if "eager mode" in note or "compdbg failed" in note]
    if name in ("dropout", "transformer with dropout"):
        assert any("in a copy of the graph that is given eager mode's" in note for note in about_the_check)
        assert all("draws" in note and "random numbers" in note for note in about_the_check)
    else:
        assert about_the_check == []


@pytest.mark.parametrize("garbage", [float("nan"), 1.0, 0.0, float("inf")])
def test_uninitialized_memory_is_no_difference_whatever_it_held(garbage):
    def rerun(arithmetic):
        with arithmetic:
            return {"it": torch.empty(4)}

    assert differences({"it": torch.full((4,), 1e31)}, {"it": torch.full((4,), garbage)}, ["it"], rerun) == []
