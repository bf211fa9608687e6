"""An image routine from NumPy is wrapped as a custom op and used in a compiled function."""

import numpy as np
import torch


@torch.library.custom_op("imaging::cut", mutates_args=())
def cut(image: torch.Tensor, size: int) -> torch.Tensor:
    pixels = image.permute(1, 2, 0).numpy()
    patch = np.array(pixels[:size, :size], order="C")
    return torch.from_numpy(patch).permute(2, 0, 1)


@cut.register_fake
def cut_fake(image, size):
    return image.new_empty(image.shape[0], size, size)


def thumbnail(image):
    return cut(image, 6) * 255


def program():
    torch.manual_seed(0)
    image = torch.rand(3, 16, 16)
    print(thumbnail(image).sum())
    print(torch.compile(thumbnail, fullgraph=True)(image).sum())


if __name__ == "__main__":
    program()
