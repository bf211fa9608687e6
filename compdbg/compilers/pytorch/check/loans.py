"""Lets a clone of the process compute with the program's own weights, so that nothing has to copy them.

The system keeps a clone's writes from the program. What is left to show is that a weight has the values that it had
before the call, in each run of it. A checksum shows that, whoever writes and by whatever means. A weight that is about
to be written is copied first. An unforeseen write costs one comparison, and the like is copied from then on.
"""

from __future__ import annotations

import contextlib
import weakref
import zlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch

from compdbg.compilers.pytorch.check.images import Image, Shelf, bytes_of
from compdbg.compilers.pytorch.check.room import TRIFLE_BYTES, Uncomparable, require_room
from compdbg.compilers.pytorch.internals.tensors import storage_id

WRITTEN = "a large tensor, of which no copy had been made, was changed in place"
COPIES_IF_WRITTEN = 3
"""The copy, and the pages that the compiled run and the eager one each write."""

_live: weakref.WeakValueDictionary[int, Loan] = weakref.WeakValueDictionary()
_clones: list[set[Loan]] = []
"""In a clone, its one entry has the loans that were used."""


class Loan:
    """The values that some memory had at one moment, for as long as it has them or they have been copied."""

    def __init__(self, flat: Any, checksum: int, lender: Lender) -> None:
        self.checksum, self.size, self.storage = checksum, flat.nbytes, storage_id(flat)
        self.is_lost = False
        self.kind, self.lender = _kind(flat), lender
        self._flat = flat
        self._image: Image | None = None
        _live[id(self)] = self

    @property
    def is_open(self) -> bool:
        return self._image is None and not self.is_lost

    def tensor(self, dtype: Any) -> Any:
        """A flat one with those values. Only a clone gets the memory itself."""
        if not _clones:
            secure([self])
        if self._image is not None:
            return self._image.tensor(dtype)
        if _clones:
            _clones[0].add(self)
        if not self.holds():
            raise Uncomparable(WRITTEN)
        start = self._flat.storage_offset() * self._flat.element_size()
        return torch.empty(0, dtype=dtype, device="cpu").set_(self._flat.untyped_storage()[start : start + self.size])

    def holds(self) -> bool:
        """Whether the memory has its old values. Once it has not, it never counts again."""
        self.is_lost = self.is_lost or not self._is_there() or _checksum(self._flat) != self.checksum
        return not self.is_lost

    def copy_to(self, shelf: Shelf) -> None:
        """It is the copy that has to be right, since another thread may be writing."""
        image = shelf.copy(self._flat) if self._is_there() else None
        if image is not None and _checksum(image.tensor(torch.uint8)) == self.checksum:
            self._image, self._flat = image, None
        else:
            self.is_lost = True
            self.lender.written.add(self.kind)

    def _is_there(self) -> bool:
        flat = self._flat
        return bool(flat.untyped_storage().nbytes() >= flat.storage_offset() * flat.element_size() + self.size)


def _checksum(flat: Any) -> int:
    return zlib.crc32(bytes_of(flat))


def _kind(flat: Any) -> tuple[int, Any]:
    """A storage would not do to learn by, since a call may be given a new one each time."""
    return flat.nbytes, flat.dtype


class Lender:
    """Decides, for one recording, which memory is lent and which is copied."""

    def __init__(self) -> None:
        self.written: set[tuple[int, Any]] = set()
        """The kinds of memory that have been written unforeseen."""
        self._loans: weakref.WeakValueDictionary[tuple[int, int, int], Loan] = weakref.WeakValueDictionary()
        self._copies: weakref.WeakSet[Image] = weakref.WeakSet()

    def lend(self, flat: Any, lasting: bool, planned: int) -> Loan | None:
        """None for memory to copy, besides the `planned` bytes: there is little of it, or it is likely to change."""
        key = (storage_id(flat), flat.storage_offset() * flat.element_size(), flat.nbytes)
        known = self._loans.get(key)
        copied = planned + sum(image.size for image in list(self._copies))
        if _kind(flat) in self.written or (known is None and (not lasting or copied + flat.nbytes <= TRIFLE_BYTES)):
            return None
        checksum = _checksum(flat)
        if known is None or not known.is_open or known.checksum != checksum:
            known = self._loans[key] = Loan(flat, checksum, self)
        return known

    def note_copy(self, image: Image) -> None:
        self._copies.add(image)

    def expect_writes(self, storages: Collection[int] | None = None) -> None:
        """Copies what is lent of these storages, or of all."""
        loans = [loan for loan in list(_live.values()) if loan.lender is self]
        secure(loan for loan in loans if storages is None or loan.storage in storages)


def secure(loans: Iterable[Loan]) -> None:
    """Copies the values of these loans, so that their memory may change."""
    if wanted := [loan for loan in loans if loan.is_open]:
        require_room("copies of the tensors that it changes", COPIES_IF_WRITTEN * sum(loan.size for loan in wanted))
        with Shelf() as shelf:
            for loan in wanted:
                loan.copy_to(shelf)


@contextlib.contextmanager
def in_clone() -> Iterator[list[int]]:
    """Afterwards the list names the loans that did not hold. Unless it is empty, the block's work is void."""
    used: set[Loan] = set()
    broken: list[int] = []
    _clones[:] = [used]
    yield broken
    broken += [id(loan) for loan in used if not loan.holds()]


def rescue(broken: Iterable[int]) -> None:
    """Copies what a clone named, which is in time if only the clone wrote to it. Raises `Uncomparable` if not."""
    loans = [loan for key in broken if (loan := _live.get(key)) is not None]
    for loan in loans:
        loan.lender.written.add(loan.kind)
    if all(loan.holds() for loan in loans if loan.is_open):
        secure(loans)
    if any(loan.is_lost for loan in loans):
        # A run stops at the first such tensor, and the call may have written others.
        for loan in list(_live.values()):
            if loan.is_open and not loan.holds():
                loan.lender.written.add(loan.kind)
        raise Uncomparable(WRITTEN)
