"""Each kind of guard that Dynamo's `GuardBuilder` makes: how its code looks, and how that reads in the user's terms."""

import re
from typing import NamedTuple

from compdbg.model.kinds import GuardKind, GuardTopic


class GuardForm(NamedTuple):
    builders: str
    """The methods of `GuardBuilder` that make it."""
    pattern: str
    text: str
    kind: GuardKind
    topic: GuardTopic


_IDENTITIES = "ID_MATCH NN_MODULE FUNCTION_MATCH CLASS_MATCH MODULE_MATCH CLOSURE_MATCH BUILTIN_MATCH"
_SETTINGS = "GLOBAL_STATE GRAD_MODE DETERMINISTIC_ALGORITHMS FSDP_TRAINING_STATE"
_TYPE = r"___check_(?:type_id|fake_script_type)\((.*), \d+\)"
_SAME = r"\g<0>"
FORMS = (
    GuardForm("TYPE_MATCH", rf"{_TYPE}, type=<\w+ '(?:[\w<>]+\.){{2,}}(\w+)'>.*", r"type(\1) is \2", "type", "class"),
    GuardForm("TYPE_MATCH", rf"{_TYPE}, type=<\w+ '([^']*)'>.*", r"type(\1) is \2", "type", "class"),
    GuardForm("TYPE_MATCH FAKE_SCRIPT_TYPE_MATCH", rf"{_TYPE}.*", r"type(\1) is the same class", "type", "class"),
    GuardForm(
        _IDENTITIES, r"_+check_obj_id\((.*?), \d+\)(?:, type=.*)?", r"\1 is the same object", "identity", "object"
    ),
    GuardForm("", r"check_no_aliasing\((.*)\)", r"no two of \1 are one tensor", "identity", "aliasing"),
    GuardForm("", r"Duplicate tensors? found.*", "no two inputs are one tensor", "identity", "aliasing"),
    GuardForm("", r"_*check_overlapping\(.*", "the same inputs share memory", "identity", "aliasing"),
    GuardForm("DICT_VERSION", r"___dict_version\((.*)\) == \d+", r"\1 is unchanged", "structure", "keys"),
    GuardForm(
        "NOT_PRESENT_IN_GENERIC_DICT",
        r"not ___dict_contains\(('.*?'), (.*)\.__dict__\)",
        r"\1 not in \2.__dict__",
        "structure",
        "attribute",
    ),
    GuardForm(
        "DICT_CONTAINS DICT_NOT_CONTAINS",
        r"(not )?___dict_contains\((.*?), (.*)\)",
        r"\2 \1in \3",
        "structure",
        "member",
    ),
    GuardForm(
        "SET_CONTAINS SET_NOT_CONTAINS",
        r"(not )?set\.__contains__\((.*?), (.*)\)",
        r"\3 \1in \2",
        "structure",
        "member",
    ),
    GuardForm("HASATTR", r"(?:not )?hasattr\(.*\)", _SAME, "structure", "attribute"),
    GuardForm("SEQUENCE_LENGTH EMPTY_NN_MODULE_HOOKS_DICT", r"len\(.*\) == \d+", _SAME, "structure", "length"),
    GuardForm("SEQUENCE_LENGTH", r"not ([^ ]*)", r"len(\1) == 0", "structure", "length"),
    GuardForm("DICT_KEYS_MATCH", r"list\(dict\.keys\((.*)\)\)(\[\d+\])? == (.*)", r"list(\1)\2 == \3", "value", "keys"),
    GuardForm("MAPPING_KEYS_CHECK", r"list\((.*)\.keys\(\)\) == (.*)", r"list(\1) == \2", "structure", "keys"),
    GuardForm(
        "TUPLE_ITERATOR_LEN",
        r"___tuple_iterator_len\((.*)\) == (\d+)",
        r"\1 has \2 items left",
        "structure",
        "iterator",
    ),
    GuardForm(
        "RANGE_ITERATOR_MATCH COUNT_ITERATOR_MATCH",
        r"___normalize_\w+_iter\((.*)\) == (.*)",
        r"\1 stands at \2",
        "structure",
        "iterator",
    ),
    GuardForm("NONE_MATCH NOT_NONE_MATCH WEAKREF_ALIVE", r".* is (?:not )?None", _SAME, "value", "none"),
    GuardForm("DISPATCH_KEY_SET_MATCH", r"(.*?)\.raw_repr\(\) == .*", r"\1 has the same keys", "type", "dispatch"),
    GuardForm(
        "TENSOR_MATCH", r"tensor '(.*)' dispatch key set mismatch.*", r"\1 has the same keys", "type", "dispatch"
    ),
    GuardForm("TENSOR_MATCH", r"tensor '(.*)' (dtype|device) .*mismatch.*", r"\1.\2 is the same", "tensor", "form"),
    GuardForm("TENSOR_MATCH", r"expected type of '(.*)' to be .*", r"type(\1) is the same class", "type", "class"),
    GuardForm(
        "COW_TENSOR_MATCH",
        r"_+cow_tensor_matches\((.*), (\w+)\)",
        r"whether \1 is a lazy clone is \2",
        "tensor",
        "form",
    ),
    GuardForm(
        "DUAL_LEVEL",
        r".*forward_ad\._current_level == (.*)",
        r"the level of forward-mode AD is \1",
        "global",
        "transform",
    ),
    GuardForm(
        "FUNCTORCH_STACK_MATCH",
        r".*compare_functorch_state\(.*",
        "the same torch.func transforms are on",
        "global",
        "transform",
    ),
    GuardForm(
        "AUTOGRAD_SAVED_TENSORS_HOOKS",
        r".*top_saved_tensors_hooks ids .*",
        "the saved-tensor hooks are the same",
        "global",
        "saved_hooks",
    ),
    GuardForm(
        "TENSOR_SUBCLASS_METADATA_MATCH DTENSOR_SPEC_MATCH OPAQUE_OBJ_GUARD_FN_MATCH",
        r"_+(?:check_metadata|dtensor_spec|check_opaque_guard_fn)_\d.*",
        "the metadata of a tensor subclass or an opaque object is the same",
        "other",
        "subclass",
    ),
    GuardForm(
        "TORCH_FUNCTION_STATE",
        r"_*check_torch_function_mode_stack\(.*",
        "the same torch function modes are on",
        "global",
        "function_mode",
    ),
    GuardForm(
        "DEFAULT_DEVICE", r"utils_device\.CURRENT_DEVICE == (.*)", r"the default device is \1", "global", "device"
    ),
    GuardForm(_SETTINGS, r"GLOBAL_STATE changed: (.*)", r"\1 is the same", "global", "setting"),
    GuardForm(_SETTINGS, r"___check_global_state\(.*", "torch's global state is the same", "global", "setting"),
    GuardForm("EQUALS_MATCH", r".*__(?:math|numpy)_isnan\((.*?)\)+", r"\1 is NaN", "value", "constant"),
    GuardForm(
        "EQUALS_MATCH BOOL_MATCH CONSTANT_MATCH CONSTANT_SUBCLASS_MATCH NAME_MATCH",
        r".* == .*",
        _SAME,
        "value",
        "constant",
    ),
    GuardForm("DUPLICATE_INPUT", r"\S+ is \S+", _SAME, "identity", "aliasing"),
)
"""The first that fits counts. `SHAPE_ENV` is left to `guard_text.py`, which makes expressions of its guards."""
_COMPILED = [(re.compile(form.pattern), form) for form in FORMS]


def form_of_guard(code: str) -> tuple[str, GuardForm | None]:
    """A guard's code in the user's terms, and its kind."""
    code = code[:1000]
    for pattern, form in _COMPILED:
        if match := pattern.fullmatch(code):
            return match.expand(form.text)[:400], form
    return code[:400], None
