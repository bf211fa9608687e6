"""Scores how well each caption matches the image at the same position."""

import torch
import torch.nn.functional as F


def similarities(captions, images):
    captions = F.normalize(captions, dim=1)
    images = F.normalize(images, dim=1)
    return captions @ images.t()


def margins(*, captions, images):
    scores = similarities(captions, images) * 10
    best = scores.amax()
    matched = scores.diagonal()
    gap = best - matched
    return gap.clamp(max=5.0)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(margins, dynamic=True)
    for captions, images in ((5, 9), (6, 11), (7, 7), (12, 6)):
        compiled(captions=torch.randn(captions, 4), images=torch.randn(images, 4))


if __name__ == "__main__":
    program()
