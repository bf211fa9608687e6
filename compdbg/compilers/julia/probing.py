"""A Julia recording has no sizes, so there is nothing to probe."""

from typing import NoReturn

from compdbg.errors import CompdbgError
from compdbg.formats.archive import Bundle


class Prober:
    refusal = "Julia compiles for types, not for sizes, so this recording has no sizes to try."

    def __init__(self, bundle: Bundle) -> None:
        pass

    def probe(self, **options: object) -> NoReturn:
        raise CompdbgError(self.refusal)

    explore = advise = probe
