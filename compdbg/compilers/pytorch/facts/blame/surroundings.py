"""Knows the errors whose cause lies round a compile: in the set-up, a checkpoint, a wrapper or a cache.

No change to the model's code cures them, so each comes with words and a hint of its own.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.model import Failure
from compdbg.model.kinds import FailureCause, TorchStage


class Known(NamedTuple):
    cause: FailureCause
    stage: TorchStage | None
    """For a text whose stack does not show it."""
    pattern: str
    """For the line that raised, if that is known, and the error's words below it."""
    detail: str
    """It may refer to the pattern's groups."""
    hint: str | None = None
    """In place of the one that its cause has among the rules of the diagnosis."""
    within: str = ""
    """A pattern for the installed files on the stack, one on each line."""
    is_common: bool = False
    """Programs that compile nothing get such an error too."""


BUILD_ERROR = re.compile(r"fatal error|ld: cannot find -l|error LNK\d|undefined reference to")
_WRAPPERS_NAME = r"(?:convert_frame\w*|_TorchDynamoContext\.\w+|catch_errors_wrapper|OptimizedModule\.\w+)\.<locals>"
"""As pickle names a function that `torch.compile` has made."""
_MAX_TEXT = 50_000
_CACHES = r"torchinductor|\.triton[/\\]|(?:triton|inductor).cache|triton_[a-z]{3}_fused"
_SPLITTER = (
    "Under DDP, Dynamo cuts a graph into one piece for each bucket of gradients, and it cannot cut this one.",
    "Set `torch._dynamo.config.optimize_ddp = False`. Gradients are then exchanged only after the backward graph.",
)
_NO_TRITON = (
    "Inductor needs Triton to compile for a GPU, and this environment has none that works.",
    "Install the Triton that your torch requires, which on Windows is `triton-windows`, or use another backend.",
)
KNOWN = (
    Known("setup", "codegen", r"working triton installation|TritonMissing", *_NO_TRITON),
    Known("setup", "codegen", r"No module named 'triton'", *_NO_TRITON, is_common=True),
    Known(
        "setup",
        "codegen",
        r"cannot import name '(?P<name>\w+)' from 'triton|module 'triton[\w.]*' has no attribute '(?P<part>\w+)'",
        r"The installed Triton has no `\g<name>\g<part>`, so it is not the release that this torch was built for.",
        "Install the Triton that your torch requires; `pip check` names it.",
        is_common=True,
    ),
    Known(
        "setup",
        "codegen",
        r"Compiler: \S+ is not found|No working C\+\+ compiler|Failed to find C compiler|InvalidCxxCompiler",
        "Inductor builds its kernels with a C and C++ compiler, and finds none.",
        "Install one, and put it on `PATH` or name it in `CC` and `CXX`. On Windows that is Visual Studio's `cl`.",
    ),
    Known(
        "setup",
        "codegen",
        r"(?:fatal error: |include file: |error C1083: [^:]*: )(?!\S*\.(?:c|cpp)\b)"
        r"\W?(?P<header>[\w/.+-]+)\W?(?:: No such file| file not found)",
        r"The C++ compiler cannot find the header `\g<header>`. The generated code is not at fault.",
        "Install the package that has it: Python's development files for `Python.h`, OpenMP's for `omp.h`. "
        "Visual Studio's `cl` finds the standard ones only in its developer prompt.",
        is_common=True,
    ),
    Known(
        "setup",
        "codegen",
        r"cannot find -l(?P<library>[\w+-]+)",
        r"The linker cannot find the library `lib\g<library>.so`. Your model has no part in that.",
        "Put the folder that has it on `LIBRARY_PATH`. The GPU's driver brings `libcuda.so`.",
        is_common=True,
    ),
    Known(
        "setup",
        "codegen",
        r"Command '.*\b(?:cuda_utils|hip_utils|__triton_launcher)\.|libcuda\.so\S* cannot (?:be )?found",
        "Triton could not build the small C module with which it starts kernels. Your model has no part in that.",
        "Check that Python's development files and the driver's `libcuda.so` are installed. The C compiler prints "
        "which is missing just before this error.",
    ),
    Known(
        "setup",
        "codegen",
        r"Triton Error \[\w+\]: (?:device kernel image is invalid|no kernel image is available|the provided PTX was)",
        "The GPU's driver cannot load a kernel that Triton built, as when it is older than Triton's CUDA.",
        "Update the driver, or install a torch that was built for the CUDA version which `nvidia-smi` shows.",
    ),
    Known(
        "setup",
        "codegen",
        r"Value '(?P<gpu>sm_\w+)' is not defined for option",
        r"The assembler that Triton uses is older than this GPU, and does not know its architecture `\g<gpu>`.",
        "Upgrade torch with its Triton, or name a newer `ptxas` in `TRITON_PTXAS_PATH`.",
    ),
    Known(
        "setup",
        None,
        r"\b0 active drivers",
        "Triton finds no GPU, and the code was compiled for one.",
        "Let the process see a GPU, as with a container's `--gpus`, or compile for the CPU.",
    ),
    Known(
        "setup",
        "codegen",
        r"(?:unresolved external symbol|undefined reference to) \W?(?P<symbol>\w+)",
        r"The generated code compiles, but the linker finds no `\g<symbol>` in this torch's libraries.",
        "Reinstall torch or try another release of it, and clear Inductor's cache folder.",
        is_common=True,
    ),
    Known(
        "setup",
        "codegen",
        r"too old to be supported by the triton|GPUTooOldForTriton",
        "This GPU is older than any that Triton supports.",
        "Use another backend, such as `cudagraphs`, or a newer GPU.",
    ),
    Known(
        "setup",
        "codegen",
        r"\b(?P<type>\w+)(?: data type is)? not supported (?:in this architecture|on CUDA arch)"
        r"|Feature '[^']{0,80}?(?P<feature>\w{1,80})' requires \.target",
        r"This GPU has no instructions for `\g<type>\g<feature>`, which a kernel uses.",
        "Use a dtype that this GPU has, such as `float16`, or a newer GPU.",
        is_common=True,
    ),
    Known(
        "setup",
        "codegen",
        r"FileNotFoundError: .*'[A-Z]:(?:\\{1,2}(?!\\)|[^'\\]){258}",
        "A path in the cache of compiled code is longer than the 260 characters that Windows allows.",
        "Turn on Windows' long paths, or set `TORCHINDUCTOR_CACHE_DIR` to a short one.",
        is_common=True,
    ),
    Known(
        "setup",
        "codegen",
        rf"FileNotFoundError: .{{0,600}}(?:{_CACHES})",
        "A file is missing from the cache of compiled code. That happens when processes or machines share its folder, "
        "or something cleans it up.",
        "Give each machine a local folder of its own, with `TORCHINDUCTOR_CACHE_DIR` and `TRITON_CACHE_DIR`.",
    ),
    Known(
        "setup",
        "codegen",
        rf"(?:Permission|FileExists|NotADirectory|OS)Error: .*(?:{_CACHES})",
        "The system refused a file in the folder where compiled code is cached.",
        "Set `TORCHINDUCTOR_CACHE_DIR` to a new folder with a short path, which has room and is yours alone.",
    ),
    Known(
        "setup",
        None,
        r"^(?:\w+Decode|Unpickling|EOF)Error|file too short|invalid ELF header",
        "A file in the disk cache of compiled code cannot be read. That happens when a process dies as it writes one, "
        "or when machines share the folder.",
        "Delete the cache folders of Inductor and Triton, or set `TORCHINDUCTOR_CACHE_DIR` to a new one.",
        within=r"(?:cache\w*|triton/compiler/compiler)\.py\Z",
        is_common=True,
    ),
    Known(
        "setup",
        None,
        r"getpwuid\(\): uid not found|No username set in the environment",
        "torch names its cache folder after the user, and this process has a user without a name, as in a container.",
        "Set `USER` to any name, or `TORCHINDUCTOR_CACHE_DIR` to a folder.",
    ),
    Known(
        "setup",
        "codegen",
        r"daemonic processes are not allowed to have children",
        "Inductor starts processes to build its kernels, which a daemon such as a `DataLoader`'s worker may not do.",
        "Set `TORCHINDUCTOR_COMPILE_THREADS=1`, or run the compiled code in the main process.",
        is_common=True,
    ),
    Known(
        "setup",
        None,
        r"not (?:yet )?supported for torch\.compile|(?:Dynamo|torch\.compile) is not supported (?:on|with) Python",
        "This release of torch cannot compile on this Python or this system.",
        "Upgrade torch, or use a Python that it supports.",
    ),
    Known(
        "prefixed_keys",
        None,
        r"Unexpected key\(s\)[^\n]*\b_orig_mod\.",
        "The checkpoint was saved from the wrapper that `torch.compile` returns, whose keys have `_orig_mod.` in them.",
    ),
    Known(
        "prefixed_keys",
        None,
        r"Missing key\(s\)[^\n]*\b_orig_mod\.",
        "The checkpoint is loaded into the wrapper that `torch.compile` returns, whose keys have `_orig_mod.` in them.",
    ),
    Known(
        "not_forwarded",
        None,
        r"^TypeError: (?:\w+ does not support len\(\)|.*'OptimizedModule')",
        "`torch.compile` returns a wrapper of another class. That hands on calls and attributes, but not indexing or "
        "iteration, and a test of its truth asks the module for a length.",
        "Compile with `module.compile()`, which keeps the class. Or test with `is not None`, and use the plain module.",
    ),
    Known(
        "pickled",
        None,
        rf"Can't (?:pickle|get) local object '{_WRAPPERS_NAME}",
        "pickle cannot save what `torch.compile` returns. `torch.save` and starting a process with `spawn` use it.",
    ),
    Known("ddp_splitter", None, r"DDPOptimizer", *_SPLITTER),
    # Any error of a backend passes through the splitter. Its own is a piece that returns a number.
    Known(
        "ddp_splitter",
        None,
        r"'(?:int|float|bool)' object has no attribute 'meta'",
        *_SPLITTER,
        within=r"torch/_dynamo/backends/distributed\.py",
        is_common=True,
    ),
    Known(
        "other_thread",
        "runtime",
        r"_is_key_in_tls",
        "That torch keeps its CUDA graphs with the thread that first used them, and this call came from another.",
        "Make all compiled calls in one thread, or upgrade: torch 2.13 gives each thread its own.",
    ),
    Known(
        "recomputed",
        "runtime",
        r"Recomputed values for the following tensors|different number of tensors was saved during the original",
        "`checkpoint` runs its function again for the backward pass, and that run saved other tensors than the first. "
        "Each compile saves its own choice of tensors, so this follows when another compile, or eager mode, serves the "
        "second run.",
        "Call `checkpoint` within the compiled function. Or look for a recompile between the two runs, and remove it.",
        is_common=True,
    ),
    Known(
        "unguarded_input",
        "runtime",
        r"assert_size_stride\((?P<input>arg\d+_1|primals_\d+),.*\n.*expected size (?P<given>\d+)==(?!(?P=given),)"
        r"(?P<wanted>\d+)",
        r"The graph's input `\g<input>` has a size of \g<given>, and the code was compiled for \g<wanted>. Guards "
        "catch that, so it ran without them, as in a server that caches compiled code. No custom op made it.",
        "Clear the compile cache of the program that serves it, and have that compile for the sizes that it serves.",
    ),
)


def is_known(error: str) -> bool:
    """Whether its words alone show that it comes of compiling."""
    return any(re.search(known.pattern, error[:_MAX_TEXT], re.MULTILINE) for known in KNOWN if not known.is_common)


def explained(failure: Failure, raising_line: str, error: str, places: Sequence[Place] = ()) -> Failure:
    """`error` is the whole text, since a long message has been cut. Past its first paragraph, only what a C++
    compiler says is surely its own.
    """
    fatal = [line for line in error[:_MAX_TEXT].splitlines() if BUILD_ERROR.search(line)]
    text = "\n".join([raising_line, failure.message, error.partition("\n\n")[0][:_MAX_TEXT], *fatal])
    files = "\n".join(place.file for place in places if stacks.is_installed(place.file)).replace("\\", "/")
    for known in KNOWN:
        if (words := re.search(known.pattern, text, re.MULTILINE)) and re.search(known.within, files):
            detail, stage = words.expand(known.detail), failure.stage or known.stage
            return replace(
                failure, cause=known.cause, stage=stage, detail=detail, hints=(known.hint,) if known.hint else None
            )
    return failure
