"""Halves the sample rate of a clip with a custom operator and measures its loudness."""

import torch


@torch.library.custom_op("clips::decimate", mutates_args=())
def decimate(clip: torch.Tensor) -> torch.Tensor:
    return clip[:, ::2].clone()


@decimate.register_fake
def decimate_shape(clip):
    return clip.new_empty(clip.size(0), clip.size(1) // 2)


def loudness(clip):
    centred = clip - clip.mean(dim=1, keepdim=True)
    coarse = decimate(centred)
    return coarse.abs().amax(dim=1)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(loudness)
    for samples in (16, 24, 40, 25):
        print(compiled(torch.randn(2, samples)))


if __name__ == "__main__":
    program()
