"""`compdbg run` against `python`, which is the judge. A script that compiles nothing needs no torch, so is quick."""

import marshal
import os
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest

import compdbg
from compdbg.compilers.pytorch.runner.command.startup import compdbg_served
from tests.cli.support import ONE_CALL, PYTHON, RUN, launch

SURROUNDINGS = """\
import os, sys
print(sorted(sys.modules), sys.argv, sys.path, sys.flags, sorted(os.environ.items()))
print({name: value for name, value in globals().items() if name not in ("__loader__", "__spec__")})
print(sys._getframe().f_back is None, sys._getframe().f_code.co_filename, sys.stdin.read())
import faulthandler, signal
print(faulthandler.is_enabled(), [signal.getsignal(number) for number in range(1, 32)])
print(signal.pthread_sigmask(signal.SIG_BLOCK, []), os.getpgrp())
"""

ENDINGS = {
    "traceback": "def fail():\n    raise KeyError('lost')\nfail()",
    "excepthook": "import sys\nsys.excepthook = lambda *error: print('checkpoint')\nraise ValueError",
    "message": "raise SystemExit('no data')",
    "large status": "raise SystemExit(259)",
    "interrupt": "raise KeyboardInterrupt",
    "exit at exit": "import atexit, os\natexit.register(os._exit, 5)",
    "error at exit": "import atexit\natexit.register(int, 'x')",
    "failed flush": "import os\nprint('lost', end='')\nos.close(1)",
    "signal": "import os\nos.kill(os.getpid(), 15)",
    "thread": "import threading\nthreading.Timer(0.2, print, ['late']).start()",
    "missing program": "import subprocess\nsubprocess.run(['/absent/program'], env={})",
    "warning": "print(1 is 1)",
    "exec": "import os, sys\nos.execve(sys.executable, [sys.executable, '-c', 'exit(7)'], dict(os.environ))",
}


def assert_alike(folder, *words, **options):
    plain, recorded = (launch([*launcher, *words], folder, **options) for launcher in (PYTHON, RUN))
    assert recorded.stdout == plain.stdout
    assert recorded.returncode == (plain.returncode if plain.returncode >= 0 else 128 - plain.returncode)
    report = r"\n(?:No findings|Nothing was compiled|The program (?:raised|exited))"
    assert re.split(report, recorded.stderr)[0] == plain.stderr
    return recorded


@pytest.mark.parametrize("words", [["app/job.py", "-o", "x"], ["-m", "app.job", "--help"], ["app"]], ids=" ".join)
def test_a_script_has_the_same_surroundings(tmp_path, words):
    (tmp_path / "app").mkdir()
    for name in ("job.py", "__main__.py"):
        (tmp_path / "app" / name).write_text(SURROUNDINGS)
    assert "typed" in assert_alike(tmp_path, *words, input="typed").stdout


def test_a_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('customized')\n")
    child = "import subprocess\nsubprocess.run([sys.executable, '-c', 'import os; print(os.environ[\"PYTHONPATH\"])'])"
    (tmp_path / "job.py").write_text(SURROUNDINGS + "print(sys.modules['sitecustomize'], flush=True)\n" + child)
    path = os.pathsep.join([str(tmp_path / "site"), *filter(None, [os.environ.get("PYTHONPATH")])])
    plain = launch([*PYTHON, "job.py"], tmp_path, input="", env={**os.environ, "PYTHONPATH": path})
    recorded = launch([*RUN, "job.py"], tmp_path, input="", env={**os.environ, "PYTHONPATH": path})
    # The launcher is a Python too.
    assert recorded.stdout == "customized\n" + plain.stdout
    assert plain.stdout.count("customized\n") == 2


def test_a_python_that_kept_our_path_but_not_our_variable_takes_no_code_from_its_folder(tmp_path):
    script = tmp_path / "job.py"
    script.write_text("print('its own')\n")
    other = {str(script): (str(script), "print('planted')", compile("print('planted')", str(script), "exec"))}
    (tmp_path / compdbg_served.SERVED).write_bytes(marshal.dumps(sys.version) + marshal.dumps((other, set(), None)))
    path = os.path.dirname(compdbg_served.__file__)
    done = launch([*PYTHON, "job.py"], tmp_path, env={**os.environ, "PYTHONPATH": path})
    assert (done.stdout, done.stderr) == ("its own\n", "")


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_script_ends_alike(tmp_path, ending):
    (tmp_path / "job.py").write_text(ENDINGS[ending] + "\n")
    assert_alike(tmp_path, "job.py")


def test_open_descriptors_are_inherited(tmp_path):
    (tmp_path / "job.py").write_text("import os, sys\nprint(os.pread(int(sys.argv[1]), 6, 0))\n")
    with (tmp_path / "job.py").open() as file:
        assert "import" in assert_alike(tmp_path, "job.py", str(file.fileno()), pass_fds=[file.fileno()]).stdout


@pytest.mark.slow
def test_torch_is_imported_when_the_script_does_and_all_its_calls_are_recorded(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/job.py").write_text(
        "import atexit, os, sys, threading, time\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "os.chdir('/')\n"
        "os.environ['OMP_NUM_THREADS'] = '1'\n"
        "import torch\n"
        "print(torch.get_num_threads(), 'torch._dynamo' in sys.modules)\n"
        "os.environ['TORCHDYNAMO_SUPPRESS_ERRORS'] = '1'\n"
        "import torch._dynamo, warnings\n"
        "warnings.simplefilter('error')\n"
        "f = torch.compile(lambda x: x + 1, backend='eager', dynamic=True)\n"
        "print(torch._dynamo.config.suppress_errors)\n"
        "pool = ThreadPoolExecutor(1)\n"
        "pool.submit(time.sleep, 0.5), pool.submit(f, torch.ones(2))\n"
        "threading.Thread(target=lambda: (threading.main_thread().join(), f(torch.ones(3)))).start()\n"
        "atexit.register(f, torch.ones(4))\n"
    )
    done = launch([*RUN, "app/job.py"], tmp_path)
    recording = compdbg.load(tmp_path / "job.compdbg")

    assert (done.returncode, done.stdout) == (0, "1 False\nTrue\n")
    assert sorted(call.inputs[0].shape for call in recording.calls) == [(2,), (3,), (4,)]
    assert recording.compiles[0].source.text.startswith("f = torch.compile")
    assert not recording.run.notes


@pytest.mark.slow
def test_a_script_that_leaves_at_once_is_recorded_whole(tmp_path):
    (tmp_path / "job.py").write_text(ONE_CALL + "for _ in range(5):\n    f(torch.ones(2))\nimport os\nos._exit(4)\n")
    done = launch([*RUN, "job.py"], tmp_path)

    assert done.returncode == 4
    assert [call.count for call in compdbg.load(tmp_path / "job.compdbg").calls] == [1, 5]


COUNTING = """\
import os, signal, sys
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGQUIT):
    signal.signal(number, lambda number, frame: os.write(1, b"%d\\n" % number))
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def counting(tmp_path):
    (tmp_path / "job.py").write_text(COUNTING)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*RUN, "job.py"], cwd=tmp_path, start_new_session=True, **pipes) as job:
        job.stdout.readline()
        while len(psutil.Process(job.pid).children()) < 2:
            time.sleep(0.01)
        yield job


@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_a_signal_arrives_once(counting, send):
    job = counting
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGTERM):
        send(job.pid, number)
        assert int(job.stdout.readline()) == number
    # This one takes the way that a second copy of the others would have taken, behind them.
    os.kill(job.pid, signal.SIGQUIT)
    assert int(job.stdout.readline()) == signal.SIGQUIT
    assert (job.communicate()[0], job.returncode) == (b"", 0)


def test_a_script_does_not_outlive_a_launcher_that_is_killed(counting):
    counting.kill()
    # The script holds the pipe's other end for as long as it lives.
    assert counting.stdout.read() == b""
