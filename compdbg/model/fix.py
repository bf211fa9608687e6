"""A change that was tried."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fix:
    summary: str
    code: str
    cost: str
    verified: bool
    patch: str | None = None
