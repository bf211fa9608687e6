"""Has `advise --all` cure architectures that break their graph, and has plain Python and torch judge each patch.

python -m benchmarks.whole [NAME ...]
"""

import shutil
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from compdbg.api.opening import record_program
from compdbg.model.options import RecordOptions
from tests.compilers.pytorch.fix import plain_run
from tests.compilers.pytorch.fix.support import apply

ARCHITECTURES = Path(__file__).parents[1] / "tests" / "models" / "architectures.py"
"""It is not imported: a plain run imports this module, and would then miss the patched copy of the library."""
TEXT = "batch(model, 3, size)"
SOUND = '{"input_values": torch.randn(2, 400 * size)}'
SOUND_IN_CHANNELS = '{"input_values": torch.randn(2, 1, 400 * size)}'
INFERENCE = {
    **dict.fromkeys(("ctrl", "jetmoe", "led", "longformer", "rwkv", "switch_transformers"), TEXT),
    **dict.fromkeys(("fastspeech2_conformer", "higgs_audio_v2", "openai_privacy_filter", "vits"), TEXT),
    **dict.fromkeys(("encodec", "mimi_encoder"), SOUND_IN_CHANNELS),
}
TRAINING = {
    **dict.fromkeys(("ibert", "m2m_100", "mra", "nllb-moe", "yoso"), TEXT),
    **dict.fromkeys(("hubert", "wav2vec2", "wavlm"), SOUND),
}
"""docs/benchmarks.md says how these were chosen."""
SMALLER = {
    "num_decoder_layers": 2,
    "num_sparse_encoder_layers": 1,
    "num_sparse_decoder_layers": 1,
    "speech_decoder_postnet_layers": 2,
    "pitch_predictor_layers": 2,
    "num_quantizers": 2,
    "conv_dim": [32] * 7,
    "duration_predictor_num_flows": 2,
    "prior_encoder_num_flows": 2,
    "prior_encoder_num_wavenet_layers": 2,
    "resblock_kernel_sizes": [3],
    "resblock_dilation_sizes": [[1, 3]],
    "upsample_initial_channel": 32,
}
"""The other stacks of like layers that some of them have, which `build` leaves at their full size."""

SCRIPT = """import numpy
import torch
from architectures import batch, build

numpy.random.seed(0)
model = build({name!r}, **{sizes}).train({training})
compiled = torch.compile(model, backend="eager")
with torch.set_grad_enabled({training}):
    for size in (11, 19):
        compiled(**{inputs})
"""


def judged(
    script: Path, patch: str | None, library_patch: str | None, right: list[plain_run.PlainRun]
) -> plain_run.PlainRun:
    """A patch of the library goes into a copy of it, which the script then finds first."""
    original, library = script.read_bytes(), find_spec("transformers")
    if library_patch and library and library.origin:
        shutil.copytree(Path(library.origin).parent, script.with_name("transformers"))
    for each in filter(None, (patch, library_patch)):
        apply(each, script.parent)
    run = plain_run.run(script)
    script.write_bytes(original)
    differences = [run.difference(each) for each in right]
    run.error = differences[0] if all(differences) else None
    return run


def measure(name: str, folder: Path) -> list[plain_run.PlainRun]:
    """The program as it is, with the patch of its own file, and with that of the library too."""
    script = folder / "job.py"
    shutil.copy(ARCHITECTURES, folder)
    script.write_text(
        SCRIPT.format(name=name, sizes=SMALLER, training=name in TRAINING, inputs=(INFERENCE | TRAINING)[name])
    )
    recording = record_program(str(script), (), RecordOptions(to_probe=True)).recording
    # Where sizes or branches depend on values or on chance, a replay differs, and `advise` asks for `--rerun`.
    fixes = recording.advise(all=True, rerun=not recording.probe().verified)
    runs, verified = [plain_run.run(script)], [each for each in fixes if each.verified]
    right = [plain_run.run(script, eager=True)] if verified else []
    # Where Dynamo traces NumPy's random numbers it draws them from torch, with or without a patch.
    right += runs[:1] if TRAINING.get(name) == SOUND else []
    for in_library in (False, True):
        fix = next((each for each in verified if bool(each.library_patch) == in_library), None)
        runs.append(judged(script, fix.patch, fix.library_patch, right) if fix else runs[-1])
    print(fixes.message, *(f"{each.summary} ({each.doubt or 'verified'})" for each in fixes), sep="\n    ")
    print(*(f"    rejected: {each.summary}: {each.reason[:200]}" for each in fixes.rejected), sep="\n")
    return runs


if __name__ == "__main__":
    rows = []
    for name in sys.argv[1:] or INFERENCE | TRAINING:
        started = time.perf_counter()
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(runs := measure(name, Path(scratch)))
        counts = (f"{kind} {' -> '.join(str(getattr(run, kind)) for run in runs)}" for kind in ("breaks", "graphs"))
        false = next((f"FALSE: {run.error}" for run in runs[1:] if run.error and run is not runs[0]), "")
        print(f"{name:24} {'; '.join(counts)} ({time.perf_counter() - started:.0f} s) {false}\n", flush=True)
    for at, kind in ((1, "own file"), (2, "library too")):
        gone = 1 - sum(runs[at].breaks for runs in rows) / sum(runs[0].breaks for runs in rows)
        halved = sum(2 * runs[at].graphs <= runs[0].graphs for runs in rows)
        print(f"{kind}: {gone:.0%} of the breaks are gone (target 85%); halved in {halved} of {len(rows)} (target 80%)")
    sys.exit(any(run.error for runs in rows for run in runs[1:] if run is not runs[0]))
