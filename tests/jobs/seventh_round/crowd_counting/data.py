import lightning as L
import torch
from torch.utils.data import DataLoader, TensorDataset

SIZE = 32


def render(count, seed):
    """Overhead frames of a platform, each with a map that has a 1 at every head."""
    rng = torch.Generator().manual_seed(seed)
    axis = torch.arange(SIZE)
    frames, heads = torch.zeros(count, 1, SIZE, SIZE), torch.zeros(count, 1, SIZE, SIZE)
    for i in range(count):
        people = int(torch.randint(0, 25, (1,), generator=rng))
        for y, x in torch.randint(0, SIZE, (people, 2), generator=rng).tolist():
            frames[i, 0] += torch.exp(-((axis[:, None] - y) ** 2 + (axis[None] - x) ** 2) / 3)
            heads[i, 0, y, x] += 1
    return TensorDataset(frames + 0.05 * torch.randn(frames.shape, generator=rng), heads)


class PlatformData(L.LightningDataModule):
    def __init__(self, batch_size=16):
        super().__init__()
        self.batch_size = batch_size

    def setup(self, stage):
        self.train_set, self.val_set = render(128, seed=1), render(32, seed=2)

    def train_dataloader(self):
        return DataLoader(self.train_set, self.batch_size, shuffle=True, generator=torch.Generator().manual_seed(0))

    def val_dataloader(self):
        return DataLoader(self.val_set, self.batch_size)
