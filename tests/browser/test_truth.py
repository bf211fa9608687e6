"""Each view, held against what torch says by another route."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from playwright.sync_api import expect

import compdbg
from tests.browser import facts, training, views
from tests.browser.views import choose, show
from tests.models.architectures import batch, build


def traced(folder, **settings):
    environment = {"TORCH_TRACE": str(folder), "TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
    subprocess.run([sys.executable, training.__file__], env={**os.environ, **environment, **settings}, check=True)
    return next(folder.glob("*.log"))


@pytest.fixture(scope="module")
def step():
    """The recording of training.py, and what each pass did meanwhile."""
    with facts.passes_watched() as passes, compdbg.record(cold=True) as recording:
        training.program()
    return recording.run, passes


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return traced(tmp_path_factory.mktemp("trace"), INDUCTOR_PROVENANCE="1")


def rows(view, name):
    """The classes and the parts of every row of a list, which shows only some at a time."""
    return view.get_by_role("listbox", name=name, exact=True).evaluate("""async (list) => {
      const found = [];
      const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
      await frame().then(frame);
      for (let top = 0; top < list.scrollHeight; top += list.clientHeight) {
        // After a click the view itself scrolls to what is lit, which may come between two of these steps.
        for (let asked = -1, tries = 0; list.scrollTop !== asked && tries < 5; tries++) {
          list.scrollTop = top;
          asked = list.scrollTop;
          await frame().then(frame);
        }
        for (const row of list.querySelectorAll("[role=option]")) {
          found[row.ariaPosInSet - 1] = [row.className, ...[...row.children].map((part) => part.textContent)];
        }
      }
      return found;
    }""")


def changes(view):
    found = {}
    for _, sign, name, *_, blame in rows(view, "Nodes"):
        found.setdefault(sign, {})[name] = blame
    return found


def kernels(view):
    """Each kernel that the Code view lists, with the names of the nodes that it is said to compute."""
    found, is_certain = [], False
    for kind, text, *_ in rows(view, "Nodes by kernel"):
        if "cd-kernel" in kind:
            found.append((text.rpartition(" \u203a ")[2], set()))
            is_certain = True
        elif text == "may compute:":
            is_certain = False
        elif is_certain:
            found[-1][1].add(text.split()[-1])
    return [each for each in found if each[0] not in ("In no kernel", "Kernel not known")]


def lit_calls(view):
    """The calls that are lit in the generated code."""
    lines = (text.strip() for kind, _, text in rows(view, "Generated code") if "cd-lit" in kind)
    return [each for each in lines if re.match(r"extern_kernels|(cpp|triton)_\w+(\.run)?\(", each)]


def pick_line(view, text):
    view.get_by_role("listbox", name="Source").get_by_role("option").filter(has_text=text).locator(".cd-gutter").click()


def open_compile(open_run, run, name, view, **options):
    panel = open_run(run, **options)
    shown = show(panel, view)
    choose(panel, "Compile", name)
    return panel, shown


@pytest.mark.slow
def test_each_pass_is_credited_with_its_own_changes_in_either_order_of_comparing(open_run, step):
    run, passes = step
    panel, view = open_compile(open_run, run, "0/0 forward", "Graph", width=700)
    stages = panel.get_by_role("combobox", name="Stage").get_by_role("option").all_inner_texts()
    assert len(set(stages)) == len(stages)
    assert stages[:3] == ["Dynamo graph", "Joint graph", "Pass remove_noop_ops"]
    shown = []
    for stage in (each for each in stages if each.startswith("Pass ")):
        choose(panel, "Stage", stage)
        choose(panel, "Compare with", "Against previous")
        found = changes(view)
        shown.append((set(found.get("+", ())), set(found.get("\u2212", ()))))
        assert "output" not in found.get("~", ()) or "\u2212" in found or "+" in found
    assert passes[0][0] == "remove_noop_ops"
    assert all((added, removed) in shown for _, added, removed in passes)

    removed = dict.fromkeys(passes[0][2], "removed by remove_noop_ops")
    choose(panel, "Stage", "Joint graph")
    choose(panel, "Compare with", "Against Pass remove_noop_ops")
    assert (changes(view)["\u2212"], changes(view).get("+")) == (removed, None)
    cut = "(all) => all.filter((each) => each.scrollWidth > each.clientWidth).length"
    assert view.locator(".cd-blame, .cd-toolbar").evaluate_all(cut) == 0


def test_the_down_arrow_walks_a_comparison_through_its_removed_rows(open_run, step):
    panel, view = open_compile(open_run, step[0], "0/0 forward", "Graph")
    choose(panel, "Stage", "Pass remove_noop_ops")
    choose(panel, "Compare with", "Against previous")
    for _, _, name, *_ in rows(view, "Nodes"):
        view.get_by_role("listbox", name="Nodes").press("ArrowDown")
        expect(view.get_by_role("complementary").locator("b").first).to_have_text(name)
    expect(view).to_contain_text("from Joint graph to Pass remove_noop_ops")


@pytest.mark.slow
def test_the_split_moves_nodes_to_the_backward_graph_whose_code_they_then_open(open_run, step, trace):
    forward, backward = (
        facts.node_names(facts.payloads(trace.read_text(), f"aot_{each}_graph")[0]) for each in ("forward", "backward")
    )
    panel, view = open_compile(open_run, step[0], "0/0 forward", "Graph")
    choose(panel, "Stage", "Forward graph")
    choose(panel, "Compare with", "Against previous")
    found = changes(view)
    assert set(found["→"]) - {"tangents_1"} == backward - forward
    assert not set(found.get("\u2212", ())) & backward

    for stage in ("Joint graph", "Backward graph"):
        choose(panel, "Stage", stage)
        choose(panel, "Compare with", "No comparison")
        view.get_by_role("searchbox").fill("mm_1 aten.mm")
        view.get_by_role("searchbox").press("Enter")
        view.get_by_role("complementary").get_by_role("button", name="training.py").click()
        expect(view.get_by_role("combobox", name="Listing").locator(":checked")).to_have_text(
            "Generated code (backward)"
        )
        assert [each.partition("(")[0] for each in lit_calls(view)] == ["extern_kernels.mm"]
        panel.get_by_role("button", name="Back", exact=True).click()


def test_a_kernel_lists_the_ops_of_its_body_and_no_view(open_run, step):
    panel, view = open_compile(open_run, step[0], "0/0 forward", "Code")
    for stage in (stage for stage in step[0].compiles[0].stages if stage.name == "codegen"):
        choose(panel, "Listing", "Generated code (backward)" if stage.backward else "Generated code")
        listed, calls = kernels(view), facts.calls_with_bodies(stage.listing.text)
        assert [name for name, _ in listed] == [name for name, _ in calls]
        for (_, nodes), (_, body) in zip(listed, calls, strict=True):
            ops = {re.sub(r"_\d+$", "", node) for node in nodes}
            assert ops & facts.SPELLINGS.keys() == facts.ops_in(body)
            assert not ops & {"view", "permute"}
            assert body or len(nodes) == 1


@pytest.mark.slow
def test_a_trace_ties_no_node_to_a_kernel_that_does_not_compute_it(open_run, step, trace):
    recorded, traced = (
        kernels(open_compile(open_run, run, "0/0 forward", "Code")[1]) for run in (step[0], compdbg.load(trace).run)
    )
    for (_, computed), (_, claimed) in zip(recorded, traced, strict=True):
        assert claimed
        assert claimed <= computed


def test_a_buffers_chip_lights_the_nodes_whose_work_is_stored_in_it(open_run, step):
    _, view = open_compile(open_run, step[0], "0/0 forward", "Code")
    nodes = view.get_by_role("listbox", name="Nodes by kernel")
    nodes.get_by_role("option").filter(has_text="aten.addmm").first.get_by_role("button").click()
    assert [text.split()[-1] for kind, text, *_ in rows(view, "Nodes by kernel") if "cd-lit" in kind] == ["addmm"]
    writer, reader = lit_calls(view)
    assert writer.startswith("extern_kernels.addmm")
    assert re.search(r"out=(buf\d+)", writer)[1] in reader


@pytest.mark.slow
def test_gpt2s_lines_light_only_the_calls_that_work_for_them(open_run):
    model = build("gpt2")
    with torch.no_grad(), compdbg.record(cold=True) as recording:
        torch.compile(model)(**batch(model, 2, 9), use_cache=False)
    view = show(open_run(recording.run), "Code")
    nodes = view.get_by_role("listbox", name="Nodes by kernel")
    names = [text.split()[-1] for _, text, *_ in rows(view, "Nodes by kernel")]

    def calls_of(node):
        nodes.evaluate("(list, row) => { list.scrollTop = row * 22; }", names.index(node))
        nodes.locator(f'[aria-posinset="{names.index(node) + 1}"] > span').first.click()
        return lit_calls(view)

    assert calls_of("_scaled_dot_product_flash_attention_for_cpu") == calls_of("permute") == []
    (first,), (second,) = calls_of("tanh"), calls_of("tanh_1")
    assert first != second
    assert first.partition("(")[0] == second.partition("(")[0]


def test_a_linear_layer_lights_its_own_matmul_alone_and_scrolls_to_it(open_run, step):
    _, view = open_compile(open_run, step[0], "0/0 forward", "Code")
    calls = []
    for line in ("self.first(x)", "self.last(hidden)"):
        pick_line(view, line)
        expect(view.get_by_role("listbox", name="Generated code").locator(".cd-lit")).to_contain_text(
            "extern_kernels.addmm"
        )
        calls += lit_calls(view)
    assert len(set(calls)) == len(calls) == 2
    pick_line(view, "self.norm(")
    assert not [each for each in lit_calls(view) if each.startswith("extern")]


@pytest.mark.parametrize("source", ["recording", "trace"])
def test_the_kernels_in_the_branches_of_a_cond_are_listed_counted_and_lit(open_run, step, trace, source):
    code = facts.payloads(trace.read_text(), "inductor_output_code")[-1]
    generated, matmuls = re.findall(r"(\w+) = async_compile\.cpp", code), code.count("extern_kernels.mm(")
    _, view = open_compile(
        open_run, step[0] if source == "recording" else compdbg.load(trace).run, "1/0 choose", "Code"
    )
    assert sorted(name for name, _ in kernels(view)) == sorted([*generated, *["extern_kernels.mm"] * matmuls])
    expect(view).to_contain_text(f"{len(generated)} generated · {matmuls} extern")
    pick_line(view, ".cos()")
    lit = lit_calls(view)
    assert len(lit) == 2
    assert all("false_graph" in each for each in lit)


def test_a_trace_without_provenance_says_so_and_how_to_get_it(open_run, trace, tmp_path):
    text = re.sub(r"(?m)^[^\t].*\"inductor_provenance_tracking.*\n(\t.*\n)*", "", trace.read_text())
    (tmp_path / "default.log").write_text(text)
    _, view = open_compile(open_run, compdbg.load(tmp_path / "default.log").run, "0/0 forward", "Code")
    expect(view).to_contain_text(
        "lacks provenance, which ties kernels to nodes. To get it, trace again with INDUCTOR_PROVENANCE=1"
    )
    assert "In no kernel" not in [text for _, text, *_ in rows(view, "Nodes by kernel")]


def test_each_extern_call_of_a_cuda_trace_is_tied_to_its_own_line(open_run, shared):
    view = show(open_run(compdbg.load(shared / "traces/inductor_provenance_jit_cuda_log.txt").run), "Code")
    for line, result in (("self.fc1(x)", "out=buf0"), ("torch.addmm(c, d, b)", "out=buf3")):
        pick_line(view, line)
        (matmul,) = [each for each in lit_calls(view) if each.startswith("extern")]
        assert result in matmul


@pytest.mark.slow
def test_every_shared_trace_shows_the_nodes_and_kernels_that_it_holds(open_run, shared):
    for path in sorted(each for each in (shared / "traces").rglob("*") if each.suffix in (".log", ".txt")):
        if not (text := path.read_text()):
            continue
        run = compdbg.load(path).run
        panel, codes = open_run(run), facts.payloads(text, "inductor_output_code")
        graphs = facts.payloads(text, "dynamo_output_graph") or facts.payloads(text, "exported_program")
        for view in ("Overview", "Guards", "Shapes", "Code"):
            expect(show(panel, view)).not_to_contain_text(re.compile("cannot be shown|wrong type"))
        generated = {name for name, _ in kernels(panel) if name.startswith(("triton", "cpp"))} if codes else set()
        assert not codes or generated in [set(re.findall(r"(?m)^(\w+) = async_compile\.", each)) for each in codes], (
            path
        )
        view = show(panel, "Graph")
        if graphs:
            view.get_by_role("button", name="List").click()
            ops = {name for _, name, op, *_ in rows(view, "Nodes") if not op.startswith(("input", "output"))}
            assert any(ops <= facts.node_names(each) for each in graphs), path
        panel.page.close()


def test_the_views_show_one_rank_and_switch_together(open_run, shared):
    panel = open_run(compdbg.load(shared / "traces/multi_rank_messy_input").run)
    for rank in (0, 1):
        expect(panel.get_by_role("status")).to_contain_text(f"0/0@{rank}")
        view = show(panel, "Overview")
        expect(view.locator(".cd-line, .cd-compile-name")).to_have_text([re.compile("forward"), re.compile(f"@{rank}")])
        expect(show(panel, "Graph").get_by_role("combobox", name="Compile")).to_have_text(f"0/0@{rank} forward")
        choose(panel, "Rank", "Rank 1")


def marked(tensor, mark):
    mark(tensor, 0)
    return tensor


def pins(x):
    return x * 2 if x.size(0) == 5 else x


SIZES = {
    "sizes 0 and 1 are always static": ({"dynamic": True}, lambda: [torch.ones(1, 3)]),
    "it had not changed so far": ({}, lambda: [torch.ones(2, 3), torch.ones(2, 4)]),
    "dynamic=False": ({"dynamic": False}, lambda: [torch.ones(2), torch.ones(3)]),
    "Parameter": ({"dynamic": True}, lambda: [torch.nn.Parameter(torch.ones(2))]),
    "mark_static": ({"dynamic": True}, lambda: [marked(torch.ones(2), torch._dynamo.mark_static)]),
    "specialized.*test_truth.py": ({"dynamic": True, "model": pins}, lambda: [torch.ones(5)]),
    "symbolic.*it changed between calls": ({}, lambda: [torch.ones(2), torch.ones(3)]),
    "symbolic.*number of dimensions changed": ({}, lambda: [torch.ones(2), torch.ones(2, 3)]),
    "symbolic.*dynamic_sources": ({"sources": "L['x']"}, lambda: [torch.ones(2)]),
    "symbolic.*mark_unbacked": ({}, lambda: [marked(torch.ones(4), torch._dynamo.decorators.mark_unbacked)]),
}


@pytest.mark.parametrize("reason", SIZES)
def test_a_size_has_the_reason_that_the_program_gave_it(open_run, reason):
    options, inputs = dict(SIZES[reason][0]), SIZES[reason][1]()
    with torch.compiler.config.patch(dynamic_sources=options.pop("sources", "")), compdbg.record() as recording:
        compiled = torch.compile(options.pop("model", lambda x: x + 1), backend="eager", **options)
        for x in inputs:
            compiled(x)
    panel = open_run(recording.run)
    view = show(panel, "Shapes")
    view.get_by_role("combobox", name="Compile").select_option(index=len(recording.compiles) - 1)
    expect(view.get_by_role("row", name="x.size(0)")).to_have_text(re.compile(reason))


def test_a_size_that_is_tied_to_another_lights_the_same_nodes(open_run):
    with compdbg.record() as recording:
        torch.compile(lambda x, y: (x + y, x.sum() * 2), backend="eager", dynamic=True)(torch.ones(3), torch.ones(3))
    panel = open_run(recording.run)
    show(panel, "Shapes").get_by_role("row", name="tied").get_by_role("button").first.click()
    view = show(panel, "Graph")
    view.get_by_role("button", name="List").click()
    lit = {name for kind, name, *_ in rows(view, "Nodes") if "cd-lit" in kind}
    assert "add" in lit
    assert "mul" not in lit


def test_sizes_whose_values_a_log_lacks_are_said_to_be_that(open_run):
    panel = open_run(
        compdbg.load(Path(__file__).parents[1] / "compilers/pytorch/logs/samples/area_upsample.2.13.txt").run
    )
    view = show(panel, "Shapes")
    expect(view.get_by_role("row", name="s0")).to_have_text(
        re.compile("symbolic.*an input's size, whose name and value")
    )
    expect(panel).not_to_contain_text(re.compile("from data|wrong type|None"))
    gap = """([left, right]) => {
      const text = (cell) => ((range) => (range.selectNodeContents(cell), range.getBoundingClientRect()))(new Range());
      return text(right).left - text(left).right;
    }"""
    assert panel.locator(".cd-parts thead th").evaluate_all(gap) > 8


@pytest.mark.slow
def test_the_panel_remembers_the_node_the_stage_the_search_and_the_comparison(open_run):
    model = build("gpt2")
    with torch.no_grad(), compdbg.record() as recording:
        compiled = torch.compile(model, backend="aot_eager")
        for length in (11, 20):
            compiled(**batch(model, 3, length))
    panel = open_run(recording.run)
    view, keys = show(panel, "Graph"), panel.page.keyboard
    search, node = view.get_by_role("searchbox"), view.get_by_role("complementary").locator("b").first
    stage, against = (view.get_by_role("combobox", name=name).locator(":checked") for name in ("Stage", "Compare with"))
    choose(panel, "Stage", "Forward graph")
    search.fill("h.1.attn scaled")
    search.press("Enter")
    name = node.inner_text()
    view.get_by_role("complementary").get_by_role("button", name=re.compile(r"\.py:\d+")).press("Enter")
    expect(view.get_by_role("listbox", name="Source")).to_be_focused()
    expect(view.get_by_role("listbox", name="Source").locator(".cd-lit")).to_contain_text("scaled_dot_product")

    keys.press("Alt+ArrowLeft")
    expect(node).to_have_text(name)
    expect(stage).to_have_text("Forward graph")
    expect(search).to_have_value("h.1.attn scaled")
    expect(view.get_by_role("listbox").first).to_be_focused()
    keys.press("Alt+ArrowRight")
    expect(panel.get_by_role("tab", selected=True)).to_have_text("Code")

    show(panel, "Graph")
    choose(panel, "Compare with", "Against compile 0/0")
    choose(panel, "Compile", recording.compiles[0].id + " " + recording.compiles[0].function)
    show(panel, "Guards")
    show(panel, "Graph")
    expect(stage).to_have_text("Forward graph")
    expect(against).to_have_text("Against compile 0/1")
    expect(search).to_have_value("h.1.attn scaled")
    views.check_theme(panel, "light")
