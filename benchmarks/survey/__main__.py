"""Prints the report on each architecture and workload, and fails where it differs from torch's log or is unreadable.

python -m benchmarks.survey [NAME ...]
"""

import sys
from collections import Counter

import torch

from benchmarks.survey.workloads import ARCHITECTURES, Workload
from tests.analysis.diagnose.causes import differences, recording_and_log


def survey(title: str, workload: Workload) -> Counter[str]:
    torch._dynamo.reset()
    torch.manual_seed(0)
    workload(lambda function: function)
    torch.manual_seed(0)
    raised = None
    try:
        with recording_and_log() as (recording, log):
            workload(lambda function: torch.compile(function, backend="eager"))
    except Exception as error:
        raised = error
    wrong = differences(recording, log)
    if raised and not any(each.kind == "error" for each in recording.findings):
        wrong.append(f"no finding for {raised!r:.200}")
    print(f"===== {title}\n{recording}\n", *(f"WRONG in {title}: {each}\n" for each in wrong), sep="", flush=True)
    recompiles = sum(bool(each.rejections) for each in recording.compiles)
    return Counter(workloads=1, recompiles=recompiles, findings=len(recording.findings), differences=len(wrong))


def main() -> None:
    names, totals = sys.argv[1:] or list(ARCHITECTURES), Counter[str]()
    for name in names:
        for use, workload in ARCHITECTURES[name]().items():
            totals.update(survey(f"{name}, {use}", workload))
    print(f"{len(names)} architectures:", ", ".join(f"{count} {what}" for what, count in totals.items()))
    sys.exit(totals["differences"] > 0)


if __name__ == "__main__":
    main()
