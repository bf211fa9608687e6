"""Reads what torch wrote on another machine: `TORCH_TRACE` logs, `TORCH_LOGS` output and tracebacks.

Nothing here imports torch, or runs any text as code. `trace` and `console` fill in a `Draft` for each compile, and
`assembly` turns the drafts into the model that a live recording has. docs/logs.md says what each source can tell.
"""
