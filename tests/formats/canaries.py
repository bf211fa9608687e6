"""Makes values that occur nowhere by chance, and finds them in whatever compdbg writes."""

import base64
import contextlib
import html
import io
import json
import re
import struct
import zipfile
import zlib

import numpy as np
import torch

import compdbg
from compdbg.ui.panel import mimebundle

SUFFIXES = (".compdbg", ".html", ".md", ".py", ".ipynb", ".dot")


class Canaries:
    """Each method returns a new value, and notes the bytes by which it would show."""

    def __init__(self, random):
        self.random = random
        self.traces = {}

    def word(self):
        core = "".join(self.random.choices("bcdfghjkmnpqrstvwxz", k=5)) + f"{self.random.getrandbits(40):010x}"
        self._note(core, *(core.encode(name) for name in ("ascii", "utf-16-le", "utf-32-le")))
        return core

    def text(self):
        core = self.word()
        frame = self.random.choice(
            ["{}", "Bearer {}", 'it\'s "{}"\n', "né {} 日本", "{} and so on " * 30, "/data/{}.csv"]
        )
        return frame.replace("{}", core)

    def bytes(self):
        return self.text().encode()

    def integer(self):
        number = self.random.randrange(10**11, 10**12)
        self._note(number, str(number).encode(), number.to_bytes(5, "little"), struct.pack("<d", number))
        return number

    def real(self):
        (number,) = struct.unpack("f", struct.pack("f", self.random.uniform(1000, 9999)))
        packed = (struct.pack(form, number) for form in ("<d", ">d"))
        self._note(
            number, repr(number)[:7].encode(), f"{number:.7g}".encode(), struct.pack("<2f", number, number), *packed
        )
        return number

    def tensor(self):
        return torch.tensor([self.random.choice([self.integer, self.real])()] * 4)

    def array(self):
        kind = self.random.choice(["i8", "f8", ">i8", "U", "S", "O", "M8[ms]", "record"])
        if kind == "record":
            return np.array([(self.integer(), self.text())], [("id", "i8"), ("note", "U40")])
        make = {"f8": self.real, "U": self.text, "O": self.text, "S": self.bytes}.get(kind, self.integer)
        return np.array([make()] * 3, kind)

    def _note(self, canary, *traces):
        self.traces.update(dict.fromkeys(traces, canary))

    def found_in(self, outputs):
        """Each canary that an output holds, with that output's name and the bytes around it."""
        return [
            (name, canary, content[max(0, at - 80) : at + 60])
            for name, content in outputs.items()
            for trace, canary in self.traces.items()
            if (at := content.find(trace)) >= 0
        ]


def decoded(content):
    """The content, and all that unpacking and unescaping it gives."""
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return b"\n".join(name.encode() + decoded(archive.read(name)) for name in archive.namelist())
    # The viewer's own code is most of a page.
    content = re.sub(rb'(?s)<script type="application/gzip" id="graphviz">.*', b"", content)
    parts = [content, html.unescape(content.decode("latin-1")).encode("utf-8", "replace")]
    parts.append(re.sub(rb"\\u00([0-9a-f]{2})", lambda match: bytes.fromhex(match[1].decode()), content))
    for packed in re.findall(rb"[A-Za-z0-9+/]{40,}=*", content):
        with contextlib.suppress(ValueError, zlib.error):
            parts.append(base64.b64decode(packed))
            parts.append(zlib.decompress(parts[-1], 47))
    return b"\n".join(parts)


def outputs_of(recording, folder, **options):
    """All that a recording can be turned into and handed on, by name."""
    recording.is_trusted = False  # A reproducer is then written without being run.
    outputs = {}
    for suffix in SUFFIXES:
        try:
            recording.save(folder / f"saved{suffix}", **options)
        except compdbg.CompdbgError as error:
            if not re.search("cannot write a reproducer|no graph", str(error)):
                raise
        else:
            outputs[suffix] = (folder / f"saved{suffix}").read_bytes()
    recording.is_trusted = True
    panel = recording.panel()
    state = {name: value for name, value in panel.get_state().items() if name != "_esm"}
    outputs["notebook"] = json.dumps([state, panel._repr_mimebundle_(), mimebundle(recording)]).encode()
    panel.close()
    with compdbg.record() as nothing:
        pass
    outputs["diff"] = str(compdbg.diff(nothing, recording)).encode()
    return {name: decoded(content) for name, content in outputs.items()}
