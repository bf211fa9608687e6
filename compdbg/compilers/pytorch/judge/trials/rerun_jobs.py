"""The jobs by which workers run a whole program again. No file is edited: its modules are given their patched text."""

import ast
import asyncio
import contextlib
import importlib.machinery
import importlib.util
import inspect
import os
import pickle
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from compdbg.analysis.diagnose import diagnose
from compdbg.compilers.pytorch.check.arithmetic import Arithmetic, Noisy, Wide
from compdbg.compilers.pytorch.facts.error_chains import chain_of
from compdbg.compilers.pytorch.judge.eager_cond import eager_cond
from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.judge.inputs.side import Side
from compdbg.compilers.pytorch.judge.inputs.taps import tapped
from compdbg.compilers.pytorch.judge.observed import observed
from compdbg.compilers.pytorch.judge.patch import Patch
from compdbg.compilers.pytorch.judge.printed import Said
from compdbg.compilers.pytorch.judge.reach import changes_eager_mode
from compdbg.compilers.pytorch.judge.results import CallResults
from compdbg.compilers.pytorch.judge.surroundings import surroundings
from compdbg.compilers.pytorch.judge.tracing import lines_run
from compdbg.compilers.pytorch.judge.trials import surveys, watching
from compdbg.compilers.pytorch.judge.trials.program_watch import ProgramWatch, SurveyWatch
from compdbg.compilers.pytorch.judge.trials.reruns import WITHIN, Rerun, WholeProgram
from compdbg.compilers.pytorch.judge.trials.trials import Played
from compdbg.compilers.pytorch.judge.trials.written import WrittenText
from compdbg.compilers.pytorch.record.access.hooks import describe
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.compilers.pytorch.runner.command.script_job import run_as_main
from compdbg.compilers.pytorch.runner.copy import samples
from compdbg.compilers.pytorch.runner.copy.keeper import checkers
from compdbg.compilers.pytorch.runner.copy.local_code import show_as
from compdbg.model import Run
from compdbg.process import confinement, serving

MAX_PRINTED = 1 << 20

Code = Mapping[str, ast.Module | str]


def survey(session: None, whole: WholeProgram, ops: Sequence[str]) -> Rerun:
    """The program as it is, in eager mode."""
    watch = SurveyWatch(surveys.decomposable(ops), list(whole.texts))
    run, ran = _run(whole, whole.texts, whole.texts, [watch, ProgramWatch()], eager=True)
    sites = tuple(dict.fromkeys(caller.site for caller in run.callers if caller.site))
    return replace(ran, surveys=watch.surveys, sites=sites, files=run.files)


def compiled(session: None, whole: WholeProgram, patch: Patch, check: bool) -> Rerun:
    watch = ProgramWatch()
    with watching.eager_warnings() as warned:
        run, ran = _run(whole, *whole.version(patch, True), [watch, *checkers(check)], eager=False)
    seen, results = replace(observed(run, patch), warnings=tuple(warned)), pickle.dumps(watch.results())
    return replace(ran, seen=watching.timed(seen, watch.repeats()) if not ran.error else seen, results=results)


def eager(session: None, whole: WholeProgram, patch: Patch, arithmetic: int) -> Rerun:
    """The program without a patch, marked for it. Above 0, `arithmetic` numbers another one."""
    watch = ProgramWatch((Wide() if arithmetic == 1 else Noisy(arithmetic)) if arithmetic else None)
    _, ran = _run(whole, *whole.version(patch, False), [watch], eager=True)
    return replace(ran, results=pickle.dumps(watch.results()))


def compare(session: None, actual: bytes, eager: Sequence[bytes | None]) -> Evidence:
    """Holds a run's results against eager mode's, of which `eager` has one set for each arithmetic."""
    expected: CallResults = pickle.loads(eager[0] or b"")
    others = iter(eager[1:])

    def again(arithmetic: Arithmetic) -> CallResults:
        """The runs come in the order in which they are asked for, and one that failed keeps its place."""
        if (pickled := next(others, None)) is None:
            raise RuntimeError("the program failed in this arithmetic, or was not run in it")
        results: CallResults = pickle.loads(pickled)
        return results

    return expected.compare(pickle.loads(actual), again)


def play(session: None, whole: WholeProgram, patch: Patch, name: str, earlier: Played | None) -> Played:
    """The program runs to its end in eager mode, and some of its calls are then made again."""
    after = name == "contrast"
    texts, code = whole.version(patch, after)
    for file in patch:
        code[file.name] = tapped(file, after, ast.parse(code[file.name]))
    watch = ProgramWatch(wanted=earlier.calls if earlier else None if changes_eager_mode(patch) else ())
    with lines_run([file.name for file in patch]) as lines:
        _, ran = _run(whole, texts, code, [watch], eager=True)
    if ran.error or watch.unkept:
        raise RuntimeError(watch.unkept or f"in eager mode the program raises {ran.error}")
    around = surroundings(whole.texts, {(site.source.file, site.source.line) for site in whole.sites})
    played = watching.play(name, Side(patch, watch.specimens, set(lines), around), earlier)
    return played._replace(said=ran.said)


def _run(
    whole: WholeProgram, texts: Mapping[str, str], code: Code, watchers: Sequence[Watcher], eager: bool
) -> tuple[Run, Rerun]:
    os.chdir(whole.folder)
    os.environ[WITHIN] = "1"
    used = _serve(texts, code, whole.data)
    # Each run draws the same numbers, compiled or not. A GPU that is not yet in use takes its seed from torch alone.
    torch._inductor.config.fallback_random = True
    torch.manual_seed(0)
    samples.seed()
    if eager:
        torch.compiler.set_stance("force_eager")
    recorder, status = Recorder(watchers=watchers), 0
    with (
        open(serving.folder() / "printed", "w+", errors="replace") as output,
        contextlib.redirect_stdout(output),
        eager_cond() if eager else contextlib.nullcontext(),
    ):
        written = WrittenText() if eager else None
        if whole.script is not None:
            recorder.start()
            used.add(path := os.path.realpath(whole.script.target))
            own = next((name for name in code if os.path.realpath(name) == path), None)
            status = run_as_main(replace(whole.script, target=own or whole.script.target), code.get(own or ""))
            errors = [error for error in [getattr(sys, "last_value", None)] if error is not None]
        else:
            used.update(whole.cells)
            errors = list(_run_cells(whole, code, recorder))
        # The program may have closed it.
        with contextlib.suppress(ValueError):
            output.flush()
    with open(output.name, errors="replace") as output:
        said = Said(output.read(MAX_PRINTED), written.end() if written else {})
    for error in errors:
        recorder.error_escaped(error)
    ended = errors and (confinement.obstacle(chain_of(errors[-1]).errors) or describe(errors[-1]))
    return diagnose(recorder.stop()), Rerun(ended or None, status, said, frozenset(used))


def _serve(texts: Mapping[str, str], code: Code, data: Collection[str]) -> set[str]:
    """Gives the set that gathers which of these files, and which of `data`, the program reads."""
    used: set[str] = set()
    names = {os.path.realpath(name): name for name in code}
    loader: Any = importlib.machinery.SourceFileLoader
    from_disk = loader.get_code

    def get_code(self: Any, module: str) -> Any:
        if (name := names.get(os.path.realpath(self.get_filename(module)))) is None:
            return from_disk(self, module)
        used.add(os.path.realpath(name))
        return compile(code[name], name, "exec", dont_inherit=True)

    class Missing:
        """Finds the modules that only one side of the patch has."""

        @staticmethod
        def find_spec(module: str, folders: Sequence[str] | None = None, target: Any = None) -> Any:
            stems = (os.path.join(os.path.realpath(it), module.rpartition(".")[2]) for it in folders or sys.path)
            paths = (path for stem in stems for path in (f"{stem}.py", os.path.join(stem, "__init__.py")))
            path = next((path for path in paths if texts.get(names.get(path, ""))), None)
            return path and importlib.util.spec_from_file_location(module, path)

    def note_opened(event: str, given: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(given[0], str | os.PathLike) and os.path.realpath(given[0]) in data:
            used.add(os.path.realpath(given[0]))

    loader.get_code = get_code
    sys.meta_path.append(Missing)
    if data:
        sys.addaudithook(note_opened)
    for file, text in texts.items():
        show_as(file, text)
    return used


def _run_cells(whole: WholeProgram, code: Code, recorder: Recorder) -> Iterator[BaseException]:
    """As in the notebook, a cell that fails does not stop the next. Gives the error of the last one."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    main = sys.modules["__main__"]
    shell: Any = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), user_module=main)
    shell.extension_manager.loaded.add("compdbg")
    shell.register_magic_function(lambda line: None, "line", "compdbg")
    for label in whole.cells:
        serving.tell(None)
        if label == whole.recorded_from:
            recorder.start()
        try:
            cell = compile(code[label], label, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            if inspect.iscoroutine(started := eval(cell, vars(main))):  # The user's own cell.
                asyncio.run(started)
        except SystemExit:
            continue
        except Exception as error:
            yield from [error] if label == whole.cells[-1] else []
