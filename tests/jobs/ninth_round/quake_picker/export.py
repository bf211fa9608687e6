"""Train a picker of earthquake arrivals, export it with torch.export and check it on traces of other lengths."""

import io

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim


def traces(count, samples):
    onset = torch.randint(samples // 4, 3 * samples // 4, (count,))
    since = torch.arange(samples)[None] - onset[:, None]
    wave = (since >= 0) * torch.exp(-since.clamp(min=0) / 20) * torch.cos(0.9 * since)
    return wave[:, None] + 0.1 * torch.randn(count, 3, samples), onset


class Picker(nn.Module):
    def __init__(self, width=12, clip=6.0):
        super().__init__()
        self.clip = clip
        self.stem = nn.Conv1d(3, width, 9, padding=4)
        self.body = nn.Conv1d(width, width, 5, padding=4, dilation=2)
        self.head = nn.Conv1d(width, 1, 1)

    def normalise(self, trace):
        trace = trace - trace.mean(-1, keepdim=True)
        scale = trace.std(-1, keepdim=True)
        scale[scale == 0] = 1.0
        trace = trace / scale
        if trace.abs().max() > self.clip:
            trace = trace.clamp(-self.clip, self.clip)
        return trace

    def taper(self, trace):
        fade = torch.ones(trace.shape[-1])
        fade[:8] = torch.linspace(0, 1, 8)
        fade[-8:] = torch.linspace(1, 0, 8)
        return trace * fade

    def forward(self, trace):
        hidden = F.relu(self.stem(self.taper(self.normalise(trace))))
        hidden = hidden + F.relu(self.body(hidden))
        return self.head(hidden).view(len(trace), -1)


def main():
    torch.manual_seed(12)
    model = Picker()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(40):
        trace, onset = traces(16, 128)
        loss = F.cross_entropy(model(trace), onset)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"OUT final loss {loss.item():.2f}")

    shapes = {"trace": {0: Dim("stations", max=256), 2: Dim("samples", min=32, max=4096)}}
    program = torch.export.export(model.eval(), (traces(4, 128)[0],), dynamic_shapes=shapes)
    archive = io.BytesIO()
    torch.export.save(program, archive)
    archive.seek(0)
    deployed = torch.export.load(archive).module()

    for count, samples in [(4, 128), (7, 200), (3, 600)]:
        trace, onset = traces(count, samples)
        with torch.no_grad():
            scores = deployed(trace)
            same = torch.allclose(scores, model(trace), atol=1e-4)
        miss = (scores.argmax(-1) - onset).abs().float().mean()
        print(f"OUT {count} stations {samples} samples miss {miss:.1f} matches {same}")


if __name__ == "__main__":
    main()
