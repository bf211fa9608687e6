"""A recording as one HTML file, which holds the whole viewer and makes no request."""

import base64
import hashlib
import html
import re

from compdbg.model import Run
from compdbg.model.text import printable
from compdbg.ui import assets
from compdbg.ui.summary import static_html

_STYLE = """
:root { color-scheme: light dark; background: light-dark(#f3f3f3, #1c1c1c); font: 13px/1.45 system-ui, sans-serif }
body { margin: 0 }
main { max-width: 1400px; height: 100vh; margin: auto; background: light-dark(#fff, #111) }
"""
_NO_SCRIPTS = (
    "This is only a summary, since scripts are off. For graphs, guards and sizes, open this file in a browser, "
    "or press Trust HTML in JupyterLab."
)


def page(run: Run) -> str:
    # esbuild writes `</script` as `<\/script`, but leaves the opening of a comment, which also affects HTML's parser.
    script = re.sub(r"<(?=!--)", r"\\x3c", assets.script("page.js"))
    digest = _base64(hashlib.sha256(script.encode()).digest())
    policy = f"default-src 'none'; script-src 'sha256-{digest}' 'wasm-unsafe-eval'; worker-src blob:; "
    policy += "style-src 'unsafe-inline'; img-src data:"
    title = run.findings[0].title if run.findings else "no findings"
    # The recording goes in as base64, so nothing in it can end its element.
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>compdbg: {html.escape(printable(title))}</title>
<link rel="icon" href="data:,">
<style>{_STYLE}</style>
<main>{static_html(run)}<noscript><p style="padding:0 12px">{_NO_SCRIPTS}</p></noscript></main>
<script type="application/gzip" id="recording">{_base64(assets.packed_run(run))}</script>
<script type="application/gzip" id="graphviz">{_base64(assets.packed_script("graphviz.js"))}</script>
<script>{script}</script>
<template id="licenses">{html.escape(assets.script("licenses.txt"), quote=False)}</template>
</html>
"""


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
