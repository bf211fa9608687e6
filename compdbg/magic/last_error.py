"""The last error of the user's program. `sys.last_value` will not do, since a mistyped magic overwrites it."""

import sys
from typing import Any

from IPython.core.error import UsageError


class LastError:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.error: BaseException | None = _before_loading(shell)
        self.is_fresh = True
        """Nothing has been recorded or explained since it was raised."""
        shell.events.register("post_run_cell", self._after_cell)

    def close(self) -> None:
        self._shell.events.unregister("post_run_cell", self._after_cell)

    def _after_cell(self, result: Any) -> None:
        error = getattr(result, "error_in_exec", None)
        if error is not None and not isinstance(error, UsageError) and error is not self.error:
            self.error, self.is_fresh = error, True


def _before_loading(shell: Any) -> BaseException | None:
    """IPython still has the last traceback that it printed, whose first frame holds the result of that cell."""
    error = getattr(sys, "last_value", None)
    if not isinstance(error, UsageError | SyntaxError):
        return error
    printed = getattr(shell.InteractiveTB, "tb", None)
    return getattr(printed.tb_frame.f_locals.get("result"), "error_in_exec", None) if printed else None
