import json
import subprocess
from pathlib import Path

import pytest

import compdbg
from compdbg import compilers
from tests.compilers.iree.support import notebook_text, record
from tests.support import cli

PROGRAMS = Path(__file__).parent / "programs"


def test_the_invalid_statement_is_named_although_julia_carries_on(julia, tmp_path):
    number, text = (9, "%new(%7, %8)") if julia >= (1, 12) else (5, "%new(%4, factor)")

    recording = record(PROGRAMS / "traced.jl")

    (finding,), (compile,) = recording.findings, recording.compiles
    assert (finding.kind, finding.stage, finding.op, finding.function) == (
        "error",
        "ssa_inlining_pass!",
        "new",
        "traced",
    )
    assert finding.message.startswith(f"invalid :call argument, statement {number}: #1 = Main.note_value({text})")
    assert "argextype" in finding.message
    assert [each.line for each in (finding.source, *finding.related)] == [5, 19]
    lowered, transformed, typed = compile.stages
    assert [each.name for each in compile.stages] == ["lowered", "transformed", "typed"]
    assert lowered.listing.text.split("\n")[number - 1].endswith(f"#1 = {text}")
    assert "::Int64" in typed.listing.text
    assert [each.op for each in transformed.graph.nodes if each.name == finding.node] == ["Main.note_value"]
    recording.save(tmp_path / "traced.compdbg")
    assert compdbg.load(tmp_path / "traced.compdbg").findings[0].message == finding.message
    with pytest.raises(compdbg.CompdbgError, match="no sizes to try"):
        recording.advise()


def test_a_sound_transformation_gives_no_finding_and_its_output_stays_out_of_the_answer(julia):
    done = cli("report", PROGRAMS / "traced_ok.jl", "--json")

    answer = json.loads(done.stdout)
    assert (answer["findings"], [each["outcome"] for each in answer["compiles"]]) == ([], ["ok"])
    assert done.stderr == "[3, 6, 9]\n"


@pytest.mark.parametrize(
    ("mistake", "said", "line"),
    [
        ("ssa", "SSA value out of range, statement ", 3),
        ("slot", "slot out of range, statement ", 3),
        ("end", "no return at the end, statement ", 3),
        ("flags", "length(slotflags) < length(slotnames)", None),
        ("throw", "cannot rewrite this", 28),
    ],
)
def test_other_mistakes_give_one_finding_even_where_they_kill_julia(julia, mistake, said, line):
    recording = record(PROGRAMS / "mistakes.jl", mistake)

    (finding,) = recording.findings
    assert finding.message.startswith(said)
    assert finding.function == "Tracer"
    assert line in (None, finding.source.line)
    assert {each.function: each.outcome for each in recording.compiles} == {"Tracer": "error", "unrolled": "ok"}


def test_the_second_run_after_a_crash_repeats_no_write(julia, confinable, tmp_path):
    if not confinable:
        pytest.skip("this system cannot confine a process")
    runs = tmp_path / "runs"
    (tmp_path / "dies.jl").write_text('open(file -> write(file, "x"), ARGS[1], "a")\nccall(:abort, Cvoid, ())\n')

    recording = record(tmp_path / "dies.jl", str(runs))

    assert ([each.kind for each in recording.findings], runs.read_text()) == (["crash"], "x")
    assert "second run" in str(recording)


def test_no_rule_objects_to_the_code_that_julia_itself_lowers(julia):
    rules = Path(compilers.__file__).parent / "julia" / "Rules.jl"
    script = """
    include(ARGS[1])
    all = [m for name in names(Base) if isdefined(Base, name) && getfield(Base, name) isa Function
           for m in methods(getfield(Base, name)) if isdefined(m, :source) && m.source !== nothing][1:7:end]
    println(length(all) > 500, " ", [m for m in all if !isempty(Rules.problems((def=m,), Base.uncompressed_ast(m)))])
    """

    done = subprocess.run(
        ["julia", "--startup-file=no", "-e", script, rules], capture_output=True, text=True, check=True
    )

    assert done.stdout == "true Method[]\n"


def test_an_error_of_the_script_is_a_finding_at_its_line(julia, tmp_path):
    (tmp_path / "plain.jl").write_text('check(x) = x > 0 || error("not positive")\n\ncheck(0)\n')

    (finding,) = record(tmp_path / "plain.jl").findings

    assert (finding.stage, finding.message, finding.source.line) == ("runtime", "not positive", 1)


def test_a_script_that_never_ends_is_stopped(julia, tmp_path):
    (tmp_path / "endless.jl").write_text("sleep(600)\n")

    (finding,) = record(tmp_path / "endless.jl", "--timeout=2").findings

    assert (finding.kind, finding.exception) == ("crash", "timeout")


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [("x = 1\ny = )\n", [], "is not valid Julia: line 2: "), ("x = 1\n", ["--no-such-flag"], "unknown option")],
)
def test_bad_input_gets_one_line(julia, text, flags, cause, tmp_path):
    (tmp_path / "bad.jl").write_text(text)

    with pytest.raises(compdbg.CompdbgError, match=cause):
        record(tmp_path / "bad.jl", *flags)


def test_the_notebook_runs_and_shows_what_its_text_says(julia, tmp_path):
    text = notebook_text("julia", tmp_path)

    assert "error in ssa_inlining_pass!: new" in text
    assert "No findings." in text


def test_without_julia_one_line_says_how_to_install_it(monkeypatch):
    monkeypatch.setenv("PATH", "")

    with pytest.raises(compdbg.CompdbgError, match=r"Julia is not installed.*julialang\.org"):
        record(PROGRAMS / "traced.jl")
