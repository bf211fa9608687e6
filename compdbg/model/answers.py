"""The answers as JSON. These keys are public; docs/reference.md lists them."""

import json
import math
from collections.abc import Mapping
from typing import Any

from compdbg.model import Call, Compile, Finding, Guard, Run, Source
from compdbg.model.prediction import Prediction

ANSWER_VERSION = 1


def dumps(answer: Mapping[str, Any]) -> str:
    return json.dumps(_finite({"version": ANSWER_VERSION, **answer}), indent=2, allow_nan=False)


def report_json(run: Run) -> dict[str, Any]:
    return {
        "compiles": [compile_json(compile) for compile in run.compiles],
        "findings": [finding_json(finding) for finding in run.findings],
        "calls": [call_json(call) for call in run.calls],
        **pick(run, "call_count", "compared", "notes", "versions"),
    }


def prediction_json(prediction: Prediction) -> dict[str, Any]:
    return {
        **pick(prediction, "verdict", "compile"),
        "failed_guards": [guard_json(guard) for guard in prediction.failed_guards],
        **pick(prediction, "values", "values_hold", "message", "function", "sizes"),
        "assumed_guards": [guard_json(guard) for guard in prediction.assumed_guards],
    }


def compile_json(compile: Compile) -> dict[str, Any]:
    return {
        "id": compile.id,
        "function": compile.function or None,
        **pick(compile, "seconds", "cache", "outcome", "call"),
    }


def call_json(call: Call) -> dict[str, Any]:
    inputs = [pick(each, "name", "kind", "shape", "stride", "dtype", "value") for each in call.inputs]
    return {**pick(call, "number", "function", "outcome", "compile", "count"), "inputs": inputs}


def finding_json(finding: Finding) -> dict[str, Any]:
    return {
        **pick(finding, "kind", "stage", "function", "compile", "call", "backward", "op"),
        "source": source_json(finding.source),
        **pick(finding, "sizes", "values", "message", "title", "explanation", "exception", "compiles"),
    }


def guard_json(guard: Guard) -> dict[str, Any]:
    return {**pick(guard, "text", "stage"), "source": source_json(guard.source)}


def source_json(source: Source | None) -> dict[str, Any] | None:
    return None if source is None else pick(source, "file", "line", "text")


def pick(value: object, *names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become text."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value
