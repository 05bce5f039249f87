"""What `ops validate` says of an environment file."""

import pytest

from blueprint import loader
from blueprint.errors import InputError
from tests.support.estate import ROOT, run_ops
from tests.support.files import HEAD


def errors(file, text):
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return run_ops("validate", "--env", "dev", folder=file.parent.parent, status=2).err


@pytest.mark.parametrize("name", ["dev", "staging", "prod"])
def test_the_examples_are_valid(name):
    assert run_ops("validate", "--env", name, "--json", folder=ROOT).json[0]["limit"] == 1000


def test_all_errors_come_at_once_with_line_key_and_fix(file):
    said = errors(file, HEAD + "orgs:\n  Acme: {}\n  b: {projcts: [x]}\n  b: {}\n").splitlines()
    assert said[0].startswith("stacks/dev.yaml:7: orgs.Acme: ") and "lower-case" in said[0]
    assert said[1] == "stacks/dev.yaml:8: orgs.b.projcts: unknown key. Did you mean projects?"
    assert said[2].startswith("stacks/dev.yaml:9: orgs.b: this key is also on line 8")


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join(['*' + a] * 9)}]\n" for a, b in zip("abcdefghi", "bcdefghij", strict=True)
)

LOCK = "buckets: {default: {object_lock: {mode: governance, days: 30}, retention: {logs: 7}}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            HEAD.replace("sso:Admin", "arn:aws:sts::012345678901:assumed-role/ops/me"),
            "write arn:aws:iam::012345678901:role/ops",
        ),
        (HEAD + f"orgs: {{{'o' * 50}: {{}}}}", "over the limit of 64"),
        (HEAD + LOCK, "shorter than the lock"),
        (HEAD + "orgs: {a: {bucket: eu}}", "`buckets` has no 'eu'"),
        (HEAD + "orgs: {a: {projects: {x: {tenant_id: t}, y: {tenant_id: t}}}}", "same tenant id"),
        (HEAD + "aliases: {secrets: {a: b, b: a}}", "circle"),
        (HEAD + "aliases: {secrets: {a: c, b: c}}", "also points at c"),
        (HEAD + "aliases: {secrets: {a: example/knowledge/dev/rds}}", "the deploy owns"),
        (HEAD + "aliases: {buckets: {old: nobody/wiki}}", "has no org 'nobody'"),
        (
            HEAD + "orgs: {a: {projects: [x, y]}}\naliases: {buckets: {old: a/x, old/sub: a/y}}",
            "lies inside old",
        ),
        (
            HEAD + "database: {subnet_ids: [subnet-a, subnet-b], schemas: {knowledge: {migrations: m.json}}}",
            "export-migrations",
        ),
        (HEAD + "orgs:\n\ta: {}", "spaces, not tabs"),
        (HEAD.encode() + b"# caf\xe9\n", "save the file as UTF-8"),
        ("", "expected settings"),
        (HEAD.replace(": ", ":\xa0", 1), "no-break space on line 1"),
        (BOMB, "aliases expanded"),
        ("a: " + "[" * 100, "nested more than 32"),
        (HEAD + "#" * 2**24, "over 16 MB"),
    ],
    ids=lambda value: value[-25:],
)
def test_bad_input_is_refused_with_its_cause(file, text, message):
    assert message in errors(file, text)


@pytest.mark.parametrize(
    "slip", ["queues:\n\t- import\n", "<<<<<<< HEAD\norgs: [\n=======\n", "tags: {a: \xe9\n"]
)
def test_a_slip_elsewhere_in_the_file_does_not_hide_where_it_is_deployed(tmp_path, slip):
    file = tmp_path / "prod.yaml"
    file.write_bytes(f"{slip}{HEAD}app: notes\norgs:\n  region: {{}}\n".encode("latin-1"))
    assert loader.locate(file).names.stem == "example-notes-prod"


@pytest.mark.parametrize("line", ["\tapp: notes", "app notes", "app: a\n=======\napp: b"])
def test_a_slip_in_the_location_is_never_guessed_at(tmp_path, line):
    file = tmp_path / "prod.yaml"
    file.write_text(f"{HEAD}{line}\nqueues:\n\t- import\n")
    with pytest.raises(InputError, match="not valid YAML"):
        loader.locate(file)
