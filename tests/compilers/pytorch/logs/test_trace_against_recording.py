"""One run, recorded live and traced at the same time."""

import os
import random

import pytest

import compdbg
from compdbg.analysis.sizes import last_call
from compdbg.analysis.ties import size_names
from tests.compilers.pytorch.logs.support import sample
from tests.support import cli, only_on

pytestmark = only_on("2.13", because="the faults in its program")

FUNCTIONS = ["by_name", "in_a_loop", "with_a_tail", "branching", "of_a_batch", "forward", "popping", "enlarge"]
BEYOND_THE_TRACE = {"branching": "what its break hands on", "of_a_batch": "the mask, which its last compile never read"}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    (folder / "scenes.py").write_text(sample("scenes.py.txt"))
    done = cli("run", "--cold", "scenes.py", cwd=folder, env={**os.environ, "TORCH_TRACE": str(folder / "trace")})
    assert done.returncode == 0, done.stderr
    return compdbg.load(folder / "scenes.compdbg"), compdbg.load(folder / "trace")


def test_they_have_the_same_compiles(both):
    def facts(compile):
        return compile.id, compile.function, compile.outcome, compile.skipped, compile.rivals, compile.source.line

    live, traced = ([facts(compile) for compile in recording.compiles] for recording in both)
    assert traced == live
    assert len(live) > 15


def test_they_have_the_same_findings(both):
    def facts(finding):
        line = finding.source and finding.source.line
        return finding.kind, finding.stage, finding.function, finding.compiles, line, set(finding.sizes), finding.values

    live, traced = (sorted(map(facts, recording.findings), key=lambda each: str(each[:5])) for recording in both)
    assert traced == live
    assert {"error", "recompile_limit", "recompile", "graph_break"} <= {kind for kind, *_ in live}


def test_they_have_the_same_graphs_and_guards_on_sizes(both):
    difference = compdbg.diff(*both)
    assert difference.same, str(difference)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_verdict_that_the_trace_gives_is_the_live_one(both, function):
    call, chance = last_call(both[1].run, function), random.Random(0)
    names, verdicts, compared = size_names(call), [], 0
    for _ in range(200):
        sizes = {name: call.values[name] for name in names}
        sizes.update({name: chance.choice([0, 1, 2, 3, 4, 6, 8, 15, 64]) for name in chance.sample(names, 1)})
        sizes.update({"name": chance.choice("abz")} if function == "by_name" else {})
        expected, given = (recording.whatif(sizes, function=function) for recording in both)
        verdicts.append(given.verdict)
        if "unknown" not in (given.verdict, expected.verdict):
            assert (given.verdict, given.values) == (expected.verdict, expected.values), sizes
            compared += 1
    assert "unknown" not in verdicts or function in BEYOND_THE_TRACE
    assert compared > 50
