"""Reads the records of a trace that tell of kernels: their tuning, their lines, their cost and their order."""

import json
from collections import Counter
from collections.abc import Callable

from compdbg.compilers.pytorch.logs import fields, frames
from compdbg.compilers.pytorch.logs.draft import Draft, Printed, ProcessLog
from compdbg.compilers.pytorch.logs.records import Record


def _tuning(process: ProcessLog, draft: Draft, record: Record) -> None:
    for name, info in json.loads(record.payload).items():
        draft.stages.take_kernel_info(name, info)


def _tuning_code(process: ProcessLog, draft: Draft, record: Record) -> None:
    """It only runs the kernels on made-up inputs, so it must not be taken for the code that calls them."""
    draft.attempt.printed.append(Printed("codegen", "Autotuning code", record.payload, language="text"))


def _lines(process: ProcessLog, draft: Draft, record: Record) -> None:
    for call, stacks in json.loads(record.payload).items():
        name = call.partition(":")[0]
        lines = filter(None, map(frames.quoted_in, fields.texts(stacks)))
        draft.stages.sources[name] = tuple(dict.fromkeys((*draft.stages.sources.get(name, ()), *lines)))


def _estimates(process: ProcessLog, draft: Draft, record: Record) -> None:
    for op in json.loads(record.payload)["ops"]:
        name = "estimated_collectives_us" if op["type"] == "collective" else "estimated_compute_us"
        draft.metrics[name] = round(
            float(draft.metrics.get(name) or 0) + float(op["estimated_runtime_ns"] or 0) / 1e3, 3
        )


def _order(process: ProcessLog, draft: Draft, record: Record) -> None:
    runs = Counter(
        fields.text(each["compile_id"] or "") for each in json.loads(record.payload)["graph_execution_order"]
    )
    latest = {each.torch_id: each for each in process.drafts}
    for position, (id, count) in enumerate(runs.items(), 1):
        if id in latest:
            latest[id].metrics |= {"graph_runs": count, "first_run_position": position}


KERNEL_RECORDS: dict[str, Callable[[ProcessLog, Draft, Record], None]] = {
    "triton_kernel_info": _tuning,
    "inductor_autotune_at_compile_time_code": _tuning_code,
    "inductor_provenance_tracking_kernel_stack_traces": _lines,
    "inductor_runtime_and_tensor_meta": _estimates,
    "graph_execution": _order,
}
