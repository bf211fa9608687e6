"""Saves the sizes of a program's calls as the file that a forecast reads."""

import csv
import json
from pathlib import Path


def save_traffic(spool: Path, destination: str) -> list[str]:
    """`spool` has a line of JSON for each call. Returns notes for the recording."""
    if not spool.exists():
        return [f"No compiled function was called, so {destination} was not written."]
    with spool.open() as lines:
        columns = dict.fromkeys(name for line in lines for name in json.loads(line))
        lines.seek(0)
        with open(destination, "w", newline="") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(map(json.loads, lines))
    return []
