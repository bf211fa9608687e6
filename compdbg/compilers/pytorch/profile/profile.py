"""Has a worker time a call at chosen sizes."""

from collections.abc import Mapping
from dataclasses import replace

from compdbg.analysis.sizes import resolve
from compdbg.compilers.pytorch.runner import asking, pool
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.tasks import history
from compdbg.model import Run
from compdbg.model.options import ReplayOptions
from compdbg.model.results.profile import Profile


def profile(run: Run, program: Program, sizes: Mapping[str, object], options: ReplayOptions) -> Profile:
    point = resolve(run, sizes, options.function)
    if point.settings:
        point = resolve(asking.with_ties_of(run, program, list(point.settings), options), sizes, options.function)
    task = asking.task_at(run, program, point.base, f"{__package__}.measuring:measure", options)
    recorded = {each.id: each.seconds for each in run.compiles if each.seconds}
    step, factories = history.step_at(run, task.steps, point), asking.pickled_factories(point.base, options.inputs)
    task = replace(task, arguments=(step, factories, recorded))
    result = pool.execute(task, options.tell, options.cancel)
    found: Profile = result.value or Profile("", message=asking.ended(result, "profile").message)
    if result.value and result.doubt:
        why, stands = asking.distrust(result, run)
        found = replace(found if stands else Profile(""), message=f"{found.message if stands else ''} {why}".strip())
    return replace(
        found, function=point.base.function, sizes=point.settings, verified=bool(found.kernels) and not result.doubt
    )
