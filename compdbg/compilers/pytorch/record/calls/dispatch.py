"""What decides, beside the guards, which code a call runs: the stance, the limits and the compile options."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from compdbg.compilers.pytorch.internals.dynamo import all_cache_entries, config, convert_frame, eval_frame
from compdbg.compilers.pytorch.internals.options import compile_keywords
from compdbg.compilers.pytorch.record.compiles.compile_log import SHARED_REGION, FrameLog
from compdbg.model.kinds import Dispatch, OnMiss

_MISS_BY_STANCE: dict[str, OnMiss | None] = {
    "default": None,
    "force_eager": "eager",
    "eager_on_recompile": "eager",
    "fail_on_recompile": "error",
}


class Settings(NamedTuple):
    """Those that hold for every compiled function."""

    stance: str
    backend: object
    """The one that the stance forces."""
    unguarded: bool
    """Guards are skipped, or compiling is switched off."""
    limit: int
    total_limit: int
    fails_at_limit: bool
    fails_on_recompile: bool


class Options(NamedTuple):
    """Those of one `torch.compile`."""

    region: int = SHARED_REGION
    limit: int | None = None
    fullgraph: bool = False
    filtered: bool = False
    """A `guard_filter_fn` chooses which guards torch installs."""


def settings_now() -> Settings:
    stance = eval_frame._stance
    return Settings(
        stance.stance,
        stance.backend,
        bool(stance.skip_guard_eval_unsafe or config.disable),
        config.recompile_limit,
        config.accumulated_recompile_limit,
        bool(config.fail_on_recompile_limit_hit),
        bool(config.error_on_recompile),
    )


def options_of(context: Any) -> Options:
    """`context` is what `torch.compile` made of its keywords."""
    given = compile_keywords(context) if context else {}
    region = getattr(context, "_isolate_recompiles_id", SHARED_REGION)
    filtered = "guard_filter_fn" in given.get("options", {})
    return Options(region, given.get("recompile_limit"), "fullgraph" in given, filtered)


def holds_back(settings: Settings) -> bool:
    """Whether the stance may run a frame eagerly that torch would otherwise compile."""
    return _MISS_BY_STANCE.get(settings.stance, "unknown") in ("eager", "unknown")


def frames_put_off() -> int:
    """It grows whenever `eager_then_compile` or its like notes a frame's inputs, to compile for them at the next."""
    return sum(map(len, (getattr(eval_frame, "_EXAMPLE_INPUTS", None) or {}).values()))


def forget_frames_put_off() -> None:
    """`torch._dynamo.reset` does not."""
    (getattr(eval_frame, "_EXAMPLE_INPUTS", None) or {}).clear()


def dispatch_of(then: Settings, now: Settings, frames: Sequence[FrameLog]) -> Dispatch:
    """A setting that has changed since the call may or may not be back for the next one."""
    if then.unguarded or now.unguarded or then.backend is not now.backend:
        return "unknown"
    if "force_eager" in (then.stance, now.stance):
        return "eager" if then.stance == now.stance else "unknown"
    if not frames and holds_back(then):
        return "guards" if then.stance == now.stance == "eager_on_recompile" else "unknown"
    # Where it may not compile, torch takes an entry whatever its backend.
    run_only = "eager_on_recompile" in (then.stance, now.stance)
    return "unknown" if run_only and any(len(frame.backends) > 1 for frame in frames) else "guards"


def is_skipped(frame: FrameLog) -> bool:
    """Once Dynamo has given a frame up, it does not even look at its cache, until the next reset."""
    last = frame.kin[-1] if frame.kin else None
    gave_up = last is not None and (
        last.skipped in ("graph_break", "empty") or bool(last.failure and last.failure.suppressed)
    )
    return gave_up and frame.code in convert_frame.input_codes


def regions_at_limit(frame: FrameLog) -> set[int]:
    """Where a frame has reached a limit, it and all that it calls only reuse compiles, even if the limit is raised."""
    if not all_cache_entries(frame.code):
        return set()
    last = {log.region: log for log in frame.kin}
    return {region for region, log in last.items() if log.skipped == "recompile_limit" and log.failure is None}


def on_miss(frame: FrameLog, settings: Settings, options: Options) -> tuple[OnMiss, int | None]:
    """What a call that no entry fits would do, and the recompile limit that counts for it."""
    stopped = regions_at_limit(frame)
    if is_skipped(frame) or options.region in stopped:
        return "unknown" if options.fullgraph else "eager", None if is_skipped(frame) else frame.limit
    if forced := _MISS_BY_STANCE.get(settings.stance, "unknown"):
        return forced, None
    # A backend that the stance forces comes without the function's own options.
    own_options = options if settings.backend is None else Options(options.region)
    limit = settings.limit if own_options.limit is None else own_options.limit
    # An entry whose guarded object has died still counts.
    entries = all_cache_entries(frame.code)
    own = [each for each in entries if getattr(each, "isolate_recompiles_id", SHARED_REGION) == options.region]
    alike = sum(_has_objects_of(each, own[0]) for each in own)
    if stopped:
        return "unknown", limit
    if settings.fails_on_recompile and alike:
        return "error", limit
    if alike >= limit or len(entries) >= settings.total_limit:
        if options.fullgraph != own_options.fullgraph:
            return "unknown", limit
        return "error" if options.fullgraph or settings.fails_at_limit else "eager", limit
    return "recompile", limit


def _has_objects_of(entry: Any, latest: Any) -> bool:
    """The limit counts the entries that were made for the same modules as the call."""
    given = latest.guard_manager.id_matched_objs
    return all(held() is None or held is given.get(name) for name, held in entry.guard_manager.id_matched_objs.items())
