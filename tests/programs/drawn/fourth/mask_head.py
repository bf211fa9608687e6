import torch
from torch import nn


class MaskHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.queries = nn.Parameter(torch.randn(1, 3, 16))
        self.mix = nn.Linear(16, 16)

    def forward(self, pixels, clicks):
        tokens = self.queries.expand(pixels.shape[0], -1, -1)
        if clicks.sum().item() != 0:
            tokens = torch.cat([tokens, clicks], dim=1)
        return self.mix(tokens)[:, :3] @ pixels.transpose(1, 2)


torch.manual_seed(0)
head = MaskHead().eval()
example = (torch.randn(2, 64, 16), torch.randn(2, 2, 16))
print(head(*example).shape)
program = torch.export.export(head, example)
print(program.module()(*example).shape)
