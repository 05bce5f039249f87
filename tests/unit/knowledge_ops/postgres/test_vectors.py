"""Our tokens and checksums are those that the knowledge package computes."""

import json

from blueprint.tenants import fold
from knowledge_ops.postgres.ledger import Migration
from knowledge_ops.postgres.profiles.knowledge import tokens
from tests.support.estate import DATA

VECTORS = json.loads((DATA / "knowledge-vectors.json").read_text())


def test_the_shared_vectors_match():
    for case in VECTORS["keys"]:
        assert tokens.sign(case["claims"], VECTORS["secret"]) == case["token"]
        assert tokens.token_hash(case["token"]) == case["token_hash"]
        assert (case["input_tid"] and fold(case["input_tid"])) == case["claims"].get("tid")
    assert [Migration("x", case["sql"]).checksum for case in VECTORS["checksums"]] == [
        case["checksum"] for case in VECTORS["checksums"]
    ]
