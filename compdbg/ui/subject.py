"""What a panel needs of the recording that it shows."""

from collections.abc import Callable
from typing import Protocol

from compdbg.formats.privacy.redaction import Redaction
from compdbg.model import Run
from compdbg.model.compiler import KeptProgram
from compdbg.model.results.fix import Fix, Fixes
from compdbg.model.results.forecast import Forecast
from compdbg.model.results.outcome import Outcome
from compdbg.model.results.profile import Profile
from compdbg.model.results.sizemap import SizeMap


class Subject(Protocol):
    @property
    def program(self) -> KeptProgram: ...

    @property
    def run(self) -> Run: ...

    @property
    def probe(self) -> Callable[..., Outcome]: ...

    @property
    def explore(self) -> Callable[..., SizeMap]: ...

    @property
    def forecast(self) -> Callable[..., Forecast]: ...

    @property
    def profile(self) -> Callable[..., Profile]: ...

    @property
    def advise(self) -> Callable[..., Fixes]: ...

    @property
    def verify_cells(self) -> Callable[..., Fix]: ...

    def refusal(self) -> str | None: ...

    def redaction(self) -> Redaction: ...
