"""Runs a panel's probes and its other long work in a thread, so that the notebook stays usable."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any

from compdbg.errors import CompdbgError
from compdbg.model import Run
from compdbg.model.codec import from_json, to_json
from compdbg.model.results.sizemap import SizeMap
from compdbg.shapes import Scalar
from compdbg.ui.subject import Subject


class Jobs:
    """One job at a time. Each change of its state goes to `send`, as the viewer's `Job`."""

    def __init__(self, recording: Subject, shown: Run, send: Callable[[dict[str, Any]], None]) -> None:
        """`shown` is the recording as the panel has it, to whose findings a request refers."""
        self._recording, self._shown = recording, shown
        self._send = send
        self._busy = threading.Lock()
        self._cancel = threading.Event()
        self._latest: dict[str, Any] = {}

    def start(self, request: Mapping[str, Any]) -> None:
        if not self._busy.acquire(blocking=False):
            # Asked by a page that was reloaded, and so does not know of the job that is running.
            self._send(self._latest)
            return
        self._cancel = threading.Event()
        self._report(request["job"], "running", "Starting")
        threading.Thread(target=self._work, args=(request,), name="compdbg panel", daemon=True).start()

    def cancel(self) -> None:
        self._cancel.set()

    def _work(self, request: Mapping[str, Any]) -> None:
        state, text, answer = "done", "", {}
        program = self._recording.program
        program.takes_wish_for_rerun()
        try:
            answer = self._answer(request)
        except CompdbgError as error:
            state, text = "failed", str(error)
        except Exception as error:  # Nobody would see a thread's traceback, and the panel would wait for ever.
            state, text = "failed", f"{type(error).__name__}: {error}"
        if self._cancel.is_set():
            state, text = "cancelled", ""
        elif program.takes_wish_for_rerun():
            answer["offer"] = {**request, "rerun": True}
        self._busy.release()
        run = self._shown.with_results_of(self._recording.run)
        results = {
            name: [to_json(each) for each in getattr(run, name)]
            for name in ("probes", "maps", "fixes", "ties", "profiles")
        }
        latest = {name: to_json(each) for name in ("advice", "forecast") if (each := getattr(run, name))}
        self._report(request["job"], state, text, results=results | latest, **answer)

    def _answer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        kind, function = request["job"], request.get("function")

        def progress(news: str | SizeMap) -> None:
            if isinstance(news, str):
                self._report(kind, "running", news)
            else:
                found = f"Compiles so far: {news.probes}"
                self._report(kind, "running", found, map=to_json(news))

        control: dict[str, Any] = {"progress": progress, "cancel": self._cancel, "rerun": bool(request.get("rerun"))}
        sizes = from_json(request.get("sizes", {}), dict[str, Scalar])
        if kind == "probe":
            outcome = self._recording.probe(sizes, mode=request["mode"], function=function, **control)
            return {} if self._cancel.is_set() else {"outcome": to_json(outcome)}
        if kind == "profile":
            for point in from_json(request["points"], tuple[dict[str, Scalar], ...]):
                if not self._cancel.is_set():
                    self._recording.profile(sizes | point, function=function, **control)
            return {}
        if kind == "verify":
            cells = from_json(request.get("cells", []), tuple[tuple[str, str], ...])
            fix = self._recording.verify_cells(cells, **control)
            return {} if self._cancel.is_set() else {"fix": to_json(fix)}
        if kind == "forecast":
            self._recording.forecast(str(request["path"]), function=function, **control)
            return {}
        if kind == "explore":
            ranges: dict[str, object] = {name: range(*bounds) for name, bounds in request["ranges"].items()}
            ranges |= {
                name: [*each]
                for name, each in from_json(request.get("lists", {}), dict[str, tuple[Scalar, ...]]).items()
            }
            return {"map": to_json(self._recording.explore({**sizes, **ranges}, function=function, **control))}
        options: dict[str, Any] = {"all": True} if request.get("all") else {}
        finding = self._shown.findings[request.get("finding", 0)]
        # The first finding needs no naming, which a compiler that has only one would refuse.
        if "all" not in options and self._recording.run.position_of(finding) != 0:
            options["finding"] = finding
        self._recording.advise(**control, **options)
        return {}

    def _report(self, kind: str, state: str, text: str, **more: Any) -> None:
        self._latest = {"type": "job", "kind": kind, "state": state, "text": text, **more}
        self._send(self._latest)
