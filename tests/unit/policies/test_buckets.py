from policies import buckets
from policies.documents import size
from tests.support.files import environment


def test_the_bucket_policy_has_the_same_size_for_2_and_2000_orgs():
    envs = [
        environment(orgs={f"org{n}": {"projects": ["wiki"]} for n in range(count)}) for count in (2, 2000)
    ]
    assert len({size(buckets.tenant_bucket(env, env.home_bucket("default"))) for env in envs}) == 1
