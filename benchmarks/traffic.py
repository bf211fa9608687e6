"""Holds forecasts and maps of real models against plain torch.

python -m benchmarks.traffic [NAME ...]
"""

import functools
import random
import sys
import time

import torch
import transformers

from tests.compilers.pytorch.forecast.workloads import SMALL, Workload, disagreement
from tests.models.architectures import build

CALLS, POINTS = 2000, 50


def text(rows: int, length: int) -> dict:
    return {"input_ids": torch.randint(3, 128, (rows, length)), "attention_mask": torch.ones(rows, length).long()}


def translation(rows: int, length: int) -> dict:
    return text(rows, length) | {"decoder_input_ids": torch.randint(3, 128, (rows, 5)), "use_cache": False}


def decoding(rows: int, length: int) -> dict:
    cache = transformers.DynamicCache()
    for layer in range(2):
        cache.update(torch.randn(rows, 2, length, 16), torch.randn(rows, 2, length, 16), layer)
    return text(rows, 1) | {"attention_mask": torch.ones(rows, length + 1).long(), "past_key_values": cache}


def unet() -> torch.nn.Module:
    import diffusers

    blocks = {"down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"), "up_block_types": ("UpBlock2D",) * 2}
    sizes = {"block_out_channels": (8, 16), "norm_num_groups": 4, "cross_attention_dim": 12, "attention_head_dim": 2}
    return diffusers.UNet2DConditionModel(layers_per_block=1, **blocks, **sizes).eval()


def denoising(rows: int, height: int) -> dict:
    noise, prompt = torch.randn(rows, 4, height, 10), torch.randn(rows, 7, 12)
    return {"sample": noise, "timestep": torch.full((rows,), 10), "encoder_hidden_states": prompt}


TEXTS = {"input_ids.size(0)": range(1, 9), "input_ids.size(1)": range(3, 65)}
CACHED = {"input_ids.size(0)": range(1, 9), "past_key_values.layers[0].keys.size(2)": range(3, 65)}
MODELS = {
    "bert": Workload(functools.partial(build, "bert"), text, TEXTS),
    "t5": Workload(functools.partial(build, "t5"), translation, TEXTS),
    "gpt2": Workload(functools.partial(build, "gpt2"), lambda *sizes: text(*sizes) | {"use_cache": False}, TEXTS),
}
FORECASTS = {**SMALL, "with Inductor": SMALL["two sizes"]._replace(options={"backend": "inductor"}), **MODELS}
MAPS = {
    "bert": MODELS["bert"],
    "t5": MODELS["t5"],
    "llama": Workload(functools.partial(build, "llama"), decoding, CACHED),
    "unet": Workload(unet, denoising, {"sample.size(0)": range(1, 9), "sample.size(2)": range(6, 25, 2)}),
}


def forecast(workload: Workload) -> str | None:
    rows = workload.traffic(CALLS)
    found = workload.recording().forecast(rows)
    print(f"    {found.headline}; warm-up of {len(found.warmup)}")
    return disagreement(workload, rows, found)


def size_map(workload: Workload) -> str | None:
    """With no tie given. torch judges whether each sampled point reuses a compile, and eager mode whether it works."""
    model = workload.build()
    recording = workload._replace(build=lambda: model).recording(2)
    found = recording.explore(dict(workload.columns))
    print("    " + str(found).replace("\n", "\n    "))
    compiled = torch.compile(model, backend="eager")
    for row in random.Random(0).sample(workload.traffic(CALLS), POINTS):
        try:
            with torch.compiler.set_stance("fail_on_recompile"):
                workload.call(compiled, row)
            verdict = "reuse"
        except RuntimeError:
            workload.call(model, row)
            verdict = "recompile"
        if ((region := found.at(row)).verdict, region.outcome) != (verdict, "ok"):
            return f"at {row} the map has {region.verdict} and {region.outcome}, and torch {verdict}"
    return None


if __name__ == "__main__":
    wrong = 0
    for judge, workloads in ((forecast, FORECASTS), (size_map, MAPS)):
        for name in (each for each in workloads if each in sys.argv[1:] or not sys.argv[1:]):
            started = time.perf_counter()
            flaw = judge(workloads[name])
            print(
                f"{judge.__name__} of {name}: {flaw or 'as torch'} ({time.perf_counter() - started:.0f} s)", flush=True
            )
            wrong += flaw is not None
    sys.exit(wrong)
