"""Reads the record with which torch closes a compile: how it ended, how long it took, and under which settings."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from compdbg.compilers.pytorch.facts import messages
from compdbg.compilers.pytorch.logs import fields, frames
from compdbg.compilers.pytorch.logs.draft import Draft, ProcessLog
from compdbg.compilers.pytorch.logs.tracebacks import Raised
from compdbg.model.kinds import TorchStage
from compdbg.shapes.syntax import constant_in

_LIMIT = re.compile(r"(?:Recompile|Cache)Limit|recompile limit|(?:recompile|cache_size)_limit reached|cache limit")
_OTHER_RESTART = re.compile(r"^(?:Unknown|None|)$|[Tt]ensorify|RestartAnalysis")
_CALLER = re.compile(r"Line: (\d{1,9}), Name: (.*?), Filename: (.*)")
_SETTING = re.compile(r"^(torch\.[\w.]{1,100}\.config\.[\w.]{1,200}) = (.{1,200})$", re.MULTILINE)
_VERSIONS = {"pytorch_version": "torch", "python_version": "python", "triton_version": "triton", "cuda_version": "cuda"}
_NOT_COUNTERS = re.compile(r"config|version|^co_|^fail_|_id$|_key$|^start_time|^end_time|_s$|_ms$|reason$|shapes$")

# A trace gives the settings but not their defaults. These have had the same default in every release.
_DEFAULTS = {
    "automatic_dynamic_shapes": True,
    "capture_dynamic_output_shape_ops": False,
    "capture_scalar_outputs": False,
    "enable_cpp_symbolic_shape_guards": False,
    "recompile_limit": 8,
    "specialize_int": False,
    "suppress_errors": False,
}


def take_metrics(process: ProcessLog, draft: Draft, metrics: Mapping[str, Any]) -> None:
    for key, name in _VERSIONS.items():
        if metrics.get(key):
            process.versions[name] = fields.text(metrics[key]).partition(" ")[0]
    if metrics.get("co_name"):
        file, line = fields.text(metrics["co_filename"]), fields.integer(metrics["co_firstlineno"])
        draft.start = frames.frame(file, line, fields.text(metrics["co_name"]))
        draft.add_files((draft.start,))
    _take_callers(draft, fields.texts(metrics.get("stack_trace") or []))
    _take_settings(draft, json.loads(metrics.get("dynamo_config") or "{}"))
    draft.cached = None if metrics.get("cache_size") is None else fields.integer(metrics["cache_size"])
    take_costs(draft, metrics, backward=False)
    draft.outcome = "ok"
    if metrics.get("fail_type"):
        _take_failure(draft, metrics)
    elif draft.raw_guards is None and not metrics.get("guard_count"):
        draft.skipped = "graph_break" if draft.breaks else "empty"
    if not (draft.breaks or process.logs_decisions) and draft.raw_guards is not None:
        # Older releases log a break only as the reason for which they started again.
        for reason in fields.texts(metrics.get("restart_reasons") or [])[:1]:
            if not _OTHER_RESTART.search(reason):
                draft.add_break(messages.graph_break(reason.strip("'"), None))


def take_backward_metrics(draft: Draft, metrics: Mapping[str, Any]) -> None:
    take_costs(draft, metrics, backward=True)
    if metrics.get("fail_type"):
        draft.outcome, draft.error, draft.held_back = "error", draft.held_back or [_raised(metrics)], None
        draft.fails_backward = True


def take_costs(draft: Draft, metrics: Mapping[str, Any], backward: bool) -> None:
    """torch gives the time of each stage together with those of the later ones."""

    def seconds(old: str, new: str) -> float:
        value = metrics.get(old) or (metrics.get(new) or 0) / 1e6
        return float(value) if 0 < value < 1e9 else 0.0

    codegen = seconds("code_gen_time_s", "inductor_code_gen_cumulative_compile_time_us")
    inductor = max(codegen, seconds("inductor_compile_time_s", "inductor_cumulative_compile_time_us"))
    backend = max(inductor, seconds("backend_compile_time_s", "aot_autograd_cumulative_compile_time_us"))
    whole = max(backend, seconds("entire_frame_compile_time_s", "dynamo_cumulative_compile_time_us"))
    stages: tuple[TorchStage, ...] = ("trace", "aot" if backward else "backend", "lowering", "codegen")
    for stage, value in zip(stages, (whole - backend, backend - inductor, inductor - codegen, codegen), strict=True):
        if value > 0:
            draft.stages.spent[stage, backward] += value
    take_counters(draft, metrics, "backward_" if backward else "")


def take_counters(draft: Draft, metrics: Mapping[str, Any], prefix: str) -> None:
    for key, value in metrics.items():
        plain = type(value) in (bool, int, float) and math.isfinite(value) and abs(value) <= fields.MAX_INTEGER
        if plain and not _NOT_COUNTERS.search(key):
            draft.metrics[prefix + key] = value
    if metrics.get("cudagraph_skip_reason"):
        take_skip(draft, fields.text(metrics["cudagraph_skip_reason"]))


def take_skip(draft: Draft, message: str) -> None:
    """Why a compile does not run as a CUDA graph."""
    message = re.sub(r"^(skipping cudagraphs due to )\1", r"\1", message)
    draft.extras["cudagraphs_skipped"] = message[: messages.MAX_MESSAGE].strip()
    draft.extras["cudagraphs_skipped_at"] = frames.quoted_in(message)


def settings_in(script: str) -> dict[str, str]:
    """The settings at the top of the script that torch logs for each graph. Its environment variables stay out."""
    return {
        name: value for name, value in _SETTING.findall(script) if isinstance(constant_in(value), int | float | str)
    }


def _take_callers(draft: Draft, lines: tuple[str, ...]) -> None:
    found = [frames.frame(m[3], int(m[1]), m[2]) for line in lines[:-1] if (m := _CALLER.fullmatch(line))]
    if len(found) > len(draft.callers):
        draft.callers = tuple(found)


def _take_settings(draft: Draft, config: Mapping[str, Any]) -> None:
    limit = config.get("recompile_limit", config.get("cache_size_limit"))
    draft.limit = None if limit is None else fields.integer(limit)
    draft.suppressed = config.get("suppress_errors") is True
    if config.get("assume_static_by_default") is False:
        draft.options["dynamic"] = "True"
    for name, default in _DEFAULTS.items():
        if type(config.get(name)) is type(default) and config[name] != default:
            draft.options[f"torch._dynamo.config.{name}"] = repr(config[name])


def _take_failure(draft: Draft, metrics: Mapping[str, Any]) -> None:
    raised = _raised(metrics)
    if _LIMIT.search(f"{raised.name} {raised.text[:100]}"):
        draft.skipped = "recompile_limit"
        draft.strict = raised.name.startswith("FailOn")
        draft.outcome, draft.error = ("error", [raised]) if draft.strict else ("ok", None)
        return
    if metrics.get("fail_user_frame_filename"):
        file, line = fields.text(metrics["fail_user_frame_filename"]), fields.integer(metrics["fail_user_frame_lineno"])
        draft.blamed = frames.users_frame([frames.frame(file, line)])
    draft.outcome, draft.error = "error", draft.error or [raised]


def _raised(metrics: Mapping[str, Any]) -> Raised:
    name = fields.text(metrics["fail_type"]).removeprefix("<class '").removesuffix("'>").rpartition(".")[2]
    return Raised(name, fields.text(metrics.get("fail_reason") or "").split("\n"))
