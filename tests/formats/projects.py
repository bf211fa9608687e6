"""A small project as people write them, with a secret in each place that no compiled call needs."""

import re
import runpy
import sys

import torch

import compdbg

SETTINGS = '''\
"""Settings. Ask $text for access."""

import os
import re

# The old key was $text
API_TOKEN = "$text"
ACCOUNT = $integer
DATABASE = "postgres://app:$text@db/prod"
ACTIVATION = "softplus"
WIDTH = 4
SPLITTER = re.compile("$text+")
VERBOSE = os.environ.get("PROJECT_VERBOSE", "0") == "1"
GAINS = {}


def gain(name):
    def register(function):
        GAINS[name] = function
        return function

    return register


@gain("double")
def twice(x):
    return x * 2  # $text


def connect(password=b"$text"):
    never_called_marker = """
        $text
    """
    return never_called_marker, password
'''
LAYERS = '''\
import torch
import torch.nn.functional as F

import project_settings
from project_settings import ACTIVATION, API_TOKEN, GAINS, WIDTH, connect


class Config:
    """$text"""

    endpoint = "https://$text/v1"

    def __init__(self, token="$text", ratio=$real):
        self.token, self.gain, self.ratio = token, "double", ratio


def for_long_inputs(x, note=f"$text {WIDTH:>3}"):
    label = "$text"
    return x.flip(0) + len(label)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = torch.nn.Linear(WIDTH, WIDTH)
        self.config = Config(API_TOKEN)
        self.owner = "$text"

    def forward(self, x, key="$text"):
        """Signed by $text."""
        y = getattr(F, ACTIVATION)(self.proj(x))  # reviewed by $text
        # $text
        if x.size(0) > 20:
            y = for_long_inputs(y)
        if project_settings.VERBOSE or not self.config.token:
            y = y + 1
        return GAINS[self.config.gain](y)

    def upload(self):
        untraced_method_marker = connect("$text")
        return untraced_method_marker, $integer
'''
JOB = '''\
#!/usr/bin/env python
"""Usage: job.py --key $text"""
import logging

import torch

from project_layers import Block

HUB_TOKEN = "$text"
PIN = $integer; SALT = "$text"


@torch.compiler.disable
def note_step(y, sink="$text"):
    logging.getLogger("$text").debug("$text %d", y.dim())
    return y


@torch.compiler.disable
def check_key(key):
    assert key == "$text", "the key is refused"


class Tagger(torch.nn.Module):
    """$text"""

    bucket = "s3://$text"

    def __init__(self, token, backup="$text"):
        super().__init__()
        self.block, self.token, self.spare = Block(), token, ("$text", $integer)

    def forward(self, x, user=None, *, secret="$text"):
        \'\'\'$text\'\'\'
        y = self.block(x)  # $text
        {use}
        return y.sum(-1)

    def push(self, repository="$text"):
        return repository, "$text", $real

    def __repr__(self):
        return "$text"


def login():
    return "$text"


def serve(compiled, rows, password):
    return compiled(torch.ones(rows, 4), user="$text", secret=$integer)  # $text


def main():
    session = login(), "$text"
    model = Tagger(HUB_TOKEN, backup="$text")
    compiled = torch.compile(model, backend="eager")

    for rows in (2, 3):
        serve(compiled, rows, "$text" "$text")
    return session


if __name__ == "__main__":
    main()  # $text
'''


def with_secrets(template, canaries):
    makers = {"text": canaries.word, "integer": canaries.integer, "real": canaries.real}
    return re.sub(r"\$(text|integer|real)", lambda slot: str(makers[slot[1]]()), template)


def written(folder, canaries, use="pass"):
    files = {"project_settings.py": SETTINGS, "project_layers.py": LAYERS, "job.py": JOB.replace("{use}", use)}
    folder.mkdir(exist_ok=True)
    for name, template in files.items():
        (folder / name).write_text(with_secrets(template, canaries))
    return folder / "job.py"


def recorded(script):
    """Runs a script that imports its neighbours, and forgets those again."""
    torch._dynamo.reset()
    sys.path.insert(0, str(script.parent))
    try:
        with compdbg.record() as recording:
            runpy.run_path(str(script), run_name="__main__")
    except Exception:
        assert recording.findings
    finally:
        sys.path.remove(str(script.parent))
        for neighbour in script.parent.glob("*.py"):
            sys.modules.pop(neighbour.stem, None)
    return recording
