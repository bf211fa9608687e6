"""The viewer as a widget. extension/src/hosts/loader.ts and widget.ts are its other end."""

from __future__ import annotations

from dataclasses import replace
from typing import Any
from uuid import uuid4

import anywidget
import traitlets
from IPython import get_ipython

from compdbg.analysis.sizes import last_call, named_sizes
from compdbg.formats.privacy.sharing import shareable
from compdbg.model import Run
from compdbg.model.codec import from_json, to_json
from compdbg.shapes import Scalar, literal
from compdbg.ui import assets
from compdbg.ui.jobs import Jobs
from compdbg.ui.selection import checked
from compdbg.ui.subject import Subject
from compdbg.ui.summary import MAX_BYTES, shortened, static_html
from compdbg.ui.text import report

PANEL_TYPE = "application/vnd.compdbg.panel+json"
_SCRIPTS = ("widget.js", "graphviz.js")


def _write_sizes(sizes: dict[str, Scalar], panel: Panel) -> Any:
    """A notebook can save this, so the value of a recorded argument goes as the number of a call that had it."""

    def written(name: str, value: Scalar) -> Any:
        for call in panel._run.calls:
            if any(
                each.name == name and type(each.value) is type(value) and each.value == value for each in call.inputs
            ):
                return ["call", str(call.number)]
        return to_json(literal(value)) if isinstance(value, int | float) else value

    return {name: written(name, value) for name, value in sizes.items()}


def _read_sizes(data: dict[str, Any], panel: Panel) -> dict[str, Scalar]:
    def read(name: str, value: Any) -> Scalar:
        for call in panel._run.calls:
            if value == ["call", str(call.number)]:
                return next((each.value for each in call.inputs if each.name == name), None)
        return from_json({name: value}, dict[str, Scalar])[name]

    return {name: read(name, value) for name, value in data.items()}


class Panel(anywidget.AnyWidget):
    """Shows a recording as it was when the panel was made. Both traits can be read, set and observed."""

    selection = traitlets.Dict().tag(sync=True)
    """The view, and what is picked in it, such as `{"view": "graph", "node": "mul"}`."""
    sizes = traitlets.Dict().tag(sync=True, to_json=_write_sizes, from_json=_read_sizes)
    """The sizes that differ from the last recorded call, as `whatif` takes them."""
    _id = traitlets.Unicode().tag(sync=True)
    _version = traitlets.Unicode().tag(sync=True)
    _summary = traitlets.Unicode().tag(sync=True)
    _why_no_probes = traitlets.Unicode().tag(sync=True)

    _graphviz_sent = False

    def __init__(self, recording: Subject) -> None:
        self._recording = recording
        self._run = recording.run
        self._saved = _as_saved(recording)
        self._esm = assets.script("loader.js")
        self._jobs = Jobs(recording, self._run, self.send)
        super().__init__(
            _id=(identity := uuid4().hex),
            model_id=identity,
            _version=assets.version(),
            _summary=static_html(self._saved),
            _why_no_probes=f"{why[0].upper()}{why[1:].removesuffix('.')}." if (why := recording.refusal()) else "",
        )
        self.on_msg(self._receive)
        # Graphviz is most of the viewer's bytes, so only a kernel's first panel brings it. A page that lacks it asks.
        for name in ("widget.js", "recording", *([] if Panel._graphviz_sent else ["graphviz.js"])):
            self._send_asset(name)
        Panel._graphviz_sent = True

    @traitlets.validate("selection")
    def _check_selection(self, proposal: Any) -> dict[str, Any]:
        return checked(self._run, proposal["value"])

    @traitlets.validate("sizes")
    def _check_sizes(self, proposal: Any) -> dict[str, Scalar]:
        sizes = proposal["value"]
        return named_sizes(self._run, last_call(self._run, self.selection.get("function")), sizes) if sizes else {}

    @traitlets.observe("selection")
    def _leave_sizes_behind(self, change: Any) -> None:
        """Sizes belong to one function. The browser sends those of the new one along with the selection."""
        old, new = (each.get("function") if isinstance(each, dict) else None for each in (change["old"], change["new"]))
        if old == new or "selection" in self._property_lock:
            return
        if last_call(self._run, old) is not last_call(self._run, new):
            self.sizes = {}

    def _receive(self, _: object, message: dict[str, Any], buffers: object) -> None:
        match message:
            case {"type": "need", "name": str(name)} if name in (*_SCRIPTS, "recording"):
                self._send_asset(name)
            case {"type": "start", "job": "probe" | "explore" | "advise" | "verify" | "forecast" | "profile"}:
                self._jobs.start(message)
            case {"type": "cancel"}:
                self._jobs.cancel()

    def _send_asset(self, name: str) -> None:
        if name == "recording":
            content = assets.packed_run(self._run.with_results_of(self._recording.run))
        else:
            content = assets.packed_script(name)
        self.send({"type": "asset", "name": name}, [content])

    def close(self) -> None:
        if jobs := getattr(self, "_jobs", None):
            jobs.cancel()
        super().close()

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        text = shortened(report(self._saved), MAX_BYTES)
        return {**data, PANEL_TYPE: {"id": self._id}, "text/html": self._summary, "text/plain": text}, metadata


def _as_saved(recording: Subject) -> Run:
    """A notebook's file holds the traits and the static outputs. The viewer's own run comes in a message."""
    run, redaction = recording.run, recording.redaction()
    told = shareable(
        Run(run.origin, findings=redaction.part(run.findings), notes=tuple(map(redaction.text, run.notes)))
    )
    return replace(run, findings=told.findings, notes=told.notes)


def mimebundle(recording: Subject) -> Any:
    """How a recording shows itself: as a new panel where there is a kernel, and else as text."""
    shell: Any = get_ipython()
    kernel = getattr(shell, "kernel", None)
    if kernel is None:
        saved = _as_saved(recording)
        return {"text/plain": report(saved), "text/html": static_html(saved)}
    panel = Panel(recording)
    if not getattr(kernel, "_allow_stdin", True):
        # Nobody attends this run. `nbconvert --execute` keeps only the widget of an output that has one, and that is
        # blank without a network, so the diagnosis goes first in an output of its own.
        shell.display_pub.publish({"text/html": panel._summary}, {})
        panel._summary = f"<details><summary>Run the cell for the live panel</summary>{panel._summary}</details>"
    return panel._repr_mimebundle_()
