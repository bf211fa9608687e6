"""What torch itself says of a program, taken without compdbg. The tests hold the views against it."""

import contextlib
import re
from unittest import mock

from torch._inductor import config, debug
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


@contextlib.contextmanager
def provenance_watched():
    """For each graph that Inductor compiles, its own map from each call of a kernel to that kernel's nodes."""
    seen = []

    def dump():
        seen.append(dict(debug._inductor_triton_kernel_to_post_grad_node_info))
        return {}

    with (
        config.patch({"trace.provenance_tracking_level": 1}),
        mock.patch.object(debug, "dump_inductor_provenance_info", dump),
    ):
        yield seen


def node_names(graph_text):
    return set(re.findall(r"^ +(\w+)(?:: \"[^\"]*\")? = (?!None)", graph_text, re.MULTILINE))
