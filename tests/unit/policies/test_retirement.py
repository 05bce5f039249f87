"""The deny on a legacy name, and how it is added to a policy that is someone else's."""

from copy import deepcopy

import pytest

from policies import retirement
from policies.documents import allow, document
from policies.evaluator import Request, evaluate

ROLE = "arn:aws:iam::123456789012:role/r"
SECRET = "arn:aws:secretsmanager:us-east-1:123456789012:secret:old-AbCdEf"
THEIRS = {"Principal": {"AWS": ROLE}} | allow("Theirs", "s3:GetObject", "arn:aws:s3:::old/*")
DOCS = retirement.of_objects("old", "docs/")
LOGS = retirement.of_objects("old", "logs/")


def denies(denial, action, resource):
    """Whether the statement stops an admin."""
    admin = {"admin": document(allow("", "*", "*"))}
    return not evaluate(Request(ROLE, action, resource), admin, document(denial)).allowed


@pytest.mark.parametrize("action", ["GetSecretValue", "PutSecretValue", "UpdateSecret", "DeleteSecret"])
def test_a_retired_secret_cannot_be_read_changed_or_deleted(action):
    assert denies(retirement.of_secret(), f"secretsmanager:{action}", SECRET)


@pytest.mark.parametrize("action", ["GetResourcePolicy", "PutResourcePolicy", "DeleteResourcePolicy"])
def test_a_secrets_retirement_can_be_undone(action):
    assert not denies(retirement.of_secret(), f"secretsmanager:{action}", SECRET)


@pytest.mark.parametrize("action", ["GetObject", "GetObjectVersion", "PutObject", "DeleteObjectVersion"])
def test_a_retired_prefix_is_closed_and_its_neighbours_are_not(action):
    assert denies(DOCS, f"s3:{action}", "arn:aws:s3:::old/docs/a/b.md")
    assert not denies(DOCS, f"s3:{action}", "arn:aws:s3:::old/docs2/b.md")


def test_a_wildcard_in_a_prefix_is_only_text():
    denial = retirement.of_objects("old", "a*/")
    assert denies(denial, "s3:GetObject", "arn:aws:s3:::old/a*/page.md")
    assert not denies(denial, "s3:GetObject", "arn:aws:s3:::old/ab/page.md")


def test_a_retired_bucket_cannot_be_deleted_but_its_policy_can_be_changed():
    assert denies(DOCS, "s3:DeleteBucket", "arn:aws:s3:::old")
    assert not denies(DOCS, "s3:PutBucketPolicy", "arn:aws:s3:::old")
    assert not denies(DOCS, "s3:DeleteBucketPolicy", "arn:aws:s3:::old")


def test_the_sids_that_deployed_policies_hold_do_not_change():
    assert retirement.of_secret()["Sid"] == "OpsRetired"
    assert retirement.of_objects("old", "abc")["Sid"] == "OpsRetiredba7816bf8f01"


def test_retiring_is_idempotent_and_undoing_it_restores_their_policy():
    theirs = document(THEIRS) | {"Id": "theirs"}
    before = deepcopy(theirs)
    retired = retirement.switched(theirs, DOCS, retired=True)
    assert retired == before | {"Statement": [THEIRS, DOCS]}
    assert theirs == before
    assert retirement.switched(retired, DOCS, retired=True) == retired
    assert retirement.switched(retired, DOCS, retired=False) == before


def test_a_lone_statement_outside_a_list_is_kept():
    theirs = {"Version": "2012-10-17", "Statement": THEIRS}
    assert retirement.switched(theirs, DOCS, retired=True) == document(THEIRS, DOCS)


def test_a_name_without_a_policy_gets_one_and_loses_it_again():
    assert not retirement.is_retired(None, DOCS)
    retired = retirement.switched(None, DOCS, retired=True)
    assert retired == document(DOCS)
    assert retirement.switched(retired, DOCS, retired=False) is None


def test_two_prefixes_of_a_bucket_are_retired_apart():
    policy = retirement.switched(document(DOCS, LOGS), DOCS, retired=False)
    assert not retirement.is_retired(policy, DOCS)
    assert retirement.is_retired(policy, LOGS)
