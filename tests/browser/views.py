"""What each view must do with the recording of showcase.py, in whichever host. Each check takes the panel."""

import re

from playwright.sync_api import expect

HOSTILE = """# </script><img src=x onerror="document.title='harm'"> <!-- & \\N"""
BATCH = "größe.size(0)"


def field(panel, name):
    return panel.get_by_role("spinbutton", name=name, exact=True)


def show(panel, view):
    panel.get_by_role("tab", name=view).click()
    return panel.get_by_role("tabpanel")


def choose(panel, label, text):
    panel.get_by_role("combobox", name=label, exact=True).select_option(label=text)


def box(panel, name):
    return panel.get_by_role("listbox", name="Drawing").get_by_role("option", name=re.compile(name)).first


def check_sizes(panel):
    status = panel.get_by_role("status")
    expect(status).to_have_text(re.compile(r"^Reuses compiles 0/1, 1/1"))
    field(panel, "repeats").fill("5")
    expect(status).to_have_text(re.compile(r"^Recompiles: a guard of compile 1/1 fails"))
    panel.get_by_role("button", name="Reset").click()
    expect(field(panel, "repeats")).to_have_value("3")
    # The guard that Inductor's code generator adds is thousands away, and is found all the same.
    panel.get_by_role("group", name="Nearest changes").get_by_role("button", name="4097").click()
    expect(field(panel, BATCH)).to_have_value("4097")
    expect(status).to_have_text(re.compile(r"^Recompiles"))
    choose(panel, "Recorded calls", "Call 2: größe[6, 8], repeats=3")
    expect(field(panel, BATCH)).to_have_value("6")
    panel.get_by_role("slider").first.fill("9")
    expect(field(panel, BATCH)).to_have_value("9")
    for text, problem in (("-2", "cannot be negative"), ("2.5", "needs a whole number")):
        field(panel, BATCH).fill(text)
        expect(panel.get_by_role("alert")).to_have_text(f"{BATCH} {problem}")
    expect(status).to_have_text(re.compile(r"^Reuses"))
    panel.get_by_role("button", name="Strides and flags").click()
    choose(panel, "grad_enabled", "False")
    expect(status).to_have_text(re.compile(r"^Recompiles"))
    panel.get_by_role("button", name="Strides and flags").click()
    panel.get_by_role("button", name="Reset").click()


def check_overview(panel):
    view = show(panel, "Overview")
    expect(view).to_contain_text(f"recompiled: 0/0 needs{BATCH} == 4")
    expect(view.get_by_role("img", name=re.compile(r"trace .* aot .* lowering .* codegen"))).to_have_count(4)
    view.get_by_role("button", name=re.compile("^graph break")).click()
    expect(panel.get_by_role("heading", level=3)).to_contain_text("graph break")
    view.get_by_role("button", name=re.compile("^Call 1")).click()
    expect(field(panel, BATCH)).to_have_value("4")
    panel.get_by_role("button", name="Previous finding").click()
    panel.get_by_role("button", name="Reset").click()


def check_graph(panel):
    view = show(panel, "Graph")
    choose(panel, "Compile", "0/1 forward")
    norm = box(panel, "layer_norm")
    expect(norm).to_contain_text(f"f32[{BATCH}, 8]= [10, 8]")
    field(panel, BATCH).fill("12")
    expect(norm).to_contain_text("= [12, 8]")
    view.get_by_text("▾ blocks.0", exact=True).click()
    box(panel, r"^blocks\.0, \d+ nodes, folded").click()
    expect(view.get_by_text("▾ blocks.0", exact=True)).to_be_visible()

    view.get_by_role("searchbox").fill("checkpoint")
    view.get_by_role("searchbox").press("Enter")
    inspector = view.get_by_role("complementary", name="Node")
    inspector.get_by_role("button", name="Neighbours").click()
    expect(box(panel, "layer_norm")).to_have_count(0)
    view.get_by_role("searchbox").fill("")
    inspector.get_by_role("button", name="Step into").click()
    expect(box(panel, "tanh")).to_be_visible()
    view.get_by_role("button", name="Whole graph").click()

    choose(panel, "Stage", "Post-grad graph (backward)")
    expect(view.locator(".cd-box").first).to_be_attached()
    choose(panel, "Stage", "Pass pattern_matcher")
    choose(panel, "Compare with", "Against previous")
    removed = view.get_by_role("listbox", name="Nodes").get_by_role("option").first
    expect(removed).to_have_text(re.compile(r"^\u2212permute.*removed by pattern_matcher$"))
    removed.click()
    expect(inspector).to_contain_text("Removed byPass pattern_matcher")
    choose(panel, "Stage", "Dynamo graph")
    choose(panel, "Compare with", "Against compile 0/0")
    expect(view).to_contain_text(re.compile(r"1 added, 0 removed, \d+ changed"))
    choose(panel, "Compare with", "No comparison")
    view.get_by_role("button", name="Drawing").click()
    panel.get_by_role("button", name="Reset").click()


def check_code(panel):
    view = show(panel, "Code")
    choose(panel, "Compile", "0/1 forward")
    source, nodes, code = (view.get_by_role("listbox", name=name) for name in ("Source", "Nodes", "Generated code"))
    source.get_by_role("option").filter(has_text=HOSTILE).locator(".cd-gutter").click()
    expect(nodes.locator(".cd-lit").first).to_contain_text("aten.var_mean")
    expect(nodes).to_contain_text(re.compile(r"cpp_fused_native_layer_norm_0\d+ fused"))
    expect(code.locator(".cd-lit .cd-token-keyword", has_text="extern")).to_be_visible()
    expect(view).to_contain_text("1 fallback")

    view.get_by_role("searchbox").fill("= torch.ops.aten.sort")
    view.get_by_role("searchbox").press("Enter")
    view.get_by_role("searchbox").fill("")
    expect(source.locator(".cd-lit")).to_have_text(re.compile(r"hidden\.sort"))
    sort = nodes.locator(".cd-lit", has_text="aten.sort")
    buffer = sort.get_by_role("button").first.text_content()
    sort.get_by_role("button").first.click()
    expect(code.locator(".cd-lit", has_text=f"{buffer} = torch.ops.aten.sort")).to_be_visible()
    choose(panel, "Listing", "Rewritten bytecode")
    expect(code).to_contain_text("__compiled_fn")
    expect(box(show(panel, "Graph"), "aten.sort")).to_have_class(re.compile("cd-lit"))


def check_guards(panel):
    view = show(panel, "Guards")
    choose(panel, "Compile", "0/1 forward")
    expect(view.locator(".cd-guard").first).to_have_text(re.compile(rf"^false\u2212cause{re.escape(BATCH)} == 4"))
    expect(view).not_to_contain_text("größe.size(1) == 8")
    view.get_by_role("button", name=re.compile(r"^All \d+")).click()
    limit = view.locator(".cd-guard", has_text=f"{BATCH} <= 4096")
    expect(limit).to_have_text(re.compile(r"^true.*codegen, backward · cpp\.py:\d+showcase\.py:15"))
    field(panel, BATCH).fill("5000")
    expect(limit).to_have_text(re.compile("^false"))
    limit.get_by_role("button", name=BATCH).click()
    expect(limit.locator(".cd-value")).to_have_text(["False", "5000"])
    expect(limit).to_contain_text(HOSTILE)
    view.get_by_role("searchbox").fill("grad_enabled")
    expect(view.get_by_role("listbox", name="Other guards").get_by_role("option")).to_have_text(
        ["truegrad_enabled == True"]
    )
    panel.get_by_role("button", name="Reset").click()


def check_shapes(panel):
    view = show(panel, "Shapes")
    choose(panel, "Compile", "0/1 forward")
    expect(view.get_by_role("row", name=BATCH)).to_contain_text("symbolic2 … 4096610it changed between calls")
    expect(view.get_by_role("row", name="größe.size(1)")).to_contain_text("static= 888it had not changed so far")
    choose(panel, "Compile", "1/1 forward")
    field(panel, BATCH).fill("7")
    tree = view.locator(".cd-tree", has_text=re.compile(r"^8\*"))
    tree.get_by_role("button").click()
    expect(tree.locator(".cd-value")).to_have_text(["56", "7"])
    panel.get_by_role("button", name="Reset").click()


def check_keyboard(panel):
    keys = panel.page.keyboard
    show(panel, "Guards")
    choose(panel, "Compile", "0/1 forward")
    show(panel, "Overview")
    keys.press("ArrowRight")
    expect(panel.get_by_role("tab", name="Graph")).to_be_focused()
    drawing = panel.get_by_role("listbox", name="Drawing")
    expect(drawing).to_be_visible()
    panel.get_by_role("button", name="List").focus()
    keys.press("Tab")
    expect(drawing).to_be_focused()
    inspector = panel.get_by_role("complementary", name="Node")
    for expected in ("input größe", "layer_norm", "linear"):
        keys.press("ArrowDown")
        expect(inspector.locator(".cd-call")).to_contain_text(expected)
    keys.press("Backspace")
    expect(box(panel, r"^blocks\.0\.proj, .* folded")).to_be_visible()
    keys.press("Enter")
    expect(box(panel, r"^blocks\.0\.proj, .* folded")).to_have_count(0)
    before = drawing.locator("svg > g").get_attribute("transform")
    keys.press("+")
    expect(drawing.locator("svg > g")).not_to_have_attribute("transform", before)
    keys.press("Shift+Tab")
    keys.press("Enter")
    keys.press("Tab")
    keys.press("End")
    expect(inspector.locator(".cd-call")).to_contain_text("output")
    field(panel, BATCH).focus()
    keys.press("ArrowUp")
    expect(field(panel, BATCH)).to_have_value("11")
    panel.get_by_role("button", name="Reset").press("Enter")
    expect(field(panel, BATCH)).to_have_value("10")


CHECKS = [check_sizes, check_overview, check_graph, check_code, check_guards, check_shapes, check_keyboard]

LEAST_CONTRAST = """(panel) => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) (pen.fillStyle = colour), pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  let least = [21, ""];
  for (const element of panel.querySelectorAll(":not(style, svg *, option, :disabled)")) {
    if (![...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim())) continue;
    const layers = [];
    for (let at = element; at !== panel.parentNode; at = at.parentNode) {
      layers.unshift(getComputedStyle(at).backgroundColor);
    }
    const [back, fore] = [luminance(layers), luminance([...layers, getComputedStyle(element).color])];
    const ratio = Math.max(back / fore, fore / back);
    if (ratio < least[0]) least = [ratio, element.outerHTML];
  }
  return [luminance([getComputedStyle(panel).backgroundColor]) < 0.2 ? "dark" : "light", ...least];
}"""


def check_theme(panel, theme):
    """Every view takes the theme, fits the width, and has text of at least WCAG's contrast for level AA."""
    for name in ("Overview", "Graph", "Code", "Guards", "Shapes", "Size map", "Fixes"):
        expect(show(panel, name)).not_to_contain_text("cannot be shown")
        found, contrast, element = panel.evaluate(LEAST_CONTRAST)
        assert found == theme
        assert contrast >= 4.5, (name, element)
        assert panel.evaluate("(panel) => panel.scrollWidth <= panel.clientWidth"), name
