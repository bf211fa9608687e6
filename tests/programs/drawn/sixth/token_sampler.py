"""Warm up the sampler of a text server on a developer's laptop."""

import os
import shutil
import tempfile
from pathlib import Path

import torch


def activate_toolchain(prefix):
    (prefix / "bin").mkdir()
    driver = prefix / "bin" / "g++"
    driver.write_text(f'#!/bin/sh\nexec {shutil.which("g++")} --sysroot={prefix}/sdk "$@"\n')
    driver.chmod(0o755)
    os.environ["PATH"] = f"{driver.parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(prefix / "cache")


def draw(logits, noise):
    return (logits.softmax(dim=-1) / noise).argmax(dim=-1)


with tempfile.TemporaryDirectory() as folder:
    activate_toolchain(Path(folder))
    sampler = torch.compile(draw, dynamic=True)
    logits = torch.randn(2, 100)
    print(sampler(logits, torch.empty_like(logits).exponential_()))
