import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest
import torch

import compdbg
from tests.compilers.pytorch.logs.support import SAMPLES
from tests.support import cli


def record(function, sizes, **options):
    torch._dynamo.reset()
    with compdbg.record() as recording:
        compiled = torch.compile(function, backend="aot_eager", **options)
        for rows in sizes:
            compiled(torch.ones(rows, 8))
    return recording


def with_a_break():
    def step(x):
        print("step")
        return x.sin()

    return step


def plain():
    def step(x):
        return (x.sin() + 1) * 2

    return step


def with_one_more_op():
    def step(x):
        return (x.sin() + 1 + 3) * 2

    return step


@pytest.fixture(scope="module")
def static():
    return record(plain(), [4, 6])


def test_two_runs_of_one_program_are_the_same(static):
    difference = compdbg.diff(static, record(plain(), [4, 6]))
    assert difference.same
    assert [finding.kind for finding in difference.findings.kept] == ["recompile"]
    assert difference.seconds[0].name == "total"


def test_a_fix_removes_a_finding_and_a_compile_and_changes_guards(static):
    difference = compdbg.diff(static, record(plain(), [4, 6], dynamic=True))
    assert ([each.kind for each in difference.findings.removed], difference.findings.added) == (["recompile"], ())
    changed, gone = difference.compiles
    assert (changed.before, changed.after, gone.before, gone.after) == ("0/0", "0/0", "0/1", None)
    assert changed.guards_removed[0] == "x.size(0) == 4"
    assert "2 <= x.size(0)" in changed.guards_added
    assert "Findings: 1 gone, 0 new, 0 kept. Compiles: 2 -> 1, 1 changed." in str(difference)


def test_one_new_node_is_one_line_although_it_renames_others(static):
    graph = compdbg.diff(static, record(with_one_more_op(), [4, 6])).compiles[0].graphs[0]
    assert [(each.name, each.before, each.after) for each in graph.ops] == [("operator.add", 1, 2)]
    assert [line for line in graph.patch.splitlines() if line[0] in "+-"] == [
        "+add_1: float32[4, 8] = operator.add(add, 3)"
    ]


def test_a_new_graph_break_is_a_new_finding(static):
    difference = compdbg.diff(static, record(with_a_break(), [4, 6]))
    assert [finding.kind for finding in difference.findings.added] == ["graph_break"]


def test_two_releases_of_torch_differ_in_guards_but_not_in_findings_or_graphs():
    old, new = (SAMPLES / f"shapes.{release}.log.gz" for release in ("2.5", "2.13"))
    answer = json.loads(cli("diff", old, new, "--json").stdout)
    assert (answer["version"], answer["same"]) == (1, False)
    assert {name: len(found) for name, found in answer["findings"].items()} == {
        "removed": 0,
        "added": 0,
        "kept": 3,
        "worse": 0,
        "better": 0,
    }
    assert "grad_enabled == True" in answer["compiles"][0]["guards_added"]
    assert [compile["graphs"] for compile in answer["compiles"]] == [[]] * 6


def test_findings_that_an_earlier_release_saved_are_the_same_ones():
    class Noisy(torch.nn.Module):
        def forward(self, x):
            print("step")
            return x.sin()

    now = record(Noisy(), [4, 6])
    earlier = replace(
        now.run,
        modules={},
        findings=tuple(replace(finding, scope=None, subject=None) for finding in now.findings),
        compiles=tuple(
            replace(compile, breaks=tuple(replace(found, type=None) for found in compile.breaks))
            for compile in now.compiles
        ),
    )
    assert compdbg.diff(compdbg.Recording(earlier), now).findings.kept == now.findings


def test_versions_and_options_that_differ_are_listed(static):
    other = compdbg.Recording(replace(static.run, versions={"torch": "9.0"}, options={"torch.a": "1"}))
    difference = compdbg.diff(static, other)
    assert [(each.name, each.after) for each in difference.versions] == [("torch", "9.0")]
    assert "torch.a: default -> 1" in str(difference)


def test_the_view_keeps_a_recordings_text_as_text(static):
    title = '<img src=x onerror="alert(1)">$a$\x1b[2J'
    other = compdbg.Recording(replace(static.run, findings=(replace(static.findings[0], title=title, kind="error"),)))
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(compdbg.diff(static, other)._repr_html_())
    assert tags == {"div", "p", "b", "details", "summary", "span"}
    assert '+ <img src=x onerror="alert(1)">$a$?[2J' in "".join(texts)


def test_paths_are_not_recordings():
    with pytest.raises(compdbg.CompdbgError, match="two recordings"):
        compdbg.diff("a.compdbg", "b.compdbg")


def test_more_recompiles_of_one_cause_are_worse():
    def recorded(count):
        torch._dynamo.reset()
        compiled = torch.compile(lambda x: x + 1, backend="eager", dynamic=False)
        with compdbg.record() as recording:
            for size in range(2, 3 + count):
                compiled(torch.ones(size))
        return recording

    one, five = recorded(1), recorded(5)
    assert [compdbg.diff(*pair).verdict for pair in ((one, five), (five, one), (one, one))] == [
        "worse",
        "better",
        "unchanged",
    ]
    assert "worse, from 1 to 5" in str(compdbg.diff(one, five))
