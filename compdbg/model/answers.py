"""The answers as JSON. These keys are public; docs/reference.md lists them."""

import json
import math
from dataclasses import fields, is_dataclass, replace
from typing import Any

from compdbg.model.call import Call, Input
from compdbg.model.compile import Compile, Guard
from compdbg.model.finding import Finding
from compdbg.model.results.fix import Fix, Fixes
from compdbg.model.results.forecast import Forecast
from compdbg.model.results.outcome import Outcome
from compdbg.model.results.prediction import Prediction
from compdbg.model.results.sizemap import Region, SizeMap
from compdbg.model.run import Run
from compdbg.model.source import Source
from compdbg.shapes import show

ANSWER_VERSION = 1
_KEYS: dict[type, str] = {
    Run: "compiles findings outlook calls call_count compared notes versions ties ending",
    Compile: "id function seconds cache disk_caches outcome call",
    Call: "number function outcome compile count inputs",
    Input: "name kind shape stride dtype value",
    Finding: "kind stage function compile call backward op source sizes values message title explanation exception "
    "compiles because expected seconds callers outdated",
    Fix: "summary code cost verified patch doubt new_findings runs_eagerly library_patch tried before after remaining "
    "workaround same_results counterexample compared other_inputs better worse",
    Guard: "text stage source",
    Source: "file line text package",
    Prediction: "verdict compile failed_guards values values_hold message function sizes assumed_guards undecided",
    Outcome: "outcome same_as_recorded findings verified values depth message function sizes mode seconds",
    SizeMap: "probes regions verified complete message function fixed follows",
    Forecast: "compiles_at eager_at failures seconds warmup buckets verified warmup_code compiles complete message "
    "function rows mode",
    Region: "condition count example compile outcome tried verdict compiles message",
}
"""Any other dataclass gives all its fields, and `same` if it has that."""


def dumps(answer: object) -> str:
    return json.dumps({"version": ANSWER_VERSION, **as_json(answer)}, indent=2, allow_nan=False)


def as_json(value: Any) -> Any:
    if isinstance(value, Fixes):
        parts = {"fixes": list(value), "rejected": value.rejected, "message": value.message, "why_none": value.why_none}
        return as_json(parts)
    if isinstance(value, SizeMap):
        value = replace(value, follows={name: show(each) for name, each in value.follows.items()})
    if is_dataclass(value):
        keys = _KEYS.get(type(value), "").split() or [*(each.name for each in fields(value)), "same"]
        found = {key: as_json(getattr(value, key)) for key in keys if hasattr(value, key)}
        return found | {"function": None} if found.get("function") == "" else found
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    # JSON has no NaN and no infinity.
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value
