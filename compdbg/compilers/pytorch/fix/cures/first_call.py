"""Makes the first call in eager mode, where that call sets something up: a cache, a buffer, or a library's hooks."""

from collections.abc import Iterator
from dataclasses import replace

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.cures.settings import breaks_allowed
from compdbg.shapes import names

_UNTIL_CALLED = '''def {}(module):
    """Nothing is compiled until the module's next call has ended."""
    waiting = contextlib.ExitStack()
    waiting.enter_context(torch.compiler.set_stance("force_eager"))
    waiting.enter_context(module.register_forward_hook(lambda *_: waiting.close()))'''


def eager_first_call(case: Case) -> Iterator[Change]:
    # All threads share one stance, so two that each put back what they found could leave it eager for good.
    if not _comes_of_setting_up(case) or any(caller.in_thread for caller in (case.original or case).run.callers):
        return
    words = Change(
        "make the first call, which sets things up, in eager mode",
        "that call is not compiled, and the second waits for the compile",
        Loss.ONE_CALL,
        needs_rerun=True,
    )
    if change := _at_the_calls(case):
        yield words + change
    elif change := _with_a_hook(case):
        # The hook ends the wait within the call, which `fullgraph` then blames for having compiled nothing.
        yield replace(words + change + breaks_allowed(case), loss=words.loss)


def _comes_of_setting_up(case: Case) -> bool:
    """Whether the finding is on a line that only the first call runs, or comes when the second finds that done.

    torch's own lines are not watched. Some of them fill a cache too, as those of `kl_divergence` do.
    """
    finding, once = case.finding, case.survey.first_call_only
    if finding.kind == "graph_break" and case.cause is None and any(it.compiler_source for it in case.breaks):
        return True
    if finding.kind != "recompile":
        return any((source.file, source.line) in once for source in (*finding.callers, finding.source) if source)
    is_second = finding.call in [call.number for call in (case.original or case).calls[1:2]]
    return bool(once) and is_second and not any(map(names.split, finding.sizes))


def _at_the_calls(case: Case) -> Change | None:
    sites = [place.call for place in case.located if place.call]
    if len({file for file, _ in sites}) != 1:
        return None
    file = sites[0][0]
    called = file.fresh_name("already_called")
    body = [
        f"if compiled not in {called}:",
        f"    {called}.add(compiled)",
        '    with torch.compiler.set_stance("force_eager"):',
        "        return compiled(*args, **kwargs)",
    ]
    change = case.with_caller("call_eagerly_first", [], body)
    return change and file.with_helper(min((site for _, site in sites), key=file.span), f"{called} = set()") + change


def _with_a_hook(case: Case) -> Change | None:
    """For a module that a library calls. The wait begins at the user's line that leads to that call."""
    if case.holder is None:
        return None
    module, line = case.holder
    file, running = line.file, line.statement
    name = file.fresh_name("eager_until_called")
    start = file.insert_before(file.outermost_loop(running) or running, [f"{name}({module})"])
    return (
        start and file.with_imports("import contextlib") + file.with_helper(running, _UNTIL_CALLED.format(name)) + start
    )
