import random

import pytest

from blueprint.storage import AREAS
from policies import lifecycle
from tests.support.files import environment


@pytest.mark.parametrize("seed", range(50))
def test_expiry_rules_never_overlap_and_give_the_days_asked_for(seed):
    rng = random.Random(seed)
    names = ["a", "a2", "a-b", "logs", "projects"]

    def retention():
        return {area: rng.choice([1, 30, 400, "keep"]) for area in rng.sample(AREAS, rng.randrange(4))}

    default = retention()
    orgs = {
        org: {
            "retention": retention(),
            "projects": {name: {"retention": retention()} for name in rng.sample(names, 3)},
        }
        for org in rng.sample(names, 4)
    }
    rules = lifecycle.rules(environment(buckets={"default": {"retention": default}}, orgs=orgs))["default"]
    for org, settings in orgs.items():
        for project, own in settings["projects"].items():
            for area in AREAS:
                asked = (default | settings["retention"] | own["retention"]).get(area, "keep")
                key = f".hasna/knowledge/orgs/{org}/projects/{project}/{area}/file"
                hits = [
                    rule.expire_days for rule in rules if rule.expire_days and key.startswith(rule.prefix)
                ]
                assert hits == ([] if asked == "keep" else [asked])
