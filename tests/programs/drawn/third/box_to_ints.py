"""A detector turns each box into Python ints to resize a mask to it."""

import torch
import torch.nn.functional as F


def fit_mask(mask, box):
    width = int(box[2] - box[0])
    height = int(box[3] - box[1])
    return F.interpolate(mask.sigmoid(), size=(height, width), mode="bilinear")


def program():
    torch.manual_seed(0)
    compiled = torch.compile(fit_mask, backend="eager")
    for i in range(12):
        box = torch.tensor([1, 2, 10 + 3 * i, 14 + 2 * i])
        pasted = compiled(torch.randn(1, 1, 7, 7), box)
    print(pasted.shape)


if __name__ == "__main__":
    program()
