"""Writes a script that needs only torch and fails as a recording did.

`from_graph` and `from_source` each make a `Sketch` of one, `cutting` finds the least of it that still fails, and
`trials` runs the candidates. Only `job`, which runs in a worker, imports torch.
"""
