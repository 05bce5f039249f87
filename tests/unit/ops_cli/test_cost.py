"""`ops cost`, against sums worked from the price table."""

import csv
import io
from datetime import UTC, datetime
from decimal import Decimal

import boto3
import pytest
import yaml
from moto.s3.models import s3_backends

from blueprint.names import project_prefix
from knowledge_ops.operations.cost import prices
from tests.support.estate import run_ops
from tests.support.files import as_file, environment
from tests.support.mock_account import publish

TABLE = yaml.load(prices.LIST.read_text(), yaml.BaseLoader)
PRICE = {name: Decimal(amount) for name, amount in TABLE["us-east-1"].items()}
STORAGE_ONLY = {
    "buckets": {"copied": {"replicate_to": "us-west-2"}},
    "orgs": {"acme": {"bucket": "copied", "key_generation": 2}, "globex": {}, "gone": {"offboarded": True}},
}
SERVICE = {
    "buckets": {"default": {"replicate_to": "us-west-2"}},
    "orgs": {"acme": {"projects": {"wiki": {"service_accounts": ["indexer"]}}}},
    "network": {"nat_gateways": 1},
    "database": {"storage_gb": 50, "schemas": {"knowledge": {"migrations": "m.json"}}},
    "service": {
        "domain": "k.example.com",
        "hosted_zone_id": "Z1",
        "image": "example.com/a:1",
        "guarded_image": "example.com/b:1",
        "min_tasks": 3,
    },
    "alerts": {"emails": ["a@example.com"]},
}


@pytest.fixture
def cost(tmp_path):
    (tmp_path / "stacks").mkdir()

    def run(settings, *options, status=0):
        (tmp_path / "stacks/prod.yaml").write_text(as_file(**settings))
        return run_ops("cost", "--env=prod", *options, folder=tmp_path, status=status)

    return run


def test_storage_alone_costs_its_keys_and_three_secrets(cost):
    found = cost(STORAGE_ONLY, "--json").json
    shared = 3 * PRICE["secret_month"]
    assert found["monthly_usd"] == float((4 + 1 + 1) * PRICE["kms_key_month"] + shared)
    assert [(org["org"], org["own_usd"], org["share_usd"]) for org in found["orgs"]] == [
        ("acme", float(4 * PRICE["kms_key_month"]), float(shared / 2)),
        ("globex", float(PRICE["kms_key_month"]), float(shared / 2)),
        ("gone", float(PRICE["kms_key_month"]), 0),
    ]
    said = cost(STORAGE_ONLY).err
    assert TABLE["date"] in said
    assert "stand in for us-west-2" in said
    assert "Left out: objects in S3" in said


def test_a_service(cost):
    hourly = {
        "db.t4g.medium_multi_az_hour": 1,
        "nat_gateway_hour": 1,
        "public_address_hour": 1 + 2,  # The NAT gateway's, and the load balancer's.
        "t4g.nano_hour": 1,
        "load_balancer_hour": 1,
        "fargate_cpu_hour": 3,  # Three tasks, of two containers with half a core and 1 GB.
        "fargate_gb_hour": 6,
    }
    monthly = {
        "kms_key_month": 2 + 1,
        "secret_month": 3 + 6 + 1 + 1 + 1,  # Metadata, logins, the signing key, the master and the indexer.
        "rds_multi_az_gb_month": 50,
        "disk_gb_month": 8,
        "firewall_month": 1,
        "firewall_rule_month": 1,
        "alarm_month": 4 + 3 + 1 + 1 + 2,  # The service, the database, the replica, quotas, and scaling.
        "dashboard_month": 1,
        "metric_month": 2 * 4 + 1,  # The rules for acme and for the workspace, and quotas.
    }
    by_hand = sum(730 * count * PRICE[name] for name, count in hourly.items())
    by_hand += sum(count * PRICE[name] for name, count in monthly.items())
    found = cost(SERVICE, "--json").json
    assert found["monthly_usd"] == pytest.approx(float(by_hand), abs=0.02)
    assert found["orgs"][0]["monthly_usd"] == pytest.approx(found["monthly_usd"], abs=0.02)


def test_the_projects_own_prices_win_however_the_file_was_saved(cost, tmp_path):
    before = cost(STORAGE_ONLY, "--json").json["monthly_usd"]
    (tmp_path / "prices.yaml").write_bytes(b"\xef\xbb\xbfus-west-2:\r\n  kms_key_month: $1.50\r\n")
    found = cost(STORAGE_ONLY, "--json").json
    assert found["monthly_usd"] == before + 2 * 0.5
    assert found["regions_at_other_prices"] == []
    assert "no use for kms_key_month in us-west-2" in cost({}).err


def test_the_probes_orgs_share_nothing(cost):
    orgs = {name: {"projects": ["p"]} for name in ("acme", "a", "b")}
    found = cost({"orgs": orgs, "probe": ["a/p", "b/p"]}, "--json").json
    assert {org["org"]: org["share_usd"] for org in found["orgs"]} == {"acme": 1.2, "a": 0, "b": 0}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("us-east-1:\n  kms_key: 1", ":2: there is no price 'kms_key'. Did you mean kms_key_month"),
        ("us-east-1:\n  secret_month: 0,40", "'0,40' is not a price"),
        ("us-east-1: {secret_month: -1}", "'-1' is not a price"),
        ("us-east-1: {secret_month: NaN}", "'NaN' is not a price"),
        ("us-east-1: {secret_month: 1, secret_month: 2}", "given twice"),
        ("secret_month: 1", "write a region"),
        ("- 1", "write a region"),
    ],
)
def test_a_mistake_in_them_is_named(cost, tmp_path, text, cause):
    (tmp_path / "prices.yaml").write_text(text)
    assert cause in cost({}, status=2).err


def test_own_prices_that_cannot_be_reached_are_not_taken_for_none(cost, tmp_path):
    (tmp_path / "prices.yaml").symlink_to("elsewhere.yaml")
    assert "prices.yaml" in cost(STORAGE_ONLY, status=1).err


def test_a_class_with_no_price_is_never_free(cost, tmp_path):
    settings = SERVICE | {"database": SERVICE["database"] | {"instance_class": "db.x9.large"}}
    assert "no price for db.x9.large_multi_az_hour" in cost(settings, status=2).err
    (tmp_path / "prices.yaml").write_text("us-east-1: {db.x9.large_multi_az_hour: 1}")
    assert "730.00" in cost(settings).out


def test_a_version_is_billed_from_its_write_to_the_end_of_the_month(aws, cost, tmp_path):
    (tmp_path / "prices.yaml").write_text("us-east-1: {s3_gb_month: 1024}")
    settings = {"orgs": {"007": {"projects": ["wiki"]}, "other": {}}}
    env = environment(**settings)
    publish(env)
    bucket = env.names.bucket()
    for name, day in {"before": (3, 1), "half": (4, 16), "after": (5, 1)}.items():
        key = f"{project_prefix('007', 'wiki')}wiki/{name}"
        boto3.client("s3", env.region).put_object(Bucket=bucket, Key=key, Body=b"x" * 2**20)
        stored = s3_backends[env.account_id]["aws"].get_object(bucket, key)
        stored.last_modified = datetime(2026, *day, tzinfo=UTC).replace(tzinfo=None)

    row, other = csv.DictReader(io.StringIO(cost(settings, "--actual", "--month=2026-04", "--csv").out))
    assert (row["org"], row["first_day"], row["last_day"]) == ("'007", "2026-04-01", "2026-04-30")
    assert (int(row["stored_bytes"]), row["gb_months"], row["storage_usd"]) == (2 * 2**20, "0.001465", "1.50")
    assert Decimal(row["total_usd"]) - Decimal(other["total_usd"]) == Decimal(row["storage_usd"])
    assert "has not begun" in cost(settings, "--actual", "--month=2999-01", status=2).err
    assert "not a month" in cost(settings, "--actual", "--month=April", status=2).err
