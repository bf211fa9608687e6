"""Changes to what the caller passes, other than its sizes."""

from collections.abc import Iterator

from compdbg.compilers.pytorch.facts.forms import Form
from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.model.text import listed


def requiring_grad(case: Case) -> Iterator[Change]:
    """A recurrent state starts as a constant, and is the result of the model from then on."""
    changed = [name.removesuffix(".requires_grad") for name in case.finding.sizes if name.endswith(".requires_grad")]
    tensors = [name for name in changed if name.isidentifier()]
    body = []
    for name in tensors:
        body += [
            f"if torch.is_grad_enabled() and not {name}.requires_grad:",
            f"    {name} = {name}.detach().requires_grad_()",
        ]
    if tensors and not case.is_fault and (change := case.with_caller("call_with_grad", tensors, body)):
        yield change.described(
            f"let {listed(tensors)} require a gradient in every call",
            "where it did not, a gradient is computed and thrown away",
            Loss.A_COPY,
        )


def contiguous(case: Case) -> Iterator[Change]:
    forms = ((each.name, Form(each.shape or (), each.stride or ())) for call in case.calls for each in call.inputs)
    strided = list(dict.fromkeys(name for name, form in forms if name.isidentifier() and not form.is_contiguous))
    body = [f"{name} = {name}.contiguous()" for name in strided]
    if strided and (change := case.with_caller("call_contiguous", strided, body)):
        yield change.described(
            f"make {listed(strided)} contiguous before the call", "a copy, for each call that is not", Loss.A_COPY
        )
