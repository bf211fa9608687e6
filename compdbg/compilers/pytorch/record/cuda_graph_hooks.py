"""Watches which of a compile's code runs as a CUDA graph, and how often that is recorded. It reads no tensor."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.blame.partitions import causes_among, outside_partitions
from compdbg.compilers.pytorch.facts.messages import MAX_MESSAGE
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.backend import asks_for_cuda_graphs, graph_being_lowered
from compdbg.compilers.pytorch.internals.dispatcher import without_torch_functions
from compdbg.compilers.pytorch.internals.hooks import After, locate
from compdbg.compilers.pytorch.record.calls.observer import Observer
from compdbg.compilers.pytorch.record.compile_hooks import CompileHooks
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.compiles.kernels import maker_of, parts_of
from compdbg.model import CudaGraphGap
from compdbg.model.graph import last_graph

_VIEW = "CUDA graphs"


class CudaGraphHooks:
    def __init__(self, observer: Observer, compiles: CompileHooks) -> None:
        self._observer, self._compiles = observer, compiles
        self._keys: dict[CompileLog, set[tuple[int, ...]]] = {}
        self._scheduled: set[tuple[CompileLog, bool]] = set()
        """The graphs that were cut before our eyes, and did not come from the disk cache."""
        self._again: Counter[tuple[CompileLog, int]] = Counter()
        """For a compile and the module that it served, the calls that recorded it again."""
        self._counted: dict[CompileLog, float] = {}
        """When the last of those began."""

    def install(self) -> None:
        observe = self._observer.hooks.observe
        for target in filter(locate, targets.CUDA_GRAPH_SKIPS):
            observe(target, _VIEW, self._skipped)
        observe(targets.CUDA_GRAPH, _VIEW, self._met_sizes)
        observe(targets.CUDA_GRAPH_RECORDING, _VIEW, self._recording)
        observe(targets.PARTITIONING, _VIEW, self._partitioning)
        observe(targets.PARTITIONED_CODE, _VIEW, self._partitioned)

    def _skipped(self, message: str) -> None:
        if (log := self._compiles.running()) is not None and "cudagraphs_skipped" not in log.extras:
            log.extras["cudagraphs_skipped"] = message[:MAX_MESSAGE].strip()
            log.extras["cudagraphs_skipped_at"] = log.copier.sources.in_trace(message)

    def _met_sizes(self, model: Any, inputs: list[Any], *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("is_backward") and (log := self._compiles.running(kwargs.get("compile_id"))) is not None:
            # A graph that was cut into parts records each of them at the same sizes.
            keys = self._keys.setdefault(log, set())
            keys.add(tuple(each for each in inputs if type(each) is int))
            log.extras["cudagraphs_recorded"] = len(keys)

    def _recording(self, manager: Any, inputs: list[Any], function: Any) -> None:
        """Layers that share one compile each need a recording of their own, so only calls of one module add up."""
        earlier = (manager.roots if manager.current_node is None else manager.current_node.children).get(function)
        call, log = self._observer.thread.call, self._compiles.running(manager.id_to_compile_id.get(function))
        if not earlier or call is None or log is None:
            return
        owner = getattr(call.target, "__self__", call.target)
        if self._counted.get(log) != call.started:
            self._counted[log] = call.started
            self._again[key := (log, id(owner))] += 1
            log.extras["cudagraphs_rerecorded"] = max(log.extras.get("cudagraphs_rerecorded", 0), self._again[key])
        names = {node.name: node.op for node in last_graph(log.stages.stages, False).nodes if node.kind == "input"}
        found = _moved_weights(earlier[-1], inputs).items()
        moved = (names.get(name) or _name_within(owner, weight) or name for name, weight in found)
        log.extras["cudagraphs_moved"] = tuple(dict.fromkeys([*log.extras.get("cudagraphs_moved", ()), *moved]))

    def _partitioning(self, scheduler: Any) -> After | None:
        """torch tells of these cuts only in a debug log, and counts none of them as a skip."""
        log, graph = self._compiles.current, graph_being_lowered()
        if log is None or not asks_for_cuda_graphs():
            return None
        backward = log.stages.backward
        self._scheduled.add((log, backward))
        if graph.disable_cudagraphs_reason or not any(node.is_gpu() for node in scheduler.nodes):
            return None

        def after(result: Any, error: BaseException | None) -> None:
            left_out = [nodes for nodes, about in zip(*result, strict=True) if about.skip_cudagraph] if result else []
            _add_gaps(log, [gap for it in left_out for gap in causes_among(_gaps_in(it, scheduler, log, backward))])

        return after

    def _partitioned(self, inputs: Any, compiled: Any, *args: Any, **kwargs: Any) -> None:
        if (log := self._compiles.current) is None:
            return
        if reasons := compiled.cudagraph_info.cudagraph_fail_reasons:
            self._skipped(f"skipping cudagraphs due to {', '.join(reasons)}")
            return
        backward, parts = bool(compiled.fx_kwargs["is_backward"]), len(compiled.partition_maps or ())
        if not backward:
            log.extras["cudagraph_parts"] = parts
        if (log, backward) not in self._scheduled and (outside := outside_partitions(compiled.source_code)):
            _add_gaps(log, [CudaGraphGap(op=outside[0], backward=backward)])


def _add_gaps(log: CompileLog, gaps: Sequence[CudaGraphGap]) -> None:
    log.extras["cudagraph_gaps"] = tuple(dict.fromkeys([*log.extras.get("cudagraph_gaps", ()), *gaps]))


def _gaps_in(nodes: Sequence[Any], scheduler: Any, log: CompileLog, backward: bool) -> Iterator[CudaGraphGap]:
    for part in parts_of(nodes):
        said = scheduler.should_partition(part)
        node = part.node.get_origin_node() or maker_of(part.node, graph_being_lowered())
        # Older releases only answer yes or no.
        reason = said if isinstance(said, str) else None
        yield CudaGraphGap(reason, node and log.copier.source(node), node and str(node.target), backward)


def _moved_weights(recording: Any, inputs: Sequence[Any]) -> dict[str, Any]:
    """The inputs whose addresses a recording relies on, and which are elsewhere by now, by their names in the graph."""
    function, addresses = recording.wrapped_function, recording.static_input_data_ptrs
    with without_torch_functions():
        fixed = (at for at in function.static_input_idxs if isinstance(inputs[at], torch.Tensor))
        return {function.placeholders[at].name: inputs[at] for at in fixed if inputs[at].data_ptr() != addresses[at]}


def _name_within(owner: Any, weight: Any) -> str | None:
    """For code from the disk cache, whose graph was not seen."""
    named = (*owner.named_parameters(), *owner.named_buffers()) if isinstance(owner, torch.nn.Module) else ()
    return next((name for name, each in named if each is weight), None)
