"""The browser predicts exactly what Python does, on real recordings."""

import itertools
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import compdbg
from compdbg.analysis.predict import predict
from compdbg.analysis.sizes import last_call, point_at, resolve, state_of, tied_point
from compdbg.analysis.ties import size_names, ties_at
from compdbg.model.codec import from_json, to_json
from compdbg.shapes import Scalar, literal
from tests.support import record_program

EXTENSION = Path(__file__).parents[2] / "extension"
NODE = shutil.which("node", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
POINTS = 120


def branches(x, k):
    if x.size(0) % 3 == 0:
        return x * k
    return x[: x.size(0) // 2] + (1 if k > 4 else 2)


def breaks(x, k):
    doubled = torch.cat([x, x])
    torch._dynamo.graph_break()
    return doubled * k if doubled.size(0) > 600 else doubled.flatten()[1:]


def loops(x, k):
    for _ in range(2):
        x = branches(x, k)
        torch._dynamo.graph_break()
    return x


def consults(x, k):
    return x * k if torch.compiler.disable(len)(x + 1) else x


def trails(x, k):
    x = x * k
    torch._dynamo.graph_break()
    return breaks(x, k) if len(x) > 300 else x


def pairs():
    compiled = torch.compile(lambda x, y, z: x.sum() + y.sum() + z.sum(), backend="eager", dynamic=True)
    with compdbg.record() as recording:
        compiled(torch.ones(3, 5), torch.ones(3, 5), torch.ones(5))
    return recording


def held_back():
    compiled = torch.compile(breaks, backend="eager")
    with compdbg.record() as recording:
        compiled(torch.ones(4, 4), 2)
        with torch.compiler.set_stance("eager_on_recompile"):
            compiled(torch.ones(4, 4), 3)
    return recording


def masks(x, k):
    kept = x[x[:, 0] > 0]
    return kept * k if kept.size(0) > 2 else kept


def scales(x, k):
    return x * 2 if k * x.size(0) > 10.5 else x


def rejects(x, k):
    return x.index_select(0, torch.tensor([k]))


class Counting(torch.nn.Module):
    step = 0

    def forward(self, x, k):
        self.step += 1
        return x * k * self.step


SEEN = []


def remembers(x, k):
    SEEN.append(None)
    return x * k * len(SEEN)


TICKS = itertools.count()


def ticks(x, k):
    return x * k if torch.compiler.disable(lambda: f"tick {next(TICKS)}")() != "never" else x


def record(function, *calls, limit=8, **options):
    compiled = torch.compile(function, backend="eager", **options)
    torch.manual_seed(0)
    with torch._dynamo.config.patch(recompile_limit=limit), compdbg.record() as recording:
        for rows, k in calls:
            try:
                compiled(torch.randn(4, abs(rows)).T if rows < 0 else torch.randn(rows, 4), k)
            except IndexError:
                continue
    return recording


RECORDINGS = {
    "branches": lambda: record(branches, (6, 2), (7, 3), (9, 7), (1, 7), (-10, 5), (8, 6)),
    "sizes that move together": lambda: record(branches, (6, 7), (9, 10), (12, 13)),
    "graph breaks": lambda: record(breaks, (4, 2), (400, 2), (5, 3), (7, 3)),
    "a skipped frame": lambda: record(loops, (6, 2), (9, 2), (12, 2)),
    "eager code in between": lambda: record(consults, (6, 2), (9, 2)),
    "eager code at the end": lambda: record(trails, (6, 2), (9, 2)),
    "sizes that may move together": pairs,
    "a stance": held_back,
    "sizes from data": lambda: record(masks, (6, 2), (12, 2), (13, 2)),
    "floats": lambda: record(scales, (3, 0.5), (5, 1.5), (9, 2.5), dynamic=True),
    "the recompile limit": lambda: record(branches, (2, 1), (3, 1), (4, 1), (3, 1), limit=2, dynamic=False),
    "a failure at run time": lambda: record(rejects, (6, 2), (7, 3), (8, 3), (9, 4), (4, 5), (5, 1)),
    "an attribute that changes": lambda: record(Counting(), (6, 2), (7, 3), (8, 3)),
    "a list that grows": lambda: record(remembers, (6, 2), (7, 3), (8, 3)),
    "a value that eager code gives": lambda: record(ticks, (6, 2)),
    "one that is new in each call": lambda: record(ticks, (6, 2), (6, 2), (6, 2)),
    "area_upsample": lambda: record_program("area_upsample")[0],
    "dense_guard_planted": lambda: record_program("dense_guard_planted")[0],
}


@pytest.fixture(scope="module")
def in_node(tmp_path_factory):
    script = tmp_path_factory.mktemp("node") / "predict.js"
    options = {"entryPoints": ["test/predict.ts"], "bundle": True, "platform": "node", "outfile": str(script)}
    build = f"require('esbuild').buildSync({json.dumps(options)})"
    subprocess.run([NODE, "--input-type=commonjs", "-e", build], cwd=EXTENSION, check=True)

    def ask(run, points):
        sent = [{name: v if isinstance(v, str) else literal(v) for name, v in each.items()} for each in points]
        request = json.dumps({"run": to_json(run), "points": sent}).encode()
        return json.loads(subprocess.run([NODE, script], input=request, stdout=subprocess.PIPE, check=True).stdout)

    return ask


def points_for(run, rng):
    base = last_call(run)
    names = size_names(base)
    recorded = [{name: call.values[name] for name in names if name in call.values} for call in run.calls]
    points = [{}, *recorded]
    while len(points) < POINTS:
        point = dict(rng.choice(recorded))
        for name in rng.sample(names, min(len(names), rng.randint(1, 2))):
            value = rng.choice([0, 1, 2, rng.randint(3, 20), rng.randint(3, 20), 301, 2**53 + 1])
            point[name] = value / 4 if isinstance(base.values[name], float) else value
        others = [name for name in base.values if name.endswith((".stride(0)", "grad_enabled", "training", ".dtype"))]
        if others and rng.random() < 0.2:
            name = rng.choice(others)
            point[name] = {bool: False, int: 1}.get(type(base.values[name]), "torch.float64")
        if (state := state_of(run, base)) and rng.random() < 0.3:
            name = rng.choice(sorted(state))
            point[name] = type(state[name])(rng.randint(0, 4))
        if rng.random() < 0.3:
            point = {name: value for name, value in point.items() if rng.random() < 0.5}
        points.append(point)
    return points


def compare(run, in_node):
    """Asserts that the two agree, and returns the verdicts that came up."""
    base = last_call(run)
    points = points_for(run, random.Random(0))
    answer = in_node(run, points)
    for point, theirs in zip(points, answer["predictions"], strict=True):
        ours = predict(run, tied_point(ties_at(run, base), base, point))
        assert {**theirs, "values": from_json(theirs["values"], dict[str, Scalar])} == {
            "verdict": ours.verdict,
            "message": ours.message,
            "compile": ours.compile,
            "failed": [guard.text for guard in ours.failed_guards],
            "values": ours.values,
            "holds": ours.values_hold,
            "broken": list(ours.broken_assumptions),
        }, point

    def verdict(name, value):
        prediction = predict(run, point_at(base, {name: value}))
        return prediction.message if prediction.verdict == "reuse" else prediction.verdict

    # The nearest sizes at which the verdict flips are those that trying every size finds.
    for name, flips in answer["flips"].items():
        start = base.values[name]
        for step, flip in zip((-1, 1), flips, strict=True) if isinstance(start, int) else ():
            tried = [v for v in range(start + step, start + 400 * step, step) if v >= 0 or ".size(" not in name]
            nearest = next((v for v in tried if verdict(name, v) != verdict(name, start)), None)
            assert nearest == (flip if flip in tried else None), (name, step)
            assert flip is None or verdict(name, flip) != verdict(name, start)

    # Each preset gives its call's values, in names that Python accepts.
    for preset in answer["presets"]:
        assert preset["exact"]
        resolve(run, from_json(preset["sizes"], dict[str, Scalar]))
    return {each["verdict"] for each in answer["predictions"]}


@pytest.mark.usefixtures("no_disk_cache")
def test_the_browser_and_python_agree_on_every_verdict(in_node):
    seen = set()
    for make in RECORDINGS.values():
        torch._dynamo.reset()
        seen |= compare(make().run, in_node)
    assert seen == {"reuse", "recompile", "eager", "error", "unknown"}
