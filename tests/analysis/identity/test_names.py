"""What a baseline calls a finding, and how often it counts it. Each program is real, and lies in files of its own."""

import importlib
import sys
import textwrap

import pytest
import torch

import compdbg
from compdbg.analysis.baseline import counts_of, occurrences_in
from compdbg.analysis.diagnose.processes import ProcessRun, combined

STOP = "Call to `torch._dynamo.graph_break()`"
HEAD = "import functools, torch\nfrom torch._dynamo import graph_break\n"


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """Imports `main` among the given modules. Each call has a new folder, as another checkout would."""

    def record(**modules):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        for name, text in modules.items():
            path = folder / f"{name.replace('__', '/')}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(HEAD + textwrap.dedent(text))
        monkeypatch.syspath_prepend(folder)
        torch._dynamo.reset()
        try:
            with compdbg.record() as recording:
                importlib.import_module("main")
        finally:
            sys.path.remove(str(folder))
            for name in modules:
                sys.modules.pop(name.replace("__", "."), None)
                sys.modules.pop(name.partition("__")[0], None)
        return recording

    return record


def names(recording):
    return dict(counts_of(occurrences_in(recording.run, recording.redaction().run())))


TOWER = """
class Tower(torch.nn.Module):
    def forward(self, x):
        {}
        return x.cos()
"""
TOWERS = """
import image.net, text.net
class Both(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.image, self.text = image.net.Tower(), text.net.Tower()
    def forward(self, x):
        return self.text(self.image(x))
torch.compile(Both(), backend="eager")(torch.ones(2))
"""


def test_classes_of_one_name_in_files_of_one_name_are_apart(recorded):
    before = recorded(main=TOWERS, image__net=TOWER.format("graph_break()"), text__net=TOWER.format("pass"))
    after = recorded(main=TOWERS, image__net=TOWER.format("pass"), text__net=TOWER.format("graph_break()"))
    moved = recorded(main=TOWERS, image__net="\n\n" + TOWER.format("graph_break()"), text__net=TOWER.format("pass"))

    assert names(before) == names(moved) == {f"graph_break in image.net.Tower.forward: {STOP}": 1}
    assert names(after) == {f"graph_break in text.net.Tower.forward: {STOP}": 1}
    assert [compdbg.diff(before, other).verdict for other in (after, moved)] == ["mixed", "unchanged"]


def test_lambdas_nested_functions_and_wrapped_ones_have_names_of_their_own(recorded):
    found = recorded(
        decorators="""
        def logged(function):
            @functools.wraps(function)
            def wrapper(*args, **kwargs):
                return function(*args, **kwargs)
            return wrapper
        """,
        main="""
        from decorators import logged
        def for_training():
            def step(x):
                return x + 1
            return step
        def for_serving():
            def step(x):
                return x + 2
            return step
        @logged
        def wrapped(x):
            return x + 3
        halve = lambda x: x / 2
        others = [
            lambda x: x * 3,
            lambda x: x * 4,
        ]
        for function in (for_training(), for_serving(), wrapped, halve, *others):
            for length in (2, 3):
                torch.compile(function, backend="eager")(torch.ones(length))
        """,
    )
    scopes = ["for_training.step", "for_serving.step", "wrapped"]
    scopes += ["<lambda halve>", "<lambda others>", "<lambda others>#2"]
    assert names(found) == {f"recompile in main.{scope}: x.size(0)": 1 for scope in scopes}


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("return checked(x)", 1),
        ("return through(x)", 1),
        ("return torch.no_grad()(checked)(x)", 1),
        ("return checked(checked(x).sin())", 2),
        ("return twice(x)", 2),
        ("return on_one_line(x)", 2),
    ],
)
def test_a_break_counts_for_each_point_at_which_it_splits_a_graph(recorded, body, count):
    found = recorded(
        main=f"""
        def checked(x):
            graph_break()
            return x + 1
        def through(x):
            return checked(x * 2) * 2
        def twice(x):
            graph_break()
            x = x + 1
            graph_break()
            return x + 1
        def on_one_line(x):
            graph_break(); x = x + 1; graph_break()
            return x + 1
        def step(x):
            {body}
        for length in (2, 3):
            torch.compile(step, backend="eager")(torch.ones(length))
        """
    )
    assert [times for name, times in names(found).items() if name.startswith("graph_break")] == [count]


def test_decorated_functions_of_one_name_keep_their_modules_with_or_without_a_break(recorded):
    part = """
    def act(x):
        {}
        return x.relu()
    @torch.no_grad()
    def predict(x):
        return act(x) + 1
    """
    main = """
    import small, large
    for module in (small, large):
        for length in (2, 3):
            torch.compile(module.predict, backend="eager")(torch.ones(length))
    """
    found = names(recorded(main=main, small=part.format("pass"), large=part.format("graph_break()")))

    assert sorted(found) == [
        f"graph_break in large.act: {STOP}",
        "recompile in large.predict: x.size(0)",
        "recompile in small.predict: x.size(0)",
    ]
    assert found[f"graph_break in large.act: {STOP}"] == 1


def test_a_name_has_no_trace_of_a_key_that_came_from_outside(recorded, monkeypatch):
    program = """
    import os
    pick = torch.compile(lambda batch: [column + 1 for column in batch.values()], backend="eager")
    for length in (2, 3):
        pick({os.environ["COLUMN"]: torch.ones(length)})
    """
    for column in ("qzx-customer-8812", "jvw"):
        monkeypatch.setenv("COLUMN", column)
        assert names(recorded(main=program)) == {"recompile in main.<lambda pick>: batch[...].size(0)": 1}


def test_ranks_share_a_finding_only_where_all_of_it_is_true_of_each(recorded):
    program = """
    def pool(x):
        return x.mean()
    for length in {}:
        torch.compile(pool, backend="eager")(torch.ones(length))
    """
    runs = [recorded(main=program.format(lengths)).run for lengths in ((4, 6), (5, 9), (4, 6))]
    whole = combined([ProcessRun(run, rank=rank) for rank, run in enumerate(runs)])

    titles = [finding.title for finding in whole.findings if finding.kind == "recompile"]
    assert sorted(title.rpartition(" (")[2] for title in titles) == ["rank 1)", "ranks 0 and 2)"]
