import json

import pytest
import yaml
from jsonschema import validate

from tests.support.estate import DATA, ROOT, run_ops


@pytest.mark.parametrize(
    "path", [*ROOT.glob("stacks/*.yaml"), DATA / "test.yaml"], ids=lambda path: path.name
)
def test_the_schema_for_editors_accepts_the_examples(path):
    validate(yaml.safe_load(path.read_text()), json.loads(run_ops("schema").out))
