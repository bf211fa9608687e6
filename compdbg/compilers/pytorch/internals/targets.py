"""The functions of torch's that compdbg wraps or replaces, as `module:attribute`. Not every version has all of them."""

CALL_STARTS = "torch._dynamo.eval_frame:_callback_from_stance"
CALLBACK_IS_SET = "torch._dynamo.eval_frame:_maybe_set_eval_frame"
WRAPPING = "torch._dynamo.eval_frame:_optimize_catch_errors"
BACKWARD_PASS = "torch.autograd:_engine_run_backward"

COMPILING = "torch._dynamo.eval_frame:OptimizeContext.__call__"
WRAPPERS_ATTRIBUTE = "torch._dynamo.eval_frame:OptimizedModule.__getattr__"
GRAD_MODES = tuple(f"torch.autograd.grad_mode:{name}.__init__" for name in ("set_grad_enabled", "inference_mode"))
"""`no_grad` makes one of the first. Dynamo knows both classes, and never traces their constructors."""
LOADING_WEIGHTS = "torch.nn:Module.load_state_dict"
COPYING_MODULE = "torch.nn:Module.__setstate__"

COMPILE = "torch._dynamo.convert_frame:_compile"
REJECTIONS = "torch._dynamo.convert_frame:get_and_maybe_log_recompilation_reasons"
TRACING_CONTEXT = "torch._guards:TracingContext.__init__"
TRACE = "torch._dynamo.symbolic_convert:InstructionTranslator.run"
TRACED_LINE = "torch._dynamo.symbolic_convert:InstructionTranslatorBase.starts_line"
BREAK = "torch._dynamo.symbolic_convert:InstructionTranslatorBase.log_graph_break"
OLD_BREAK = "torch._dynamo.symbolic_convert:log_graph_break"
SUBGRAPH = "torch._dynamo.output_graph:OutputGraph.compile_subgraph"
BACKEND = "torch._dynamo.output_graph:OutputGraph.call_user_compiler"
GUARDS = "torch._dynamo.guards:CheckFunctionManager.__init__"
SHAPE_ENV = "torch.fx.experimental.symbolic_shapes:ShapeEnv"
DECISION = f"{SHAPE_ENV}._log_guard"
RANGE = f"{SHAPE_ENV}._update_var_to_range"
REPLACEMENT = f"{SHAPE_ENV}._set_replacement"
COND = "torch._higher_order_ops.cond:cond_op"
SCAN = "torch._higher_order_ops:scan"
SCAN_AS_LOOP = "torch._higher_order_ops.scan:_fake_scan"

JOINT_GRAPH = "torch._functorch._aot_autograd.graph_compile:_aot_stage2a_partition"
FORWARD_GRAPH = "torch._functorch._aot_autograd.graph_compile:_aot_stage2b_compile_forward_or_inference"
BACKWARD_GRAPH = "torch._functorch._aot_autograd.graph_compile:_aot_stage2b_bw_compile"

INDUCTOR = "torch._inductor.compile_fx:_compile_fx_inner"
UNNAMED_PASSES = (
    "torch._inductor.compile_fx:view_to_reshape",
    "torch._inductor.fx_passes.joint_graph:canonicalize_aten_ir_passes",
    "torch._inductor.fx_passes.joint_graph:replace_random_passes",
    "torch._inductor.fx_passes.joint_graph:stable_topological_sort",
)
"""Those that torch runs without announcing them."""
LOWERING = "torch._inductor.graph:GraphLowering"
INLINING = "torch._inductor.ir:Pointwise.make_loader"
KERNEL_CALLS = tuple(
    f"torch._inductor.{module}:set_kernel_post_grad_provenance_tracing"
    for module in ("debug", "codegen.cpp", "codegen.triton")
)
"""Each code generator has imported the function under its own name."""
CACHED_CODE = "torch._inductor.output_code:CompiledFxGraph.after_deserialization"
CACHE_KEY = "torch._inductor.codecache:compiled_fx_graph_hash"
CACHE_CHECKS = {
    "aot": "torch._functorch._aot_autograd.autograd_cache:autograd_cache_key",
    "lowering": "torch._inductor.codecache:FxGraphCache._check_can_cache",
}
"""Each raises where the disk cache of its stage is bypassed."""
AUTOTUNING = "torch._inductor.select_algorithm:AlgorithmSelectorCache.__call__"
NUMBERINGS = (
    "torch._functorch.aot_autograd:AOT_COUNTER",
    "torch._inductor.compile_fx:_graph_counter",
    "torch._inductor.graph:_post_grad_graph_counter",
    "torch._inductor.scheduler:_post_grad_graph_counter",
)
"""These are counters, whose numbers appear in generated code."""

_SKIPPING = (
    "_inductor.compile_fx",
    "_inductor.output_code",
    "_inductor.cudagraph_trees",
    "_dynamo.backends.cudagraphs",
)
CUDA_GRAPH_SKIPS = tuple(f"torch.{module}:log_cudagraph_skip_and_bump_counter" for module in _SKIPPING)
"""Each has imported the function under its own name."""
CUDA_GRAPH = "torch._inductor.cudagraph_trees:cudagraphify"
CUDA_GRAPH_RECORDING = "torch._inductor.cudagraph_trees:CUDAGraphTreeManager.record_function"
PARTITIONING = "torch._inductor.scheduler:Scheduler.graph_partition"
PARTITIONED_CODE = "torch._inductor.output_code:cudagraph_partition_post_compile"
TRITON_KERNEL = "torch._inductor.async_compile:_add_triton_kernel_info"
TRITON_TUNER = "torch._inductor.runtime.triton_heuristics:CachingAutotuner"

OP_RESULT = "torch._library.utils:_c_check_aliasing_constraint"
"""torch hands it each result of an op that `custom_op` has made."""
EXPORT = "torch.export._trace:_export"
AHEAD_OF_TIME = "torch._inductor.compile_fx:compile_fx_aot"
DECOMPOSING = "torch.export:ExportedProgram.run_decompositions"
PROGRAM_AS_MODULE = "torch.export:ExportedProgram.module"
GRAPH_MODULE_CALL = "torch.fx.graph_module:_WrappedCall.__call__"
SAVING_PROGRAM = "torch.export:save"
LOADING_PROGRAM = "torch.export:load"
PACKAGING = "torch._inductor:aoti_compile_and_package"
LOADING_PACKAGE = "torch.export.pt2_archive._package:_load_aoti"
PACKAGE_CALL = "torch.export.pt2_archive._package:AOTICompiledModel.__call__"
