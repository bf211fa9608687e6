import torch
from torch import nn


class Painter(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.Linear(8, 8)
        self.finish = nn.Linear(8, 8)

    def forward(self, x):
        return self.finish(self.attend(x).tanh())


class Studio(nn.Module):
    def __init__(self):
        super().__init__()
        self.painter = Painter()

    @torch.no_grad()
    def apply_style(self, style):
        for name, weight in self.named_parameters():
            if name in style:
                up, down = style[name]
                weight.add_(up @ down)

    @torch.no_grad()
    def render(self, noise):
        return self.painter(noise)


torch.manual_seed(0)
style = {"painter.attend.weight": (torch.randn(8, 2), torch.randn(2, 8))}
noise = torch.randn(1, 8)
studio = Studio()
studio.painter = torch.compile(studio.painter, backend="eager")
print(studio.render(noise).sum())
studio.apply_style(style)
print(studio.render(noise).sum())
