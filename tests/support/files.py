"""The smallest valid environment, as settings and as the text of a file."""

import yaml

from blueprint.environment import Environment

BASE = {
    "name": "prod",
    "namespace": "example",
    "account_id": "123456789012",
    "region": "us-east-1",
    "authority_id": "a",
    "principals": {"admins": ["sso:Admin"]},
}

HEAD = """namespace: example
account_id: 012345678901
region: us-east-1
authority_id: a
principals: {admins: ["sso:Admin"]}
"""


def as_file(**settings):
    """The text of a prod.yaml for `environment(**settings)`."""
    return yaml.safe_dump({key: value for key, value in (BASE | settings).items() if key != "name"})


def environment(**settings):
    return Environment.model_validate(BASE | settings)
