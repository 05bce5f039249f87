import pytest

from policies import packing
from policies.controls import Control, recognise
from policies.documents import allow, document, size
from tests.support.files import environment

MIXED = {
    Control("pause", "wiki"),
    Control("pause", "wiki", "6b37a1c0e4"),
    Control("pause", "docs", "6b37a1c1ff"),
    Control("pause-writes", "docs", "6b37a1c200"),
    Control("revoked", "a", "2027-01-31T14:00:00Z"),
    Control("revoked", "b", "2027-01-31T14:30:00Z"),
    Control("revoked", "c", "2027-01-31T14:31:00Z"),
}


def test_packing_keeps_every_control_and_each_pauses_id():
    assert set(packing.unpack(packing.pack(MIXED))) == MIXED


def test_a_packed_policy_that_was_changed_is_not_ours():
    first, *rest = packing.pack(MIXED)["Statement"]
    for changed in first | {"Effect": "Allow"}, first | {"Sid": "All"}, allow("", "*", "*"):
        assert packing.unpack(document(changed, *rest)) == []


def test_squeezing_joins_the_closest_revocations_at_the_later_time_and_no_others():
    assert packing.squeezed(MIXED, size(packing.pack(MIXED))) == MIXED
    squeezed = packing.squeezed(MIXED, size(packing.pack(MIXED)) - 1)
    assert squeezed - MIXED == {Control("revoked", "b", "2027-01-31T14:31:00Z")}


@pytest.mark.parametrize("name", ["pause", "revoked", "quarantine.wiki"])
def test_a_policy_with_no_statement_is_no_control(name):
    assert recognise(environment(orgs={"acme": {}}), "acme", name, document()) is None
