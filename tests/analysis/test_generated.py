"""A few of the programs that `python -m benchmarks.predictions` tries by the hundred."""

import inspect
import re

import torch

from tests.analysis.generated import KEYWORDS, STANCES, VERDICTS, answers
from tests.support import needs_all_hooks


@needs_all_hooks
def test_no_verdict_on_a_generated_program_is_wrong():
    found = [answer for seed in range(24) for answer in answers(seed, 8)]

    assert [f"{each.story}\ntorch: {each.truth}" for each in found if each.is_wrong] == []
    assert {each.said for each in found} >= set(VERDICTS) - {"error"}
    assert sum(each.said == "unknown" for each in found) < len(found) / 3


@needs_all_hooks
def test_the_programs_draw_every_keyword_and_stance_that_torch_has():
    assert set(inspect.signature(torch.compile).parameters) - {"model"} <= KEYWORDS.keys()
    assert set(inspect.signature(torch.compiler.set_stance).parameters) == {key for stance in STANCES for key in stance}
    documented = re.findall(r'- "(\w+)":', torch.compiler.set_stance.__doc__)
    assert set(documented) == {stance["stance"] for stance in STANCES if "stance" in stance}
