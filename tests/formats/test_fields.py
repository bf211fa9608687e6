import dataclasses
import typing

from compdbg.formats.privacy import fields
from compdbg.formats.privacy.redaction import Redaction
from compdbg.model import Call, Run


def classes_within(kind, found):
    if dataclasses.is_dataclass(kind) and kind not in found:
        found.add(kind)
        for name, hint in typing.get_type_hints(kind).items():
            if name not in fields.NEVER_SAVED.get(kind, ()):
                classes_within(hint, found)
    for argument in typing.get_args(kind):
        classes_within(argument, found)
    return found


def test_every_field_of_the_model_is_listed():
    """A new field needs a treatment in compdbg/formats/privacy/fields.py, or no file will hold it."""
    model = {(kind.__name__, each.name) for kind in classes_within(Run, set()) for each in dataclasses.fields(kind)}
    lists = (*fields.FIELDS.items(), *fields.NEVER_SAVED.items())
    assert model == {(kind.__name__, name) for kind, listed in lists for name in listed}


def test_a_field_that_is_not_listed_is_left_out(monkeypatch):
    monkeypatch.delitem(fields.FIELDS[Call], "seconds")
    assert Redaction(Run("recording", calls=(Call(1, "f", seconds=2.0),))).run().calls == (Call(1, "f"),)
