import torch
from torch import nn


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.key = nn.Linear(8, 8)

    def forward(self, x, history, position):
        fresh = self.key(x)
        begin = position[0]
        history[:, begin : begin + x.shape[1]] = fresh
        return x + (x @ history.transpose(1, 2)).softmax(dim=-1) @ history


layer = Layer()
layer.forward = torch.compile(layer.forward, backend="eager")
history = torch.zeros(2, 16, 8)
position = torch.zeros(2, dtype=torch.int32)
with torch.no_grad():
    for _ in range(3):
        out = layer(torch.randn(2, 4, 8), history, position)
        position += 4
print(out.shape)
