"""Export the next-track recommender to ONNX and check it with onnxruntime."""

import tempfile
from pathlib import Path

import onnxruntime
import torch
import torch.nn.functional as F
from torch import nn

TRACKS, PAD, MAX_HISTORY = 60, 0, 20


class NextTrack(nn.Module):
    """Attends over a listening session from its latest track. Sessions are padded on the right."""

    def __init__(self, dim=24, top=5):
        super().__init__()
        self.top = top
        self.tracks = nn.Embedding(TRACKS, dim, padding_idx=PAD)
        self.positions = nn.Embedding(MAX_HISTORY, dim)
        self.query = nn.Linear(dim, dim)
        self.out = nn.Linear(2 * dim, TRACKS)

    def scores(self, history):
        played = history != PAD
        events = self.tracks(history) + self.positions(torch.arange(history.size(1)))
        latest = events[torch.arange(len(history)), played.sum(dim=1) - 1]
        attention = torch.einsum("bd,btd->bt", self.query(latest), events) / events.size(-1) ** 0.5
        taste = torch.einsum("bt,btd->bd", attention.masked_fill(~played, -1e9).softmax(dim=1), events)
        return self.out(torch.cat([latest, taste], dim=1))

    def forward(self, history):
        scores = self.scores(history).scatter(1, history, float("-inf"))
        scores[:, PAD] = float("-inf")
        best = scores.softmax(dim=1).topk(self.top, dim=1)
        return best.indices, best.values


def make_sessions(count, longest):
    """Listeners mostly play an album in order and sometimes skip a track."""
    hops = 1 + (torch.rand(count, longest + 1) < 0.2).long()
    plays = (torch.randint(TRACKS - 1, (count, 1)) + hops.cumsum(dim=1)) % (TRACKS - 1) + 1
    lengths = torch.randint(2, longest + 1, (count, 1))
    return plays[:, :-1].masked_fill(torch.arange(longest) >= lengths, PAD), plays.gather(1, lengths).squeeze(1)


def train(model, steps=150):
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(steps):
        history, following = make_sessions(64, MAX_HISTORY)
        loss = F.cross_entropy(model.scores(history), following)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model.eval()


def main():
    torch.manual_seed(6)
    model = train(NextTrack())

    example, _ = make_sessions(4, 10)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "next_track.onnx")
        torch.onnx.export(
            model,
            (example,),
            path,
            input_names=["history"],
            output_names=["tracks", "probabilities"],
            dynamic_shapes={
                "history": {0: torch.export.Dim("listeners"), 1: torch.export.Dim("plays", max=MAX_HISTORY)}
            },
            dynamo=True,
        )
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    for listeners, longest in [(1, 6), (16, 12), (50, 20)]:
        history, following = make_sessions(listeners, longest)
        tracks, probabilities = map(torch.from_numpy, session.run(None, {"history": history.numpy()}))
        with torch.no_grad():
            torch.testing.assert_close(probabilities, model(history)[1], atol=1e-4, rtol=1e-4)
        hits = (tracks == following[:, None]).any(dim=1).float().mean()
        print(f"OUT listeners {listeners} hit@5 {hits:.2f} top probability {probabilities[:, 0].mean():.2f}")


if __name__ == "__main__":
    main()
