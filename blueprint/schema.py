"""The environment file's JSON Schema, with the short forms that the loader also accepts."""

from typing import Any

from blueprint.environment import Environment

LIST_OR_MAPPING = {"Org": ["projects"], "Project": ["service_accounts"], "Adopt": ["buckets", "secrets"]}


def for_editors() -> dict[str, Any]:
    """The schema that `ops schema` prints and `ops init` writes."""
    schema = Environment.model_json_schema()
    for section, keys in LIST_OR_MAPPING.items():
        for key in keys:
            mapping = schema["$defs"][section]["properties"][key]
            mapping |= {"type": ["object", "array"], "items": {"type": "string"}}
    # An editor reads an unquoted account id as a number.
    schema["properties"]["account_id"]["type"] = ["string", "integer"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema
