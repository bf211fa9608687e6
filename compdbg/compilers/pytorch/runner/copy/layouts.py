"""Parts a tensor's sizes from the rest of its form, since a model may hold one whose size came from data."""

import json
import math

from compdbg.compilers.pytorch.facts.forms import Form
from compdbg.compilers.pytorch.runner.copy.contents import Reduced
from compdbg.compilers.pytorch.runner.copy.samples import Corner
from compdbg.model.holdings import Datum


def parted(form: Form, corner: Corner, owner: str) -> tuple[Reduced, Reduced]:
    """What to pickle instead of the two. `owner` is `state` for what the model held as it was first seen."""
    return parted_form(form, owner), Reduced(
        joined_corner, (_datum(form.shape, corner.shape), corner._replace(shape=()))
    )


def parted_form(form: Form, owner: str = "") -> Reduced:
    bare = form._replace(shape=(), stride=(), offset=0, base=None)
    return Reduced(
        joined_form,
        (_datum(form.shape, form.stride, form.offset)._replace(name=owner), bare, form.base and parted_form(form.base)),
    )


def _datum(shape: tuple[int, ...], *rest: object) -> Datum:
    return Datum("sizes", "", json.dumps([shape, *rest], separators=(",", ":")))


def joined_form(sizes: str, bare: Form, base: Form | None) -> Form:
    """Saved programs call this and `joined_corner`. Where a file has other sizes, it has nothing that follows them."""
    shape, *rest = json.loads(sizes)
    stride, offset = rest or ([math.prod(shape[dim + 1 :]) for dim in range(len(shape))], 0)
    return bare._replace(shape=tuple(shape), stride=tuple(stride), offset=offset, base=base)


def joined_corner(sizes: str, bare: Corner) -> Corner:
    return bare._replace(shape=tuple(json.loads(sizes)[-1]))
