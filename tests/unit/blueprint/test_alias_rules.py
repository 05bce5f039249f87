from blueprint import alias_rules
from tests.support.files import environment


def test_chains_and_uris_resolve_from_python():
    aliases = {"secrets": {"a": "b", "b": "c"}, "buckets": {"older": "old/docs", "old/docs": "acme/wiki"}}
    env = environment(orgs={"acme": {"projects": ["wiki"]}}, aliases=aliases)
    assert alias_rules.resolve(env, "a") == "c"
    for uri in "s3://older/wiki/a b", "s3://old/docs/wiki/a b":
        assert (
            alias_rules.resolve(env, uri)
            == "s3://example-knowledge-prod/.hasna/knowledge/orgs/acme/projects/wiki/wiki/a b"
        )
