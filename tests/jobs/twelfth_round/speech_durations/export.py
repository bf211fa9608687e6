"""Exports the acoustic model for station announcements, and tries the saved program on a few of them."""

import tempfile
from pathlib import Path

import torch
from acoustic import AcousticModel
from torch.export import Dim


def main():
    torch.manual_seed(4)
    model = AcousticModel().eval()
    announcements = [
        (torch.randint(40, (length,)), torch.tensor(pace))
        for length, pace in [(12, 1.0), (5, 0.8), (31, 1.25), (48, 1.0)]
    ]
    with torch.no_grad():
        expected = [model(*announcement) for announcement in announcements]

    shapes = {"phonemes": {0: Dim("phonemes", min=2, max=256)}, "pace": None}
    program = torch.export.export(model, announcements[0], dynamic_shapes=shapes)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "acoustic.pt2")
        torch.export.save(program, path)
        loaded = torch.export.load(path).module()

    for (phonemes, pace), wanted in zip(announcements, expected, strict=True):
        with torch.no_grad():
            speech = loaded(phonemes, pace)
        torch.testing.assert_close(speech.mel, wanted.mel)
        print(
            f"OUT {len(phonemes)} phonemes, {len(speech.mel)} frames, "
            f"longest {speech.durations.max()}, level {speech.mel.abs().mean():.2f}"
        )


if __name__ == "__main__":
    main()
