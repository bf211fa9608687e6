"""Small copies of stock architectures, with random weights, and the calls that their users make."""

from collections.abc import Callable
from functools import partial
from typing import Any

import diffusers
import kornia
import timm
import torch
import transformers
from torch import nn

from tests.models.architectures import batch, build

Workload = Callable[[Callable[[Any], Any]], None]
"""Makes its calls, given the function to compile with."""
Inputs = Callable[[int, int], tuple[tuple[Any, ...], dict[str, Any]]]
"""The arguments and keywords of a call, for a number of rows and the position of a size in a rising series."""


def _uses(model: nn.Module, inputs: Inputs) -> dict[str, Workload]:
    @torch.no_grad()
    def inference(compile: Callable[[Any], Any]) -> None:
        compiled = compile(model.eval())
        for rows, size in ((3, 0), (3, 1), (3, 2), (1, 2), (3, 1)):
            args, keywords = inputs(rows, size)
            compiled(*args, **keywords)

    def training(compile: Callable[[Any], Any]) -> None:
        compiled, optimizer = compile(model.train()), torch.optim.SGD(model.parameters(), lr=1e-4)
        for _ in range(3):
            args, keywords = inputs(3, 0)
            result = compiled(*args, **keywords)
            (result if isinstance(result, torch.Tensor) else result[0]).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    return {"inference": inference} | ({"training": training} if list(model.parameters()) else {})


def _text(kind: str, generates: bool) -> dict[str, Workload]:
    model = build(kind)

    def generate(compile: Callable[[Any], Any]) -> None:
        heads = transformers.AutoModelForSeq2SeqLM if model.config.is_encoder_decoder else None
        writer = (heads or transformers.AutoModelForCausalLM).from_config(model.config).eval()
        writer.forward = compile(writer.forward)
        writer.generate(torch.randint(3, 128, (2, 5)), min_new_tokens=6, max_new_tokens=6, decoder_start_token_id=1)

    uses = _uses(model, lambda rows, size: ((), batch(model, rows, (11, 19, 26)[size])))
    return uses | ({"generate": generate} if generates else {})


def _images(model: nn.Module, sides: tuple[int, ...] = (32, 48, 64), depth: int = 3) -> dict[str, Workload]:
    return _uses(model, lambda rows, size: ((torch.rand(rows, depth, sides[size], sides[size]),), {}))


def _timm(name: str, **options: Any) -> dict[str, Workload]:
    return _images(timm.create_model(name, num_classes=4, **options), (64, 96, 128))


def _denoiser(model: nn.Module, **extras: Callable[[int], torch.Tensor]) -> dict[str, Workload]:
    def inputs(rows: int, size: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
        noise = torch.randn(rows, 4, 8 * (size + 1), 8 * (size + 1))
        return (noise,), {"timestep": torch.randint(9, (rows,))} | {name: make(rows) for name, make in extras.items()}

    return _uses(model, inputs)


def _prompt(rows: int) -> torch.Tensor:
    return torch.randn(rows, 7, 8)


_BLOCKS = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 4}
_UNET = {**_BLOCKS, "in_channels": 4, "out_channels": 4, "attention_head_dim": 4}
_CODER = {**_BLOCKS, "down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
_TRANSFORMER = {"num_layers": 1, "num_attention_heads": 2, "attention_head_dim": 4, "in_channels": 4, "sample_size": 8}
_ENCODERS = "bert roberta distilbert albert electra deberta-v2 longformer mpnet convbert roformer fnet mobilebert"
_WRITERS = (
    "t5 bart mt5 marian pegasus gpt2 gptj opt bloom llama qwen2 gemma2 phi mixtral jetmoe rwkv "
    "mistral gpt_neox falcon olmoe stablelm xglm"
)
_TIMM = "test_resnet test_efficientnet test_byobnet test_nfnet test_convnext test_mambaout resnet10t lcnet_035"

ARCHITECTURES: dict[str, Callable[[], dict[str, Workload]]] = {
    **{kind: partial(_text, kind, generates=False) for kind in _ENCODERS.split()},
    **{kind: partial(_text, kind, generates=True) for kind in _WRITERS.split()},
    **{name: partial(_timm, name) for name in _TIMM.split()},
    "vit": partial(_timm, "test_vit", dynamic_img_size=True, depth=2),
    "swin": partial(_timm, "swin_tiny_patch4_window7_224", depths=(2, 1), embed_dim=24, strict_img_size=False),
    "poolformer": lambda: _images(timm.models.MetaFormer(depths=(1, 1, 1, 1), dims=(8, 8, 8, 8), num_classes=4)),
    "pvt": partial(_timm, "pvt_v2_b0", depths=(1, 1, 1, 1)),
    "unet": lambda: _denoiser(
        diffusers.UNet2DModel(
            **_UNET, down_block_types=("DownBlock2D", "AttnDownBlock2D"), up_block_types=("AttnUpBlock2D", "UpBlock2D")
        )
    ),
    "conditioned_unet": lambda: _denoiser(
        diffusers.UNet2DConditionModel(
            **_UNET,
            cross_attention_dim=8,
            down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        ),
        encoder_hidden_states=_prompt,
    ),
    "dit": lambda: _denoiser(
        diffusers.DiTTransformer2DModel(**_TRANSFORMER), class_labels=lambda rows: torch.randint(9, (rows,))
    ),
    "pixart": lambda: _denoiser(
        diffusers.PixArtTransformer2DModel(**_TRANSFORMER, cross_attention_dim=8), encoder_hidden_states=_prompt
    ),
    "vae": lambda: _images(diffusers.AutoencoderKL(**_CODER), (8, 16, 24)),
    "vq": lambda: _images(diffusers.VQModel(**_CODER), (8, 16, 24)),
    "tiny_autoencoder": lambda: _images(
        diffusers.AutoencoderTiny(num_encoder_blocks=(1, 1, 1, 1), num_decoder_blocks=(1, 1, 1, 1)), (16, 24, 32)
    ),
    "canny": lambda: _images(kornia.filters.Canny()),
    "gaussian_blur": lambda: _images(kornia.filters.GaussianBlur2d(5, (1.5, 1.5))),
    "median_blur": lambda: _images(kornia.filters.MedianBlur(3)),
    "resize": lambda: _images(kornia.geometry.Resize(20, antialias=True)),
    "harris": lambda: _images(kornia.feature.CornerHarris(0.04), depth=1),
    "hardnet": lambda: _images(kornia.feature.HardNet(pretrained=False), (32, 32, 32), depth=1),
    "sift": lambda: _images(kornia.feature.SIFTDescriptor(32), (32, 32, 32), depth=1),
    "random_affine": lambda: _images(kornia.augmentation.RandomAffine(30)),
    "color_jitter": lambda: _images(kornia.augmentation.ColorJiggle(0.1, 0.1, 0.1, 0.1)),
}
