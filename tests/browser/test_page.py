"""The saved HTML page, in a real browser."""

import re
from dataclasses import replace

import pytest
import torch
from playwright.sync_api import expect

import compdbg
from compdbg.model import Compile, Finding, Graph, Node, Run, Source, Stage
from compdbg.model.results.fix import Advice, Counterexample, Fix, Rewrite, Totals
from compdbg.model.results.outcome import Outcome
from compdbg.model.results.sizemap import Region, SizeMap
from compdbg.shapes.parsing import parse
from compdbg.ui.page import page as page_of
from tests.browser import views
from tests.browser.views import BATCH, box, choose, field, show
from tests.models.architectures import batch, build


@pytest.fixture(scope="module")
def run(showcase):
    return compdbg.load(showcase).run


def with_results(run):
    def region(condition, count, size, outcome):
        example = {BATCH: size, "repeats": 1}
        return Region(
            condition=condition, expr=parse(condition), count=count, example=example, outcome=outcome, tried=2
        )

    regions = (region(f"{BATCH} <= 5", 5, 2, "ok"), region(f"{BATCH} > 5 and {BATCH} % 2 == 1", 2, 7, "error"))
    strip = SizeMap(ranges={BATCH: (1, 11, 1)}, regions=regions, probes=2, complete=False)
    return replace(
        run,
        probes=(Outcome("error", verified=True, sizes={BATCH: 7}, mode="static", values={"window": 4}),),
        maps=(replace(strip, ranges={**strip.ranges, "repeats": (1, 5, 1)}), strip),
        fixes=(
            Fix(summary="keep `x` static", code="pin(x)", cost="a compile a size", verified=True, patch="+pin(x)\n"),
        ),
    )


@pytest.mark.parametrize("check", views.CHECKS, ids=lambda check: check.__name__)
def test_each_view_works_offline(open_run, run, check):
    panel = open_run(run)
    check(panel)
    assert [url for url in panel.page.requests[1:] if not url.startswith("blob:")] == []


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_it_follows_the_readers_theme(open_run, run, theme):
    views.check_theme(open_run(with_results(run), theme), theme)


def test_saved_probes_maps_and_fixes_show_without_a_kernel(open_run, run):
    panel = open_run(with_results(run))
    expect(panel.get_by_role("button", name="Probe", exact=True)).to_have_count(0)
    view = show(panel, "Size map")
    expect(view).to_contain_text("stopped before the end")
    cells = view.get_by_role("application", name="Size map")
    expect(cells.locator(".cd-region")).to_have_text(["A", "", "B", "", "B", ""])
    width = cells.bounding_box()["width"]
    cells.click(position={"x": 0.65 * width, "y": 10})
    expect(field(panel, BATCH)).to_have_value("7")
    expect(panel.get_by_role("group", name="Probe result")).to_have_text(
        "Probe with static sizes: failsverifiedwindow = 4"
    )
    cells.press("ArrowRight")
    expect(field(panel, BATCH)).to_have_value("8")
    expect(panel.get_by_role("group", name="Probe result")).to_have_count(0)
    choose(panel, "Map", f"{BATCH} 1..10, repeats 1..4")
    cells.click(position={"x": 5, "y": 5})
    expect(field(panel, BATCH)).to_have_value("1")
    expect(field(panel, "repeats")).to_have_value("4")

    panel.get_by_role("button", name="keep x static").click()
    expect(view).to_contain_text("Cost: a compile a size")
    view.get_by_role("button", name="Patch").click()
    expect(view.locator(".cd-added")).to_have_text("+pin(x)")


def test_markup_in_any_text_stays_text(open_run):
    text = f"</title></template>{views.HOSTILE} 名前 '\"`"
    source = Source(text, 1, text)
    node = Node(text, "op", text, text, source=source, module=(text,))
    compile = Compile(text, text, stages=(Stage("trace", text, graph=Graph((node,))),), reasons=(text,))
    finding = Finding("error", text, text, text, compile=text, node=text, source=source, traceback=text)
    panel = open_run(Run("log", compiles=(compile,), findings=(finding,), notes=(text,), files={text: text}))
    expect(panel.get_by_role("heading", level=3)).to_have_text(text)
    panel.get_by_role("button", name="Traceback").click()
    expect(panel.locator(".cd-block")).to_have_text(text)
    expect(box(show(panel, "Graph"), "名前")).to_have_attribute("aria-label", re.compile("fails$"))
    expect(show(panel, "Code").get_by_role("listbox", name="Source")).to_contain_text(text)
    assert panel.page.title() == f"compdbg: {text}"
    expect(panel.page.locator("img")).to_have_count(0)


@pytest.mark.parametrize("compiles", [(), (Compile("0/0", "", guards_known=False),)])
def test_every_view_says_what_a_bare_log_lacks(open_run, compiles):
    note = "A pasted log holds only the error."
    panel = open_run(Run("log", compiles=compiles, findings=(Finding("error", "It broke."),), notes=(note,)))
    expect(panel.get_by_role("status")).to_have_text(re.compile("^Unknown"))
    for name in ("Overview", "Graph", "Code", "Guards", "Shapes", "Size map"):
        expect(show(panel, name)).to_contain_text(note)


def test_a_flat_graph_of_20000_nodes_is_folded_and_its_list_is_virtual(open_run):
    nodes = tuple(Node(f"n{i}", "op", "add", inputs=(f"n{i - 1}", f"n{i // 2}")) for i in range(20_000))
    panel = open_run(
        Run("trace", compiles=(Compile("0/0", "f", stages=(Stage("trace", "Graph", graph=Graph(nodes)),)),))
    )
    view = show(panel, "Graph")
    view.get_by_role("searchbox").fill("n17777")
    view.get_by_role("searchbox").press("Enter")
    expect(box(panel, "^n17777 ")).to_be_in_viewport()
    assert view.locator(".cd-box").count() <= 300
    view.get_by_role("searchbox").fill("")
    view.get_by_role("button", name="List").click()
    rows = view.get_by_role("listbox", name="Nodes").get_by_role("option")
    expect(rows.filter(has_text="n17777")).to_be_in_viewport()
    assert rows.count() < 100


@pytest.mark.slow
def test_a_symptom_leads_to_its_cause_and_a_library_line_to_its_callers(open_run):
    model = build("jetmoe")
    compiled = torch.compile(model, backend="eager")
    with torch.no_grad(), compdbg.record() as recording:
        for length in (11, 19, 19):
            compiled(**batch(model, 3, length))
    panel = open_run(recording.run)
    heading, between = panel.get_by_role("heading", level=3), recording.findings[0].callers[1]

    expect(heading).to_contain_text("a tensor's values are read into Python")
    expect(panel.get_by_text("compiled(**batch(model, 3, length))").first).to_be_visible()
    expect(panel.get_by_role("tabpanel")).to_contain_text(recording.outlook.message.replace("`", ""))
    panel.get_by_role("button", name="Callers").click()
    expect(panel.get_by_text(between.text).first).to_be_visible()
    panel.get_by_role("button", name="Next finding").click()
    expect(heading).to_contain_text("recompile")
    panel.locator("header").get_by_role("button", name="a tensor's values are read into Python").click()
    expect(heading).to_contain_text("graph break")


def test_outside_jupyterlab_a_fix_offers_the_whole_patched_cell(new_page, showcase, tmp_path):
    rewrite = Rewrite("In[2]", "x = 1\n", "x = 2\n")
    run = replace(compdbg.load(showcase).run, fixes=(Fix("a change", "x = 2", "none", True, rewrites=(rewrite,)),))
    (tmp_path / "page.html").write_text(page_of(run))
    page = new_page((tmp_path / "page.html").as_uri())
    page.evaluate("() => { navigator.clipboard.writeText = async (text) => void (window.copied = text); }")
    view = show(page.get_by_role("region", name="compdbg"), "Fixes")
    expect(view.get_by_role("button", name="Apply")).to_have_count(0)
    view.get_by_role("button", name="Copy all of In[2], patched").click()
    page.wait_for_function("window.copied === 'x = 2\\n'")


def test_a_fix_leads_with_what_speaks_against_it(open_run, run):
    times = {"before": Totals(call_seconds=0.002), "after": Totals(call_seconds=0.005)}
    slow = Fix("run it eagerly", "a", "a break", True, workaround=True, worse=("call_seconds",), **times)
    found = Counterexample("f", "call 1, with `x` negated", "the result differs")
    wrong = Fix("assume a sign", "b", "nothing", False, same_results=False, counterexample=found)
    panel = open_run(replace(run, fixes=(slow, wrong)))
    expect(panel.locator("header")).to_contain_text("verified workarounda call takes 2.5 times as longrun it eagerly")
    cards = show(panel, "Fixes").get_by_role("article")
    expect(cards.first).to_contain_text("Worse: slower")
    expect(cards.last).to_contain_text("Results differ: in call 1, with x negated, the result differs")

    panel = open_run(replace(run, advice=Advice("Nothing fits this break.", why_none="no_known_cure")))
    expect(show(panel, "Fixes")).to_contain_text("no cure is known Nothing fits this break.")


def test_a_death_and_the_whole_outlook_are_in_sight(open_run):
    compiled = torch.compile(lambda queries, keys: queries @ keys.T, backend="eager")
    with pytest.raises(KeyError), torch._dynamo.config.patch(recompile_limit=2), compdbg.record() as recording:
        for rows in (3, 4, 5):
            compiled(torch.ones(rows, 2), torch.ones(rows + 3, 2))
        raise KeyError
    panel = open_run(recording.run)

    expect(panel.get_by_role("heading", level=3).first).to_contain_text("The program raised KeyError at test_page.py")
    outlook = panel.get_by_text("has used up the recompile limit").bounding_box()
    assert outlook["x"] + outlook["width"] <= panel.bounding_box()["x"] + panel.bounding_box()["width"]
