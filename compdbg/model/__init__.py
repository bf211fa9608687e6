"""What a recording holds, as frozen dataclasses. Every source of recordings makes these, and every view reads them."""

from compdbg.model.call import Call, Input, Visit
from compdbg.model.compile import Cache, Compile, CudaGraphGap, GraphBreak, Guard, Rejection, Symbol
from compdbg.model.failure import Failure
from compdbg.model.finding import Expression, Finding, Part
from compdbg.model.graph import Graph, Kernel, Listing, Lowering, Node, Stage, Value
from compdbg.model.kinds import FAULTS, KINDS
from compdbg.model.run import Run
from compdbg.model.source import Source

__all__ = [
    "FAULTS",
    "KINDS",
    "Cache",
    "Call",
    "Compile",
    "CudaGraphGap",
    "Expression",
    "Failure",
    "Finding",
    "Graph",
    "GraphBreak",
    "Guard",
    "Input",
    "Kernel",
    "Listing",
    "Lowering",
    "Node",
    "Part",
    "Rejection",
    "Run",
    "Source",
    "Stage",
    "Symbol",
    "Value",
    "Visit",
]
