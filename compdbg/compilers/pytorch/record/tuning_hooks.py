"""Watches the tuning of Triton kernels. It touches no tensor."""

import math
from dataclasses import replace
from typing import Any

from compdbg.compilers.pytorch.facts.stage_log import spelt_config
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.hooks import After, locate
from compdbg.compilers.pytorch.record.calls.observer import Observer
from compdbg.compilers.pytorch.record.compile_hooks import CompileHooks


class TuningHooks:
    def __init__(self, observer: Observer, compiles: CompileHooks) -> None:
        self._observer, self._compiles = observer, compiles

    def install(self) -> None:
        observe = self._observer.hooks.observe
        for target, before in (
            (targets.TRITON_KERNEL, self._built),
            (f"{targets.TRITON_TUNER}.benchmark_all_configs", self._benchmarked),
            (f"{targets.TRITON_TUNER}.autotune_to_one_config", self._tuned),
            (f"{targets.TRITON_TUNER}.coordinate_descent_tuning", self._tuned),
        ):
            if locate(target):
                observe(target, "the tuning of kernels", before)

    def _built(self, name: str, info: dict[str, Any]) -> None:
        if (log := self._compiles.running()) is not None:
            log.stages.take_kernel_info(name, info)

    def _benchmarked(self, tuner: Any, *args: Any, **kwargs: Any) -> After:
        def after(milliseconds: Any, error: BaseException | None) -> None:
            timed = (each for each in (milliseconds or {}).items() if math.isfinite(each[1]))
            self._note(tuner, timings={_config_of(launcher): each / 1e3 for launcher, each in timed})

        return after

    def _tuned(self, tuner: Any, *args: Any, **kwargs: Any) -> After:
        return lambda launcher, error: (
            None if error else self._note(tuner, chosen=_config_of(launcher or tuner.launchers[0]))
        )

    def _note(self, tuner: Any, **facts: Any) -> None:
        if (log := self._compiles.running(getattr(tuner, "compile_id", None))) is not None:
            name = tuner.inductor_meta.get("kernel_name", "")
            log.stages.tunings[name] = replace(log.stages.tunings[name], **facts)


def _config_of(launcher: Any) -> str:
    config = launcher.config
    return spelt_config({**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages})
