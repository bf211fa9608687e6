"""What each process of a program is to do besides keeping its journal. It finds that in the journals' folder."""

import json
from pathlib import Path
from typing import NamedTuple

WISHES, TRAFFIC = "wishes.json", "traffic.jsonl"


class Wishes(NamedTuple):
    stop_after: int | None = None
    logs_traffic: bool = False
    overseer: int = 0
    """The id of the process that ends a program which has stopped."""

    @classmethod
    def left_in(cls, folder: Path) -> "Wishes":
        return cls(*json.loads((folder / WISHES).read_text())) if (folder / WISHES).exists() else cls()

    def leave_in(self, folder: Path) -> None:
        if self.stop_after or self.logs_traffic:
            (folder / WISHES).write_text(json.dumps(self))
