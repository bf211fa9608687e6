from torch._dynamo.guards import GuardBuilder

from compdbg.analysis.diagnose import guard_rules
from compdbg.compilers.pytorch.facts.guard_kinds import FORMS, form_of_guard


def test_every_kind_of_guard_in_the_installed_torch_has_a_form():
    covered = {"SHAPE_ENV", *(name for form in FORMS for name in form.builders.split())}

    assert sorted({name for name in vars(GuardBuilder) if name.isupper()} - covered) == []


def test_every_form_has_a_sentence():
    class Facts:
        """Of a guard about which nothing is known but its form."""

        words = name = text = ""

        def __init__(self, form):
            self.kind, self.topic, self.guard = form.kind, form.topic, self

        def __getattr__(self, _):
            return None

    silent = [form for form in FORMS if not any(rule.says and rule.applies(Facts(form)) for rule in guard_rules.RULES)]

    assert silent == []


def test_dynamos_own_names_are_not_shown():
    codes = ["___check_type_id(self, 94), type=<class 'app.Net'>", "___tuple_iterator_len(rows) == 2"]

    assert [form_of_guard(code)[0] for code in codes] == ["type(self) is app.Net", "rows has 2 items left"]
