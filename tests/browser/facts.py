"""What torch itself says of a program, taken without compdbg. The tests hold the views against it."""

import contextlib
import re
from unittest import mock

from torch.fx.passes.graph_transform_observer import GraphTransformObserver


@contextlib.contextmanager
def passes_watched():
    """For each run of a pass that adds or removes nodes: its name, and the names of those."""
    seen, apply = [], GraphTransformObserver.apply_graph_pass

    def watched(observer, function):
        before = {node.name for node in observer.gm.graph.nodes}
        result = apply(observer, function)
        after = {node.name for node in observer.gm.graph.nodes}
        if before != after:
            seen.append((observer.passname, after - before, before - after))
        return result

    with mock.patch.object(GraphTransformObserver, "apply_graph_pass", watched):
        yield seen


def payloads(trace, name):
    """The texts of a trace's records of one kind."""
    found = re.findall(rf'^[^\t].*(?:"name": "{name}"|{{"{name}").*\n((?:\t.*\n|\n)*)', trace, re.MULTILINE)
    return [re.sub(r"(?m)^\t", "", each) for each in found]


SPELLINGS = {"relu": "clamp_min|std::max", "rsqrt": "sqrt", "inductor_random_default": "normalized_rand"}
"""Some ops, and how a kernel in C++ writes them."""


def ops_in(body):
    return {op for op, spelling in SPELLINGS.items() if re.search(spelling, body)}


def calls_with_bodies(code):
    """The name of each kernel that generated code calls, in order, with its C++. A library's has none."""
    bodies = dict(re.findall(r"(?ms)^(\w+) = async_compile\.cpp(.*?)^'''", code))
    return [
        (name, bodies.get(name, ""))
        for name in re.findall(r"(?m)^ +(cpp_\w+|extern_kernels\.\w+|aten\.[\w.]+)\(", code)
    ]


def node_names(graph_text):
    return set(re.findall(r"^ +(\w+)(?:: \"[^\"]*\")? = (?!None)", graph_text, re.MULTILINE))
