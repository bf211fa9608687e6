"""Python imports this as it starts. It sets the watch, takes itself out of sight, and gives way to the user's own."""

import os
import sys

_modules, _folder = set(sys.modules), os.path.dirname(__file__)
try:
    # A child process may be any Python at all.
    if sys.hexversion >= 0x030A0000:
        __import__("compdbg_watch").watch_from_start()
finally:
    sys.path[:] = [_each for _each in sys.path if _each != _folder]
    sys.path_importer_cache.pop(_folder, None)
    for _name in set(sys.modules) - _modules:
        del sys.modules[_name]

# If the user has none, `site` takes the ImportError to mean just that.
_own = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
