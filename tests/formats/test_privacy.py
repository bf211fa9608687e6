import runpy
import zipfile

import pytest

import compdbg
from compdbg.formats.privacy.homes import without_home
from tests.compilers.pytorch.logs.support import SAMPLES, artifact, edited, load, sample

PROGRAM = """\
import torch


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.full((64,), 1234.5))

    def forward(self, x):
        if x.size(0) > 4:  # confidential remark
            print("large")
        return torch.relu(x * self.weight) + 17


def program():
    compiled = torch.compile(Scale(), backend="aot_eager")
    for rows in (2, 3, 8):
        compiled(torch.full((rows, 64), 4321.5))
"""


def unzipped(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(archive.read(name) for name in archive.namelist())


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A recording made in a home folder, and that folder, which is in force until the module's tests end."""
    home = tmp_path_factory.mktemp("homes") / "kim"
    home.mkdir()
    (home / "model.py").write_text(PROGRAM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("SERVICE_TOKEN", "hunter2hunter2")
        program = runpy.run_path(str(home / "model.py"))["program"]
        with compdbg.record() as recording:
            program()
        yield recording, home


def test_values_the_environment_and_the_home_folder_stay_out_unless_values_are_asked_for(recorded, tmp_path):
    import torch

    recording, home = recorded
    floats = [torch.full((4,), value).numpy().tobytes() for value in (1234.5, 4321.5)]
    recording.save(tmp_path / "plain.compdbg")
    recording.save(tmp_path / "values.compdbg", values=True)
    plain, with_values = (unzipped(tmp_path / f"{name}.compdbg") for name in ("plain", "values"))
    assert [each for each in (*floats, b"hunter2", str(home).encode()) if each in plain] == []
    assert all(each in with_values for each in floats)
    (finding,) = (each for each in compdbg.load(tmp_path / "plain.compdbg").findings if each.kind == "graph_break")
    assert (finding.source.file, finding.source.text) == ("~/model.py", 'print("large")')


@pytest.mark.parametrize("suffix", [".compdbg", ".md", ".dot"])
def test_no_line_of_the_source_is_left_on_request(recorded, tmp_path, suffix):
    path = tmp_path / f"bug{suffix}"
    compdbg.load(save_whole(recorded[0], tmp_path)).save(path, source=False)
    content = unzipped(path) if suffix == ".compdbg" else path.read_bytes()
    assert [
        each for each in (b"confidential", b"x * self.weight", b"large", b"if x.size", b"kim") if each in content
    ] == []


def save_whole(recording, folder):
    recording.save(folder / "whole.compdbg")
    return folder / "whole.compdbg"


def test_a_bundle_without_source_still_answers(recorded, tmp_path):
    recorded[0].save(tmp_path / "bug.compdbg", source=False)
    opened = compdbg.load(tmp_path / "bug.compdbg", trust=True)
    assert [(f.title, f.source and f.source.line) for f in opened.findings] == [
        (f.title, f.source and f.source.line) for f in recorded[0].findings
    ]
    assert opened.whatif({"x": (4, 64)}).verdict == "reuse"
    with pytest.raises(compdbg.CompdbgError, match="no code"):
        opened.probe()


def test_the_homes_and_the_environment_in_a_log_stay_out_too(tmp_path):
    script = "os.environ['HF_TOKEN'] = 'hunter2'\ntorch._inductor.config.max_autotune = True"
    trace = load(tmp_path, edited(sample("shapes.2.5.log.gz"), str) + artifact("fx_graph_runnable", script))
    assert trace.run.options == {"torch._inductor.config.max_autotune": "True"}
    for recording in (trace, compdbg.load(SAMPLES / "area_upsample.2.13.txt")):
        content = unzipped(save_whole(recording, tmp_path))
        assert (b"/home/user" in content, b"hunter2" in content, b"~/project/" in content) == (False, False, True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/home/ann.b/x.py"', 'File "~/x.py"'),
        ("g++ -I/Users/ann/include /home/ann/a.cpp", "g++ -I~/include ~/a.cpp"),
        (r"C:\Users\Ann Lee\x.py", r"~\x.py"),
        (r'"C:\\Users\\ann\\x.py"', r'"~\\x.py"'),
        ("/tmp/torchinductor_ann/ab/c.py", "/tmp/torchinductor_user/ab/c.py"),
        ("/srv/home/page.py, /rooted, a/root", "/srv/home/page.py, /rooted, a/root"),
    ],
)
def test_the_home_folders_of_each_system_are_known(text, expected):
    assert without_home(text) == expected
