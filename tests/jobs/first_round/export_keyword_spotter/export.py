"""Export the keyword spotter for any batch size, reload it and try it on a few clips."""

import argparse
import logging

import torch
from spotter import KeywordSpotter
from torch.export import Dim

log = logging.getLogger("export")
SAMPLES = 800


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", default="spotter.pt2")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO)

    torch.manual_seed(2)
    model = KeywordSpotter().eval()
    example = torch.rand(4, SAMPLES) - 0.5
    clips = [gain * (torch.rand(batch, SAMPLES) - 0.5) for batch, gain in [(2, 1.0), (5, 30.0), (3, 0.1)]]

    program = torch.export.export(model, (example,), dynamic_shapes={"audio": {0: Dim("batch", max=64)}})
    torch.export.save(program, args.output)
    log.info("wrote %s", args.output)

    deployed = torch.export.load(args.output).module()
    with torch.no_grad():
        for audio in clips:
            scores = deployed(audio)
            print(f"OUT batch {len(audio)} best {scores.max():.3f} gap {(scores - model(audio)).abs().max():.3f}")


if __name__ == "__main__":
    main()
