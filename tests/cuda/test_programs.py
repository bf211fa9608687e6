"""`make test-cuda`. What each program should show is model-labelled. docs/gpu.md says where these have run."""

import difflib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import compdbg
from tests.compilers.pytorch.profile import dominated
from tests.support import cli

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="this machine has no GPU")]
PROGRAMS = Path(__file__).parent / "programs"
SHOWS = {
    "area_upsample": ("error", "self.resize(x)", "cannot determine truth value"),
    "assert_position_table": ("error", None, "device-side assert"),
    "triton_block_not_power_of_two": ("error", "tl.arange", "power of 2"),
    "recompile_int32_index": ("recompile", None, "Recompiling function"),
    "graphs_skipped_mutation": ("cudagraphs_skipped", "running.mul_", "skipping cudagraphs"),
    "graphs_output_overwritten": ("error", "torch.stack(states)", "overwritten"),
    "graphs_one_per_length": ("cudagraphs_per_size", "compiled(", "distinct sizes"),
}
"""The kind of the finding, a part of its line, and what plain torch prints."""


def answer(*words, **more):
    done = cli(*words[:1], "--json", *words[1:], **more)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def answer_of(command, name, *options):
    return answer(command, PROGRAMS / f"{name}.py", *options)


def findings_of(name, *options):
    return answer_of("report", name, *options)["findings"]


def plainly(script, **settings):
    env = os.environ | {"TORCH_LOGS": "recompiles,graph_breaks"} | settings
    return subprocess.run([sys.executable, script], capture_output=True, text=True, check=False, env=env)


def saved(name, folder, *options):
    done = cli("run", "-o", bundle := folder / "job.compdbg", *options, PROGRAMS / f"{name}.py")
    assert bundle.exists(), done.stderr
    return bundle


@pytest.mark.parametrize("name", ["healthy_mlp", "healthy_amp_training", "healthy_flex", "healthy_own_kernel"])
def test_a_healthy_program_gives_no_false_finding(name):
    assert [each["title"] for each in findings_of(name, "--check") if each["kind"] != "recompile"] == []


@pytest.mark.parametrize("name", SHOWS)
def test_a_program_shows_what_plain_torch_shows(name):
    kind, line, printed = SHOWS[name]
    plain = plainly(PROGRAMS / f"{name}.py")
    found = [each for each in findings_of(name) if each["kind"] == kind]
    assert bool(found) == (printed in plain.stderr)
    assert not (found and line) or line in found[0]["source"]["text"]


def test_recording_neither_waits_for_the_gpu_nor_holds_its_memory():
    compiled, inputs = torch.compile(torch.nn.Linear(8, 8).cuda(), dynamic=True), torch.ones(9, 8, device="cuda")
    with torch.no_grad():
        compiled(inputs[:3].clone())
        before = torch.cuda.memory_allocated()
        with compdbg.record() as recording:
            torch.cuda.set_sync_debug_mode("error")
            try:
                compiled(inputs[:5].clone())
            finally:
                torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.memory_allocated() == before
    assert not [note for note in recording.run.notes if "failed" in note]
    assert recording.probe({"input.size(0)": 7}).verified


def test_a_program_that_fails_a_devices_assertion_exits_as_it_does_without_us(tmp_path):
    script = PROGRAMS / "assert_position_table.py"
    done = cli("run", script, cwd=tmp_path)
    assert done.returncode == plainly(script).returncode == 1, done.stderr[-3000:]


def test_a_devices_assertion_condemns_only_its_own_sizes():
    size_map = answer_of("explore", "assert_position_table", "--range", "ids.size(1)=40,56,57,60")
    outcomes = {each["example"]["ids.size(1)"]: each["outcome"] for each in size_map["regions"]}
    assert (outcomes, size_map["verified"]) == ({40: "ok", 57: "invalid"}, True), size_map


def test_a_small_llama_with_cuda_graphs_is_mapped_and_profiled():
    from tests.models.architectures import batch, build

    model = build("llama").cuda()
    compiled = torch.compile(model, mode="reduce-overhead")
    with torch.no_grad(), compdbg.record() as recording:
        for length in (11, 19):
            compiled(**{name: each.cuda() for name, each in batch(model, 3, length).items()}, use_cache=False)
    size_map = recording.explore({"input_ids.size(1)": [8, 16, 40]})
    assert (size_map.verified, {each.outcome for each in size_map.regions}) == (True, {"ok"})
    assert recording.profile().verified


def test_a_small_llama_with_cuda_graphs_is_spared_its_recompile():
    advice = answer_of("advise", "llama_lengths", "--finding", "0")
    assert any(each["verified"] for each in advice["fixes"]), advice


def test_triton_kernels_have_their_lines_their_tuning_and_their_time():
    with compdbg.record(cold=True) as recording:
        torch.compile(dominated.fused)(torch.randn(40_000_000, device="cuda"), torch.randn(16, device="cuda"))
    kernels = [each for stage in recording.compiles[0].stages if stage.listing for each in stage.listing.kernels]
    assert all(each.kind == "triton" and each.nodes and each.tuning for each in kernels)
    assert recording.profile().lines[0].source.text.endswith("# slow")


def test_each_cut_of_a_cuda_graph_has_its_reason_and_its_line(tmp_path):
    findings = answer("report", saved("graphs_partitioned", tmp_path, "--cold"))["findings"]
    found = {each["source"]["text"].split()[0]: each["message"] for each in findings}
    assert found == {"shifted": "cpu ops", "calibrated": "CUDAGraph-unsafe custom ops"}


def test_weights_that_move_are_named_also_in_code_from_the_disk_cache():
    for _ in range(2):
        (finding,) = findings_of("graphs_moving_weights")
        assert (finding["kind"], "weight`" in finding["explanation"]) == ("cudagraphs_rerecorded", True)
        assert "bias" not in finding["explanation"]


@pytest.mark.parametrize("way", ["overlay", "landlock"])
@pytest.mark.parametrize("name", ["graphs_training", "healthy_own_kernel"])
def test_a_bundle_is_probed_without_its_script(name, way, tmp_path, monkeypatch):
    monkeypatch.setenv("COMPDBG_CONFINE", way)
    probe = answer("probe", saved(name, tmp_path), "--trust", "--set", "x.size(0)=100")
    assert (probe["outcome"], probe["verified"]) == ("ok", True), probe["message"]


def test_a_profile_under_cuda_graphs_has_lines_in_both_directions():
    profile = answer_of("profile", "graphs_training")
    slowest = profile["lines"][0]
    assert (profile["verified"], slowest["source"]["text"]) == (True, "x = self.mix(x)")
    assert 0 < slowest["backward_seconds"] < slowest["seconds"]


def test_no_cure_of_a_break_turns_cuda_graphs_off():
    fixes = [each for each in answer_of("advise", "graphs_branch")["fixes"] if each["verified"]]
    assert fixes
    assert not any("torch.cond" in each["summary"] for each in fixes)


def test_nor_does_a_patch_of_the_whole_program(tmp_path):
    script = shutil.copy(PROGRAMS / "graphs_branch.py", tmp_path)
    advice = answer("advise", "--all", "--apply", script)
    plain = plainly(script)
    assert advice["fixes"][0]["verified"], advice
    assert (plain.returncode, "Graph break" in plain.stderr, "skipping cudagraphs" in plain.stderr) == (0, False, False)


@pytest.mark.parametrize(("factor", "is_right"), [("0.5", True), ("0.25", False)])
def test_an_edit_is_judged(factor, is_right, tmp_path):
    text = (PROGRAMS / "graphs_branch.py").read_text()
    (tmp_path / "job.py").write_text(text)
    branch = text[text.index("    if hidden") : text.index("    return torch.relu")]
    edited = text.replace(branch, f"    hidden = torch.where(hidden.sum() > 0, hidden * {factor}, hidden + 1)\n")
    diff = difflib.unified_diff(text.splitlines(True), edited.splitlines(True), "a/job.py", "b/job.py")
    (tmp_path / "edit.diff").write_text("".join(diff))
    judged = answer("verify", "job.py", "--patch", "edit.diff", cwd=tmp_path)
    assert (judged["verified"], judged["same_results"]) == (is_right, is_right), judged


def test_a_job_under_torchrun_with_nccl_is_cured(tmp_path):
    shutil.copy(PROGRAMS / "ddp_training.py", tmp_path)
    words = ("--", "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "1", "ddp_training.py")
    advice = answer("advise", "--all", *words, cwd=tmp_path)
    assert [(each["verified"], each["remaining"]) for each in advice["fixes"]] == [(True, [])], advice


def test_the_check_finds_a_kernel_that_drops_a_cast():
    (finding,) = findings_of("dropped_cast", "--check")
    compiled, eager = (plainly(PROGRAMS / "dropped_cast.py", TORCHDYNAMO_DISABLE=off).stdout for off in "01")
    assert (finding["kind"], compiled != eager) == ("wrong_result", True)


def test_a_forecast_has_the_rows_at_which_torch_compiles(tmp_path):
    (tmp_path / "calls.csv").write_text("x.size(0)\n500\n500\n700\n900\n1\n")
    forecast = answer_of("forecast", "healthy_own_kernel", "--calls", tmp_path / "calls.csv")
    assert (forecast["compiles_at"], forecast["verified"]) == ([1, 3, 5], True), forecast


def test_a_trace_shows_what_a_recording_shows(tmp_path):
    plainly(PROGRAMS / "graphs_skipped_mutation.py", TORCH_TRACE=str(tmp_path), TORCHINDUCTOR_FORCE_DISABLE_CACHES="1")
    (finding,) = answer("report", tmp_path)["findings"]
    assert (finding["kind"], "mutated inputs" in finding["explanation"]) == ("cudagraphs_skipped", True)


def test_a_worker_leaves_half_of_the_free_memory_to_this_process():
    with compdbg.record() as recording:
        torch.compile(lambda x: x[:, None].repeat(1, 2**20) + 1)(torch.ones(4, dtype=torch.uint8, device="cuda"))
    rows = int(0.3 * torch.cuda.mem_get_info()[0]) >> 20
    probe = recording.probe({"x.size(0)": rows})
    assert (probe.outcome, "half of" in probe.message) == ("unknown", True)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_work_on_another_gpu_than_the_current_one_is_waited_for():
    seconds = []
    for device in ("cuda:0", "cuda:1"):
        with compdbg.record() as recording:
            torch.compile(lambda x: x @ x)(torch.ones(8192, 8192, device=device))
        seconds.append(recording.profile().compiled_seconds)
    assert seconds[1] > seconds[0] / 10
