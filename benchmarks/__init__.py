"""Each module prints ratios that were measured within one run: `python -m benchmarks.NAME`."""
