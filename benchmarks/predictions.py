"""Holds `whatif` against torch on generated programs: python -m benchmarks.predictions [PROGRAMS] [FIRST_SEED]."""

import collections
import logging
import sys

from tests.analysis.generated import answers

CALLS_PER_PROGRAM = 20


def main(programs: int = 500, first: int = 0) -> int:
    logging.disable(logging.ERROR)
    tally: collections.Counter[tuple[bool, str]] = collections.Counter()
    for seed in range(first, first + programs):
        found = list(answers(seed, CALLS_PER_PROGRAM, inductor=True))
        tally.update((each.sizes_alone, "wrong" if each.is_wrong else each.said) for each in found)
        if wrong := next((each for each in found if each.is_wrong), None):
            print(f"{wrong.story}\ntorch: {wrong.truth}\n", flush=True)
    for title, wanted in (("all calls", (True, False)), ("sizes alone", (True,))):
        counts = collections.Counter(said for (alone, said) in tally.elements() if alone in wanted)
        print(f"{title}: {counts.total()} calls, {counts['wrong']} wrong, {counts['unknown']} unknown; {dict(counts)}")
    return int(any(said == "wrong" for _, said in tally))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
