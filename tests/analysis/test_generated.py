"""A few of the programs that `python -m benchmarks.predictions` tries by the hundred."""

from tests.analysis.generated import VERDICTS, answers
from tests.support import needs_all_hooks


@needs_all_hooks
def test_no_verdict_on_a_generated_program_is_wrong():
    found = [answer for seed in range(24) for answer in answers(seed, 8)]

    assert [f"{each.story}\ntorch: {each.truth}" for each in found if each.is_wrong] == []
    assert {each.said for each in found} >= set(VERDICTS) - {"error"}
    assert sum(each.said == "unknown" for each in found) < len(found) / 3
