"""Starts a worker. It is run by its path, so that it needs no installed compdbg and adds no frame of a user's kind."""

import json
import sys
import types

if __name__ == "__main__":
    descriptor, folder, path = sys.argv[1:]
    sys.path[:] = json.loads(path)
    # The user's script or cells get a `__main__` of their own.
    launcher, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")

    from compdbg.process.serving import serve

    serve(int(descriptor), folder)
