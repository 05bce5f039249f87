"""What the program registers for `network`, `service` and `alerts`, on Pulumi's mocks."""

import json

import pytest

from blueprint import loader
from blueprint.resources import resources_of
from infra.inputs import DatabaseInputs, Inputs
from infra.program import build
from knowledge_ops.gateway import guarded, server
from knowledge_ops.operations.deploys.inventory import Inventory
from policies import guardrails
from tests.support.estate import DATA
from tests.support.files import environment
from tests.support.hosting import EXISTING, hosted
from tests.support.mock_stack import run_on_mocks

EVERYTHING = loader.load(DATA / "service.yaml")
CERTIFICATE = "arn:aws:acm:us-east-1:123456789012:certificate/1"


def built(env):
    layout = EVERYTHING.network.layout(["zone-a", "zone-b"]) if env.network else None
    database = DatabaseInputs("digest", None) if env.database else None
    return run_on_mocks(lambda: build(Inputs(env, database=database, network=layout)))


@pytest.fixture(scope="module")
def stack():
    return built(EVERYTHING)


def inputs_of(stack, token):
    [found] = stack.of_type(token).values()
    return found.inputs


@pytest.mark.parametrize(
    "env",
    [
        EVERYTHING,
        environment(network={"nat_gateways": 1}),
        environment(alerts={"emails": ["a@example.com"]}, queues=["import"]),
        environment(**hosted(certificate_arn=CERTIFICATE) | {"network": {"session_manager": False}}),
        environment(
            **hosted(hosted_zone_id=None, certificate_arn=CERTIFICATE) | {"network": {"existing": EXISTING}}
        ),
    ],
)
def test_the_list_of_resources_is_what_the_program_registers(env):
    registered = built(env).resources
    listed = resources_of(env)
    assert sorted(one.id for one in listed) == sorted(name for name in registered if "$" in name)
    for resource in listed:
        inputs = registered[resource.id].inputs
        assert inputs.get("region", "us-east-1") == resource.region
        if resource.is_a_thing:
            assert resource.kind in Inventory(None, env)._finders
        if resource.is_a_thing and resource.kind not in ("route association", "listener", "DNS record"):
            assert f"'{resource.name}'" in str(inputs), resource


def test_the_guardrails_pass_every_resource(stack):
    for name, found in stack.resources.items():
        resource = guardrails.Resource(f"urn:pulumi:test::project::{name}", found.inputs, found.protect)
        assert not any(rule(resource) for rule in (*guardrails.RULES, *guardrails.HOSTING_RULES)), name


def test_the_firewalls_log_has_only_refusals_and_no_key_or_search(stack):
    [logging] = stack.of_type("WebAclLoggingConfiguration").values()
    assert logging.inputs["loggingFilter"]["defaultBehavior"] == "DROP"
    hidden = str(logging.inputs["redactedFields"])
    assert all(field in hidden for field in ("authorization", "x-api-key", "queryString", "uriPath"))


def test_only_the_load_balancer_is_open_and_the_packages_server_is_on_loopback(stack):
    groups = {name.rpartition("::")[2]: one.inputs for name, one in stack.of_type(":SecurityGroup").items()}
    openings = {
        label: [
            (rule["toPort"], *rule.get("cidrBlocks", rule.get("securityGroups"))) for rule in group["ingress"]
        ]
        for label, group in groups.items()
    }
    assert openings == {
        "clients": [],
        "balancer": [(443, "0.0.0.0/0")],
        "tasks": [(8080, "id:balancer")],
        "database": [(5432, "id:clients")],
    }
    _, package = json.loads(inputs_of(stack, "TaskDefinition")["containerDefinitions"])
    assert {"name": "HOST", "value": "127.0.0.1"} in package["environment"]
    assert "portMappings" not in package
    assert "'sampledRequestsEnabled': True" not in str(inputs_of(stack, "WebAcl"))


def test_each_timeout_outlasts_the_one_inside_it(stack):
    idle = inputs_of(stack, "LoadBalancer")["idleTimeout"]
    assert guarded.REPLY_SECONDS < idle < server.IDLE_SECONDS
    assert inputs_of(stack, "TargetGroup")["deregistrationDelay"] > guarded.REPLY_SECONDS
    gateway, _ = json.loads(inputs_of(stack, "TaskDefinition")["containerDefinitions"])
    assert server.DRAIN_SECONDS < gateway["stopTimeout"] <= 120


def test_the_service_starts_after_the_file_is_published(stack):
    [service] = stack.of_type("aws:ecs/service:Service").values()
    assert set(stack.of_type("BucketObjectv2")) <= service.depends_on


def test_each_alarm_reaches_a_topic_of_its_own_region_that_has_a_subscriber():
    buckets = {"eu": {"region": "eu-west-1", "replicate_to": "eu-west-2"}}
    stack = built(
        environment(**hosted(), buckets=buckets, queues=["a"], alerts={"emails": ["a@example.com"]})
    )
    heard = {one.inputs["topic"]: one.inputs["region"] for one in stack.of_type("TopicSubscription").values()}
    assert sorted(heard.values()) == ["eu-west-1", "eu-west-2", "us-east-1"]
    alarms = [one.inputs for one in stack.of_type("MetricAlarm").values()]
    assert len(alarms) == 11
    for alarm in alarms:
        assert alarm.get("region", "us-east-1") in map(heard.get, alarm["alarmActions"])
    targets = [one.inputs for one in stack.of_type("EventTarget").values()]
    assert [heard[target["arn"]] for target in targets] == [target["region"] for target in targets]
    [rule] = inputs_of(stack, "BucketReplicationConfig")["rules"]
    assert rule["destination"]["metrics"] == {"status": "Enabled"}


def test_quota_alarm_watches_the_metric_that_the_gateway_publishes(stack):
    [alarm] = (
        one.inputs for one in stack.of_type("MetricAlarm").values() if one.inputs["name"].endswith("-quota")
    )
    assert (alarm["namespace"], alarm["metricName"]) == (EVERYTHING.names.metric_namespace, "MaxQuotaPercent")
    assert (alarm["threshold"], alarm["statistic"], alarm.get("dimensions")) == (80, "Maximum", None)
