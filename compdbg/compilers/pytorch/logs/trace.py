"""Follows the records of a `TORCH_TRACE` log, and fills in a draft for each compile."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_args

from compdbg.analysis.alarms import Alarm
from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.cache_keys import key_parts, with_bypass
from compdbg.compilers.pytorch.facts.forms import Form
from compdbg.compilers.pytorch.facts.stage_log import BACKWARD, EXPORTED, JOINT, LOWERED
from compdbg.compilers.pytorch.logs import fields, frames, guard_tree, metrics, paths
from compdbg.compilers.pytorch.logs.draft import NO_FRAME, Created, Decision, Draft, Printed, ProcessLog, printed_graph
from compdbg.compilers.pytorch.logs.kernel_records import KERNEL_RECORDS
from compdbg.compilers.pytorch.logs.reasons import take_break
from compdbg.compilers.pytorch.logs.records import Record, records
from compdbg.compilers.pytorch.logs.tracebacks import chains_in
from compdbg.model import Failure, Source
from compdbg.model.kinds import CacheResult, TorchStage
from compdbg.shapes.parsing import parse

_MAX_PID = 2**22
"""Early releases wrote a thread's id in its place."""

_GRAPHS: dict[str, tuple[TorchStage, str]] = {
    "dynamo_output_graph": ("trace", "Dynamo graph"),
    "compiled_autograd_graph": ("trace", "Compiled autograd graph"),
    "exported_program": ("trace", EXPORTED),
    "optimize_ddp_split_graph": ("trace", "Graph split for DDP"),
    "aot_inference_graph": ("aot", "Forward graph"),
    "aot_forward_graph": ("aot", "Forward graph"),
    "aot_backward_graph": ("aot", BACKWARD),
    "aot_joint_graph": ("aot", JOINT),
    "inductor_post_grad_graph": ("lowering", LOWERED),
    "after_post_grad_graph": ("lowering", LOWERED),
}
_PASSES = {"pre_grad": "Pre-grad passes", "joint": "Joint graph passes"}
_CODE = {"inductor_output_code": "python", "inductor_aot_wrapper_code": "cpp", "inductor_aot_kernel_code": "cpp"}
_CACHE = re.compile(r"(fx_graph|aotautograd)(?:_bundled)?_cache_(hit|miss|bypass|hash)")
_DEVICE = re.compile(r"device\(type='(\w+)'(?:, index=(\d+))?\)")
_TROUBLE = re.compile(r"error|fail|exception|warn")
_MALFORMED = (TypeError, ValueError, KeyError, IndexError, AttributeError, OverflowError, RecursionError)


class TraceReader:
    """Reads one file, which may hold the records of several processes."""

    def __init__(self, rank: int | None = None) -> None:
        self.processes: list[ProcessLog] = []
        self.skipped = 0
        """Records that are corrupt or cut off."""
        self.altered = 0
        """Graphs, guards and the like that were read although they do not match their checksums."""
        self.unread: list[Alarm] = []
        """The records that tell of trouble, and were not understood."""
        self._rank = rank
        self._running: dict[tuple[int, int | None], ProcessLog] = {}
        self._latest: dict[int, ProcessLog] = {}
        self._files: dict[int, dict[int, str]] = {}
        self._names: dict[int, str] = {}
        self._before: dict[str, str] = {}

    def read(self, lines: Iterable[str], label: str) -> None:
        for record in records(lines, label):
            try:
                readable = record is not None and (self._take(record) or record.intact)
            except _MALFORMED:
                readable = False
            self.skipped += not readable
            self.altered += bool(readable and record and not record.intact)

    def _take(self, record: Record) -> bool:
        """Whether the record has told anything."""
        pid = record.pid if record.pid <= _MAX_PID else 0
        # A forked process goes on with its parent's file names.
        self._names = self._files[pid] = self._files.get(pid) or dict(self._names)
        kind = record.kind
        if kind == "str":
            self._names[fields.integer(record.body[1])] = file = fields.text(record.body[0])
            paths.learn(file)
            return True
        if kind == "torch_version":
            process = self._process(pid, None)
            process.versions["torch"] = fields.text(json.loads(record.payload)["pytorch_version"])
            process.logs_decisions = True
            return True
        take = self._handler(kind)
        if take is not None:
            process = self._process(pid, record.context.get("rank"))
            draft = process.draft(_compile_id(record.context), starting=kind in ("dynamo_start", "recompile_reasons"))
            draft.restart(fields.integer(record.context.get("attempt") or 0))
            take(process, draft, record)
        elif _TROUBLE.search(kind):
            self._leave(record)
        return take is not None

    def _leave(self, record: Record) -> None:
        last_line = record.payload.strip().rpartition("\n")[2]
        self.unread.append(Alarm("warn" not in record.kind, f"{record.kind}: {last_line or record.body}"))

    def _process(self, pid: int, rank: object) -> ProcessLog:
        """Records have a rank only once the process has joined its group."""
        process = self._latest.get(pid)
        if rank is not None:
            number = fields.integer(rank)
            unranked = process if process not in self._running.values() else None
            process = self._running[pid, number] = self._running.get((pid, number)) or unranked or self._new_process()
            process.rank = number
        self._latest[pid] = process = process or self._new_process()
        return process

    def _new_process(self) -> ProcessLog:
        self.processes.append(ProcessLog(whole=True, rank=self._rank))
        return self.processes[-1]

    def _handler(self, kind: str) -> Callable[[ProcessLog, Draft, Record], None] | None:
        if kind in _GRAPHS:
            return self._graph
        if kind in _CODE:
            return self._code
        if re.fullmatch(r"(?:before|after)_(?:pre_grad|joint)_graph", kind):
            return self._pass
        if _CACHE.fullmatch(kind):
            return self._cache
        return KERNEL_RECORDS.get(kind) or (getattr(self, f"_on_{kind}", None) if kind.isidentifier() else None)

    def _stack(self, logged: Any) -> tuple[Source, ...]:
        return tuple(
            frames.frame(
                self._names.get(each["filename"], "(unknown)"),
                fields.integer(each["line"] or 0),
                fields.text(each["name"]),
                fields.text(each.get("loc") or ""),
            )
            for each in logged or ()
        )

    def _on_dynamo_start(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        stack = self._stack(record.body.get("stack"))
        draft.started = True
        draft.callers, draft.start = stack[:-1], next(reversed(stack), None)
        draft.add_files(stack)

    def _on_recompile_reasons(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        listed = record.payload.startswith("[\n")
        draft.reasons = list(fields.texts(json.loads(record.payload))) if listed else [record.payload]

    def _on_dynamo_graph_break_reason(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        take_break(draft, record.payload[: fields.MAX_TEXT])

    def _on_dynamo_error(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        chains = chains_in(record.payload.split("\n"))
        if chains:
            draft.outcome, draft.error = "error", chains[0]
        else:
            self._leave(record)

    def _on_eager_compile_backwards_failure(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        draft.held_back = next(iter(chains_in(record.payload.split("\n"))), None)

    def _on_describe_tensor(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        body, described = record.body, draft.attempt.described
        size, stride = body["size"], body.get("stride")
        # Sparse and nested tensors have no plain sizes and strides.
        if stride is None or len(size) != len(stride) or any(type(each) is not int for each in (*size, *stride)):
            return
        device = _DEVICE.match(fields.text(body["device"]))
        described[body["describer_id"], body["id"]] = Form(
            tuple(map(fields.integer, size)),
            tuple(map(fields.integer, stride)),
            fields.integer(body.get("storage_offset", 0)),
            fields.text(body["dtype"]),
            ":".join(filter(None, device.groups())) if device else body["device"],
            body.get("requires_grad") is True,
            base=described.get((body["describer_id"], body.get("base"))),
        )

    def _on_describe_source(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        source = fields.text(record.body["source"])
        guard_tree.note_module(draft, source)
        if tensor := draft.attempt.described.get((record.body["describer_id"], record.body["id"])):
            draft.attempt.tensors.setdefault(source, tensor)

    def _on_create_symbol(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        body = record.body
        created = Created(fields.text(body["source"]), fields.number(body["val"]), fields.text(body["vr"]))
        draft.attempt.symbols.setdefault(fields.text(body["symbol"]), created)
        self._note_strictness(draft, body.get("stack"))

    def _on_create_unbacked_symbol(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        body = record.body
        line = frames.users_frame(self._stack(body.get("user_stack")))
        draft.attempt.symbols.setdefault(
            fields.text(body["symbol"]), Created(None, None, fields.text(body["vr"]), line)
        )
        self._note_strictness(draft, body.get("stack"))

    def _note_strictness(self, draft: Draft, stack: Any) -> None:
        """Only without `fullgraph=True` does Dynamo go through the converter that can fall back to eager mode."""
        lines = [each.get("loc") or "" for each in stack or ()]
        if draft.strict is None and any("= _compile(" in line or "return _compile(" in line for line in lines):
            draft.strict = not any("_inner_convert(" in line for line in lines)

    def _on_symbolic_shape_specialization(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        symbol = fields.text(record.body["symbol"])
        draft.attempt.replacements[symbol] = fields.text(record.body["value"])
        draft.attempt.shared.setdefault(symbol, []).extend(fields.texts(record.body.get("sources") or []))

    def _on_guard_added_fast(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        process.logs_decisions = True
        stack = self._stack(record.body.get("stack"))
        # The same event is logged for an assertion that is left for run time, which is no guard.
        if any(each.function == "_evaluate_expr" for each in stack[-4:]) or not stack:
            draft.attempt.decisions.append(self._decision(draft, record, stack))

    def _on_guard_added(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        """Draft export logs this one, with the sources of the symbols."""
        self._take_sources(draft, record.body)
        stack = self._stack(record.context.get("stack") or record.body.get("stack"))
        decision = self._decision(draft, record, stack)
        asserted = record.body.get("prefix", "eval" if "defer_runtime_assert" not in str(stack[-4:]) else "") != "eval"
        if draft.torch_id == NO_FRAME and all(decision.text != known.text for known in draft.attempt.decisions[-1:]):
            draft.attempt.decisions.append(decision._replace(cause="required") if asserted else decision)

    def _decision(self, draft: Draft, record: Record, stack: tuple[Source, ...]) -> Decision:
        text, places = fields.text(record.body["expr"]), frames.places(stack)
        traced = self._stack(record.body.get("user_stack"))
        draft.add_files(traced)
        if stacks.is_disk_cache(places):
            return Decision(text, cause="cache")
        exported = draft.torch_id == NO_FRAME and stacks.stage_of(places) not in ("lowering", "codegen")
        stage: TorchStage | None = "trace" if exported else stacks.stage_of(places)
        own = stack[stacks.compile_start(places) :]
        source = frames.users_frame(traced if stage == "trace" else ()) or (
            frames.users_frame(own) if exported or stage is None else None
        )
        cause = stacks.decision_cause(places[stacks.compile_start(places) :])
        asked = frames.compilers_frame(own)
        return Decision(text, stage, stacks.is_backward(places), source, asked, cause, frames.lowerings(own))

    def _take_sources(self, draft: Draft, body: Mapping[str, Any]) -> None:
        known = {**(body.get("frame_locals") or {}).get("symbols", {}), **(body.get("symbol_to_sources") or {})}
        for symbol, source in known.items():
            if source is not None:
                draft.attempt.symbols.setdefault(symbol, Created(fields.text(source)))

    def _on_propagate_real_tensors_provenance(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        self._take_sources(draft, record.body)
        expr, result = fields.text(record.body["expr"]), fields.text(record.body["result"])
        message = (
            f"Could not guard on data-dependent expression {expr}. "
            f"Draft export went on with {result}, as the real tensors gave, and asserts that at run time."
        )
        source = frames.users_frame(self._stack(record.body.get("user_stack") or record.context.get("stack")))
        draft.failures.append(
            Failure(
                message, stage="trace", source=source, expressions={"condition": parse(expr)}, cause="data_dependent"
            )
        )

    def _on_missing_fake_kernel(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        self._fake_kernel(draft, record, "has no fake kernel, so its result's sizes were taken from the real one")

    def _on_mismatched_fake_kernel(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        self._fake_kernel(draft, record, f"has a fake kernel that differs from the real one: {record.body['reason']}")

    def _fake_kernel(self, draft: Draft, record: Record, problem: str) -> None:
        op, source = fields.text(record.body["op"]), frames.users_frame(self._stack(record.context.get("stack")))
        draft.failures.append(Failure(f"{op} {problem[:1500]}", stage="trace", op=op, source=source))

    def _graph(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        stage, title = _GRAPHS[record.kind]
        _add(draft, printed_graph(stage, title, record.payload))
        if stage == "lowering":
            draft.backend = "inductor"
        if record.kind == "exported_program":
            stack = self._stack(record.context.get("stack"))
            draft.outcome, draft.callers, draft.started = "ok", stack, True
            process.close(draft)

    def _pass(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        when, _, which = record.kind.removesuffix("_graph").partition("_")
        draft.backend = "inductor"
        if when == "before":
            self._before[which] = record.payload
        elif _without_ids(self._before.pop(which, record.payload)) != _without_ids(record.payload):
            _add(draft, Printed("lowering", _PASSES[which], record.payload, is_pass=True))

    def _code(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        backward = "_backward'" in record.payload[:100]
        title = "Generated kernels" if "kernel" in record.kind else "Generated code"
        draft.backend = "inductor"
        _add(draft, Printed("codegen", title, record.payload, backward, language=_CODE[record.kind]))

    def _on_inductor_provenance_tracking_node_mappings(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        logged = json.loads(record.payload)
        self._provenance(draft, {key: logged.get(key) or {} for key in ("postToPre", "cppCodeToPost")})

    def _on_inductor_triton_kernel_to_post_grad_nodes(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        self._provenance(draft, {"cppCodeToPost": json.loads(record.payload)})

    def _provenance(self, draft: Draft, logged: Mapping[str, Any]) -> None:
        """It is about the graph that Inductor has just compiled, and that graph's code."""
        maps = {key: {name: fields.texts(nodes) for name, nodes in each.items()} for key, each in logged.items()}
        printed = draft.attempt.printed
        for index in reversed(range(len(printed))):
            if printed[index].stage == "aot":
                break
            printed[index] = printed[index]._replace(provenance=maps)
            if printed[index].title == LOWERED:
                break

    def _cache(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        layer, _, result = record.kind.rpartition("_cache_")
        stage = "aot" if layer.startswith("aot") else "lowering"
        if result == "hash":
            state = re.search(r'"cache_state": "(hit|miss|bypass)"', record.payload)
            result = state[1] if state else ""
        if reason := re.search(r'"cache_bypass_reason": ("(?:[^"\\]|\\.){0,500}")', record.payload):
            draft.metrics[f"{layer}_cache_bypass_reason"] = said = json.loads(reason[1])
            draft.extras["bypasses"] = with_bypass(draft.extras.get("bypasses", ()), stage, said)
        if layer == "fx_graph" and "cache_key" not in draft.extras and record.intact:
            draft.extras["cache_key"] = key_parts(fields.texts(json.loads(record.payload).get("components") or []))
        if result:
            seen = (draft.disk_caches.get(stage), result)
            draft.disk_caches[stage] = next(each for each in get_args(CacheResult) if each in seen)

    def _on_fx_graph_runnable(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        process.options.update(metrics.settings_in(record.payload[:50_000]))
        if version := re.search(r"^# torch version: (\S{1,100})", record.payload[:50_000], re.MULTILINE):
            process.versions.setdefault("torch", version[1])

    def _on_inductor_collective_schedule(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        names = (fields.text(name).removeprefix("torch.ops.") for name in json.loads(record.payload) if name)
        draft.extras["collectives"] = (*draft.extras.get("collectives", ()), *names)

    def _on_dynamo_cpp_guards_str(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        guard_tree.take_guards(draft, record.payload)
        draft.guards_intact = record.intact and guard_tree.TREE in record.payload

    def _on_dynamo_guards(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        if draft.raw_guards is None:
            guard_tree.take_flat_guards(draft, [fields.text(each["code"]) for each in json.loads(record.payload)])
            draft.guards_intact = record.intact

    def _on_compilation_metrics(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        metrics.take_metrics(process, draft, record.body)
        draft.started = True

    def _on_bwd_compilation_metrics(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        metrics.take_backward_metrics(draft, record.body)

    _on_aot_autograd_backward_compilation_metrics = _on_bwd_compilation_metrics

    def _on_compilation_metrics_runtime(self, process: ProcessLog, draft: Draft, record: Record) -> None:
        metrics.take_counters(draft, record.body, "first_run_")

    _on_bwd_compilation_metrics_runtime = _on_compilation_metrics_runtime


def _add(draft: Draft, printed: Printed) -> None:
    """A backward graph that failed is compiled again when it is needed, and so is logged twice."""
    if all(known[:4] != printed[:4] for known in draft.attempt.printed[-4:]):
        draft.attempt.printed.append(printed)


def _without_ids(text: str) -> str:
    return text.partition("# graph id: ")[0].rstrip()


def _compile_id(context: Mapping[str, Any]) -> str:
    parts = [context.get(key) for key in ("compiled_autograd_id", "frame_id", "frame_compile_id")]
    numbers = "/".join(str(fields.integer(part)) for part in parts if part is not None)
    return ("!" if parts[0] is not None else "") + numbers or NO_FRAME
