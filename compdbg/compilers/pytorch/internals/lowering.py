"""What a worker needs to watch Inductor lower a graph. It is slow to import, so a program that runs again does not."""

from torch._inductor import config
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V

__all__ = ["GraphLowering", "V", "config"]
