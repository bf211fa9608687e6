"""Reports the peak of an image, then pools it to 4 by 4 with a window that grows with the image."""

import torch
import torch.nn.functional as F


def summarize(image):
    bright = image.abs()
    print("peak", bright.max())
    window = bright.size(-1) // 16
    pooled = F.fractional_max_pool2d(bright, window, output_size=4)
    return pooled.clamp(min=0)


def program():
    torch.manual_seed(0)
    compiled = torch.compile(summarize)
    for side in (32, 12):
        print(compiled(torch.randn(1, 2, side, side)).shape)


if __name__ == "__main__":
    program()
