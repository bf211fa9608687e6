"""The magics, in a real kernel."""

import functools
import threading
import time

import psutil
import pytest
from jupyter_client.manager import start_new_kernel

from tests.support import PROGRAMS, only_on

WIDGET = "application/vnd.jupyter.widget-view+json"
FAILING = """\
def strip(x):
    return x @ x.repeat(3, 1)
torch.compile(strip, backend="eager", dynamic=True)(torch.ones(2, 5))
"""


class Cell:
    def __init__(self, client, code, typed=()):
        self.text, self.panels, self.error = "", 0, None
        answers = iter(typed)
        reply = client.execute_interactive(
            code, output_hook=self.take, stdin_hook=lambda prompt: client.input(next(answers)), timeout=240
        )
        self.count = reply["content"]["execution_count"]

    def take(self, message):
        content = message["content"]
        self.text += content.get("text", "") + content.get("data", {}).get("text/plain", "")
        self.panels += message["msg_type"] in ("display_data", "execute_result") and WIDGET in content["data"]
        self.error = content if message["msg_type"] == "error" else self.error


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    manager, client = start_new_kernel(cwd=str(tmp_path_factory.mktemp("notebook")))
    assert Cell(client, "%load_ext compdbg\nimport torch").error is None
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def run(kernel):
    return functools.partial(Cell, kernel[1])


def test_with_nothing_to_show_it_says_what_to_do(run):
    run("1 / 0")
    assert "the last error, a ZeroDivisionError, did not come from torch.compile" in run("%compdbg").text


def test_a_failed_cell_is_explained_by_its_own_line(run):
    failed = run(FAILING)
    explained = run("%compdbg")

    assert explained.panels == 1
    assert f"In[{failed.count}]:2    return x @ x.repeat(3, 1)" in explained.text


def test_a_recorded_cell_shows_its_value_and_binds_the_recording(run):
    cell = run("%%compdbg rec\nadd = torch.compile(lambda x: x + 1, backend='eager')\nadd(torch.ones(2))")

    assert (cell.panels, cell.error) == (1, None)
    assert "tensor([2., 2.])" in cell.text
    assert run("rec.whatif({'x': (3,)}).verdict").text == "'recompile'"
    assert run("again = %compdbg\nagain is rec").text == "True"


def test_a_recorded_cell_that_raises_has_the_traceback_of_a_plain_one_and_the_diagnosis(run):
    plain, cell = run(FAILING), run(f"%%compdbg failed\n\n{FAILING}")

    assert (cell.panels, cell.error["ename"]) == (1, "TorchRuntimeError")
    frames = [[each for each in it.error["traceback"] if "torch/" in each.partition("\n")[0]] for it in (plain, cell)]
    assert frames[0] == frames[1] != []
    assert f"In[{cell.count}]:4    return x @ x" in cell.text
    assert run("'Traceback (most recent call last)' in failed.findings[0].traceback").text == "True"
    assert run("again = %compdbg\nagain is failed").text == "True"


@pytest.mark.parametrize(
    "body",
    [
        "import asyncio\nawait asyncio.sleep(0)\nSTEP",
        "%%time\nSTEP",
        "where = %pwd\nSTEP",
        "%%capture\nSTEP",
        "get_ipython().run_cell('1')\nSTEP;",
    ],
)
def test_a_recorded_cell_gives_what_a_plain_one_does(run, body):
    body = body.replace("STEP", "torch.compile(lambda x: x + 5, backend='eager')(torch.ones(1))")
    plain, recorded = run(body), run(f"%%compdbg rec --cold\n{body}")

    assert (recorded.error, recorded.panels) == (None, 1)
    assert ("tensor([6.])" in recorded.text) == ("tensor([6.])" in plain.text)
    assert run(f"{recorded.count} in Out").text == run(f"{plain.count} in Out").text
    assert run("len(rec.compiles), torch._inductor.config.fx_graph_cache").text == "(1, True)"


def test_another_magic_can_run_a_recorded_cell_and_a_reload_records_it_once(run):
    run("%reload_ext compdbg")
    step = "%%compdbg rec\ntorch.compile(lambda x: x + 6, backend='eager')(torch.ones(1))"
    for cell in (step, f"%%time\n{step}"):
        assert run(cell).panels == 1
        assert run("len(rec.calls)").text == "1"
    assert run("%%time\n%%compdbg\n1 / 0").error["ename"] == "ZeroDivisionError"


def test_a_failure_outlives_slips(run):
    run(FAILING)
    for slip in ("%compdbg --debgu", "%compdgb", "%compdbg absent", "compdbg --debug x"):
        run(slip)
    assert "x @ x.repeat(3, 1)" in run("%compdbg").text


def test_a_notice_leads_to_its_own_finding_and_that_of_a_redefined_function_steps_back(run):
    run("%compdbg on")
    failed = run(FAILING)
    run("def shout(x):\n    print(x)\n    return x + 1")
    broken = run("torch.compile(shout, backend='eager')(torch.ones(2));")
    first = "rec = %compdbg {}\n[(each.function, each.outdated) for each in rec.findings]"

    assert run(first.format("")).text == "[('shout', False), ('strip', False)]"
    assert run(first.format(f"--cell {failed.count}")).text == "[('strip', False), ('shout', False)]"
    assert "in strip" in run(FAILING.splitlines()[-1]).text
    assert run(first.format("")).text == "[('strip', False), ('shout', False)]"
    run("def strip(x):\n    return x")
    assert run(first.format("")).text == "[('shout', False), ('strip', True)]"
    assert f"these did: {failed.count}, {broken.count}" in run("%compdbg --cell 1").text
    run("%compdbg off")


def test_an_error_of_the_users_own_keeps_its_traceback(run):
    error = run("%%compdbg\n[][0]").error

    assert error["ename"] == "IndexError"
    assert len(error["traceback"]) > 1


def test_on_gives_a_notice_under_cells_with_new_findings_until_off(run):
    run("%compdbg on")
    quiet = run("double = torch.compile(lambda x: x * 2, backend='eager')\n_ = double(torch.ones(2))")
    expected = run("_ = double(torch.ones(3))")
    noticed, repeated = run("_ = double(torch.ones(3).int())"), run("_ = double(torch.ones(4).int())")
    shown = run("%compdbg")
    run("%compdbg off")

    assert (quiet.text, expected.text, repeated.text) == ("", "", "")
    how = f"Run %compdbg to see why, or later %compdbg --cell {noticed.count}."
    assert noticed.text == f"compdbg: recompile: x.dtype changed, in <lambda>. {how}\n"
    assert "4 calls, 3 compiles" in shown.text
    assert run("_ = double(torch.ones(1))").text == ""


def test_a_compiled_function_and_a_file_can_be_named(run):
    run("half = torch.compile(lambda x: x / 2, backend='eager')\nhalf(torch.ones(2)), half(torch.ones(3))")
    assert "recompile: x.size(0) changed" in run("%compdbg half").text
    run("seen = %compdbg half\nseen.save('my bug.compdbg')")
    assert "recompile: x.size(0) changed" in run("%compdbg my bug.compdbg").text


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("%compdbg absent", "no variable and no file named 'absent'"),
        ("%compdbg torch", "not a function or module that torch.compile made"),
        ("%compdbg --cell x", "takes the number that a notice gave"),
        ("%compdbg --fast", "no option --fast"),
        ("%%compdbg 1x\npass", "cannot be the name of a variable"),
        ("%%compdbg --fast\npass", "--fast"),
    ],
)
def test_bad_usage_gets_one_line(run, code, cause):
    text = run(code).text
    assert cause in text
    assert text.count("\n") == 1


@only_on("2.13", because="the program shows its fault")
@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        ("net", "net(torch.ones(2))", "already holds a value of type Linear"),
        ("\uff4eet", "pass", "already holds a value of type Linear"),
        ("nothing", "pass", "of type NoneType"),
        ("torch", "pass", "of type module"),
        ("input", "pass", "builtins"),
        ("on", "pass", "`%compdbg on` with one %"),
        ("check", "pass", "`--check`"),
        ("class", "pass", "cannot be the name"),
        ("fresh", "where = %pwd\nfor fresh in (1, 2): pass", "assigns to `fresh`"),
        ("fresh", "%%time\nimport math as fresh", "assigns to `fresh`"),
        ("fresh", "def make():\n    global fresh\n    fresh = 1\nawait make()", "assigns to `fresh`"),
    ],
)
@pytest.mark.parametrize("above", ["", "%%time\n"], ids=["alone", "within a magic"])
def test_a_name_that_is_in_use_is_refused_and_the_cell_does_not_run(run, above, name, body, cause):
    run("net, nothing, ran = torch.nn.Linear(2, 2), None, False")
    refused = run(f"{above}%%compdbg {name}\n{body}\nran = True")
    after = run("type(net).__name__, nothing, torch.__name__, ran, {'input', 'on', 'check', 'fresh'} & set(dir())")

    assert (cause in refused.text, refused.panels) == (True, 0)
    assert after.text == "('Linear', None, 'torch', False, set())"


def test_a_name_may_hold_an_earlier_recording_and_be_used_within_functions(run):
    body = "def own(cold):\n    cold = 1\nclass Own:\n    cold = 2\nlen(cold.calls)"
    assert [run(f"%%compdbg cold --cold\n{body}").panels for _ in range(2)] == [1, 1]


def test_debug_opens_in_the_compilers_frame(run):
    run((PROGRAMS / "area_upsample.py").read_text())
    cell = run("%compdbg --debug", ["p type(window_size).__name__, h_out", "quit"])

    assert "('Mul', TruncToInt(2.0*ToFloat(" in cell.text


BREAK = "%%compdbg --cold --break {}\ntorch.compile(lambda x: x + 41)(torch.ones(3))"


def test_break_stops_before_an_op_is_lowered_and_goes_on(run):
    cell = run(BREAK.format("aten.add"), ["p str(target), args[1]", "continue"])

    assert "('aten.add.Tensor', 41)" in cell.text
    assert "tensor([42., 42., 42.])" in cell.text
    assert run(BREAK.format("add"), ["quit"]).error["ename"] == "KeyboardInterrupt"
    assert "did not lower sub. It lowered aten.add.Tensor" in run(BREAK.format("sub")).text


@pytest.fixture
def reached(kernel, tmp_path):
    """The kernel is interrupted as soon as this file exists."""
    path = tmp_path / "reached"

    def interrupt():
        while not path.exists():
            time.sleep(0.05)
        kernel[0].interrupt_kernel()

    threading.Thread(target=interrupt, daemon=True).start()
    return path


STALLING = """%%compdbg stalled
import os, time
@torch.compiler.disable
def stall(x):
    if len(x) == 7:
        with open({0!r} + ".new", "w") as file:
            file.write(str(os.getpid()))
        os.rename({0!r} + ".new", {0!r})
        time.sleep(200)
    return x
_ = torch.compile(lambda x: stall(x + 1), backend="eager")(torch.ones(2))"""


@pytest.fixture
def unconfined(run):
    """A worker can then say through a file that it has begun."""
    run("import os, unittest.mock\nsetting = unittest.mock.patch.dict(os.environ, COMPDBG_CONFINE='none')")
    run("setting.start();")
    yield
    run("setting.stop();")


def test_an_interrupt_in_a_probe_ends_its_worker_and_the_next_probe_works(run, reached, unconfined):
    run(STALLING.format(str(reached)))
    error = run("stalled.probe({'x': (7,)})").error
    assert error["ename"] == "KeyboardInterrupt"
    assert "the probe was stopped" in error["traceback"][-1]

    workers = psutil.Process(int(run("os.getpid()").text)).children(recursive=True)
    assert run("stalled.probe({'x': (5,)}).outcome").text.endswith("'ok'")
    assert int(reached.read_text()) not in [each.pid for each in workers if each.status() != psutil.STATUS_ZOMBIE]


def test_an_interrupt_in_a_compile_leaves_a_usable_recording_and_kernel(run, reached):
    run(f"def slow(graph, inputs):\n    open({str(reached)!r}, 'w').close()\n    __import__('time').sleep(200)")
    cell = run("%%compdbg stopped\ntorch.compile(lambda x: x - 1, backend=slow)(torch.ones(2))")

    assert (cell.error["ename"], cell.panels) == ("KeyboardInterrupt", 1)
    assert (
        run("stopped.compiles[0].outcome, stopped.compiles[0].stages[0].title").text == "('unfinished', 'Dynamo graph')"
    )
    assert "1 call, 1 compile" in run("%%compdbg\n_ = torch.compile(torch.cos, backend='eager')(torch.ones(2))").text


def test_an_older_recording_is_not_passed_off_as_the_explanation_of_another_error(run):
    run("%%compdbg\ntorch.compile(lambda x: x + 3, backend='eager')(torch.ones(2))")
    run("{}['absent']")
    notice = "the last error, a KeyError, did not come from torch.compile. This is the latest recording."
    assert notice in run("%compdbg").text
    assert notice not in run("%compdbg").text


def test_a_cell_writes_its_traffic_or_does_not_run(run, tmp_path):
    body = "print('ran')\ntorch.compile(lambda x: x - 1, backend='eager')(torch.ones(7))"
    assert run(f"%%compdbg --traffic {tmp_path}/sizes.csv\n{body}").error is None
    assert ",7," in (tmp_path / "sizes.csv").read_text()

    refused = run(f"%%compdbg --traffic {tmp_path}/none/sizes.csv\n{body}")
    assert "cannot write" in refused.text
    assert "ran" not in refused.text.split()
