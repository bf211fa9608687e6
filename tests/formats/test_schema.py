import json
import zipfile
from pathlib import Path

import jsonschema
import pytest

from compdbg.model.codec import to_json
from tests.formats.runs import any_run
from tests.formats.schema import PUBLISHED, schema
from tests.formats.typescript import GENERATED, typescript

VALIDATOR = jsonschema.Draft202012Validator(json.loads(PUBLISHED.read_text()))


def without_prose(value):
    if isinstance(value, dict):
        return {key: without_prose(item) for key, item in value.items() if (key, type(item)) != ("description", str)}
    return [without_prose(item) for item in value] if isinstance(value, list) else value


def test_the_published_schema_is_that_of_the_model():
    VALIDATOR.check_schema(VALIDATOR.schema)
    assert without_prose(VALIDATOR.schema) == without_prose(schema()), "run `make generate`"


def test_the_viewers_types_are_those_of_the_model():
    assert GENERATED.read_text() == typescript(), "run `make generate`"


def test_whatever_is_written_follows_it():
    for seed in range(40):
        VALIDATOR.validate(json.loads(json.dumps(to_json(any_run(seed)))))


def test_a_bundle_of_the_first_release_follows_it():
    with zipfile.ZipFile(Path(__file__).with_name("version1.compdbg")) as archive:
        VALIDATOR.validate(json.loads(archive.read("recording.json")))


@pytest.mark.parametrize(
    "data",
    [{}, {"origin": 1}, {"origin": "log", "compiles": [{"id": "0/0", "function": "f", "example": {"k": 0.5}}]}],
)
def test_it_rejects_what_is_never_written(data):
    assert not VALIDATOR.is_valid(data)
