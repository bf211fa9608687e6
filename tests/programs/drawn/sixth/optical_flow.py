"""Match two frames with a native cost kernel, as an optical flow network does."""

import importlib
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import torch
from torch import nn

SOURCE = """
#include <Python.h>
static PyObject *match(PyObject *self, PyObject *args) {
    PyObject *first, *second;
    if (!PyArg_ParseTuple(args, "OO", &first, &second)) return NULL;
    return PyNumber_Multiply(first, second);
}
static PyMethodDef methods[] = {{"match", match, METH_VARARGS, NULL}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "flow_native", NULL, -1, methods};
PyMODINIT_FUNC PyInit_flow_native(void) { return PyModule_Create(&module); }
"""

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "native.c").write_text(SOURCE)
    headers = "-I" + sysconfig.get_paths()["include"]
    build = ["gcc", "-shared", "-fPIC", headers, "native.c", "-o", "flow_native.so"]
    subprocess.run(build, cwd=folder, check=True)
    sys.path.insert(0, folder)
    native = importlib.import_module("flow_native")
    sys.path.remove(folder)


class Cost(torch.autograd.Function):
    @staticmethod
    def forward(ctx, before, after):
        ctx.save_for_backward(before, after)
        return native.match(before, after)

    @staticmethod
    def backward(ctx, grad):
        before, after = ctx.saved_tensors
        return grad * after, grad * before


class Flow(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Conv2d(3, 8, 3, padding=1)
        self.motion = nn.Conv2d(8, 2, 3, padding=1)

    def forward(self, before, after):
        cost = Cost.apply(self.features(before), self.features(after))
        return self.motion(cost)


flow = torch.compile(Flow(), fullgraph=True, backend="aot_eager")
print(flow(torch.rand(1, 3, 16, 16), torch.rand(1, 3, 16, 16)).shape)
