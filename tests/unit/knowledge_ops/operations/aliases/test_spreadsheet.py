"""`ops alias import`."""

import pytest
import yaml

from tests.support.estate import run_ops

CSV = "kind,legacy,canonical\nsecret,prod/a,example/k/a\nbucket,010/né,acme/wiki\n"


@pytest.mark.parametrize(
    "data",
    [
        CSV.encode(),
        f"Old names,,\n\n{CSV}".encode(),
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace(",", "\t").encode("utf-16"),
        (
            "sep=;\n"
            + CSV.replace(",", " ; ")
            .title()
            .replace("Prod/A", "prod/a")
            .replace("Example/K/A", "example/k/a")
            .replace("Né", "né")
            .replace("Acme/Wiki", "acme/wiki")
        ).encode(),
        "canonical,legacy,note\nexample/k/a,prod/a,x\n,,\nacme/wiki,s3://010/né/\n".encode(),
    ],
)
def test_a_csv_as_people_save_it_gives_the_same_yaml(tmp_path, data):
    (tmp_path / "a.csv").write_bytes(data)
    printed = yaml.load(run_ops("alias", "import", tmp_path / "a.csv").out, yaml.BaseLoader)
    assert printed == {"aliases": {"secrets": {"prod/a": "example/k/a"}, "buckets": {"010/né": "acme/wiki"}}}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a,b\n", "must name the columns"),
        (b"legacy,canonical\nold,acme/wiki\n", "a.csv:2: is 'old' a secret or a bucket"),
        (CSV.encode() + b"secret,prod/a,other\n", "a.csv:4: prod/a already points"),
        (CSV.encode("cp1252"), "save it as CSV UTF-8"),
    ],
)
def test_an_ambiguous_csv_is_refused(tmp_path, data, message):
    (tmp_path / "a.csv").write_bytes(data)
    assert message in run_ops("alias", "import", tmp_path / "a.csv", status=2).err
