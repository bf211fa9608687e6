"""Runs a kept copy of the program in workers: probes, sweeps and whole scripts."""
