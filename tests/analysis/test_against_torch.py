"""Holds predictions against torch, which raises under `fail_on_recompile` exactly where it would recompile."""

import collections
import dataclasses
import random

import pytest
import torch

import compdbg
from tests.analysis.programs import PROGRAMS

POINTS = 60


def sizes_of(name, value, strides):
    """Names every size of an argument, as a user would."""
    if isinstance(value, torch.Tensor):
        yield name, tuple(value.shape)
        yield from ((f"{name}.stride({dim})", each) for dim, each in enumerate(value.stride()) if strides)
    elif isinstance(value, int | float):
        yield name, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from sizes_of(f"{name}[{key!r}]", item, strides)
    elif value is not None:
        fields = vars(value) if dataclasses.is_dataclass(value) else value._asdict()
        for key, item in fields.items():
            yield from sizes_of(f"{name}.{key}", item, strides)


def torch_says(compiled, arguments):
    try:
        with torch.compiler.set_stance("fail_on_recompile"):
            compiled(*arguments.values())
    except RuntimeError as error:
        if "Detected recompile" not in str(error):
            raise
        return "recompile"
    return "reuse"


def record(program):
    compiled = torch.compile(program.function, **{"backend": "aot_eager", **program.options})

    def call(points):
        for point in points:
            compiled(*program.arguments(*point).values())

    if program.warm:
        call(program.recorded)
        torch._dynamo.reset()
    call(program.recorded[: program.earlier])
    with compdbg.record() as recording:
        call(program.recorded[program.earlier :])
    assert not program.warm or recording.compiles[0].cache == "hit"
    return compiled, recording


@pytest.fixture(scope="module")
def tally():
    counts = collections.Counter()
    yield counts
    print(f"\nwhatif against torch: {dict(counts)}")


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_no_prediction_is_wrong(program, tally):
    compiled, recording = record(program)
    chance = random.Random(program.name)
    points = [*program.recorded, *(tuple(map(chance.choice, program.ranges)) for _ in range(POINTS))]
    answers = []
    for point in points:
        arguments = program.arguments(*point)
        sizes = dict(pair for item in arguments.items() for pair in sizes_of(*item, program.sets_strides))
        answers.append((point, recording.whatif(sizes), torch_says(compiled, arguments)))

    assert [(point, str(said)) for point, said, truth in answers if said.verdict not in (truth, "unknown")] == []
    assert {truth for _, _, truth in answers} == {"reuse", "recompile"}, "the points should test both verdicts"
    tally.update(said.verdict for _, said, _ in answers)
    tally.update(programs=1, points=len(points))


def test_few_predictions_are_unknown(tally):
    if tally["programs"] < len(PROGRAMS):
        pytest.skip("it counts the answers of all the programs above")
    assert tally["points"] >= 1000
    assert tally["unknown"] / tally["points"] < 0.02
