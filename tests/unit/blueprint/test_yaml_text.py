"""YAML as people type and save it."""

import pytest

from blueprint import loader, yaml_text
from blueprint.errors import InputError
from tests.support.files import HEAD


def test_values_mean_what_was_typed(file):
    file.write_text(HEAD + "orgs: {no: , on: {}, 010: {projects: [1e3, null-ish, yes]}}")
    env = loader.load(file)
    assert (env.account_id, list(env.orgs), list(env.orgs["010"].projects)) == (
        "012345678901",
        ["no", "on", "010"],
        ["1e3", "null-ish", "yes"],
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_anchors_merges_boms_crlf_and_empty_sections_work(file, encoding):
    text = HEAD + (
        "buckets:\naliases:\norgs:\n  a: &plan {projects: [wiki], retention: {logs: 9}}\n  b: {<<: "
        "*plan, projects: [docs]}\n"
    )
    file.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    org = loader.load(file).orgs["b"]
    assert (list(org.projects), org.retention) == (["docs"], {"logs": 9})


def test_the_first_merged_mapping_wins_and_own_keys_win_over_all(file):
    file.write_text("a: &a {x: 1, y: 1}\nb: &b {x: 2, y: 2, z: 2}\nc: {y: 3, <<: [*a, *b]}\n")
    assert yaml_text.read(file).value["c"] == {"x": "1", "y": "3", "z": "2"}


def test_only_an_unquoted_null_is_empty(file):
    file.write_text("a:\nb: null\nc: 'null'\nd: ''\n---\n")
    assert yaml_text.read(file).value == {"a": None, "b": None, "c": "null", "d": ""}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: *c\n", ":2: *c has no anchor"),
        ("a: 1\n---\nb: 2\n", ":3: a second YAML document"),
        ("a: 1\n[b]: 2\n", ":2: a key must be plain text"),
        ("a: 1\n<<: text\n", ":2: `<<` merges mappings only"),
    ],
)
def test_a_refusal_names_its_line(file, text, message):
    file.write_text(text)
    with pytest.raises(InputError) as refusal:
        yaml_text.read(file)
    assert message in str(refusal.value)
