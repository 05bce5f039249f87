"""The orgs that the shared deploy has beside those of test.yaml.

There is one for each selected test that is marked `deployed_org`. Each slows every deploy and every
`ops verify`, so they are for tests that run Pulumi on their org, or need what only a deploy does.
"""

import copy
import secrets

import pytest
import yaml

from tests.support.orgs import DEFAULT_SETTINGS

PREFIX = "pool-"


class Pool:
    def __init__(self, tests):
        self.orgs = {}
        self._org_by_test = {}
        for test in tests:
            if mark := test.get_closest_marker("deployed_org"):
                # At random, because a kept deploy still has the orgs of earlier runs.
                name = PREFIX + secrets.token_hex(3)
                self.orgs[name] = copy.deepcopy(DEFAULT_SETTINGS | mark.kwargs)
                self._org_by_test[test.nodeid] = name

    def added_to(self, text):
        """The text of an environment file, with the pool's orgs."""
        file = yaml.load(text, yaml.BaseLoader)
        file["orgs"].update(self.orgs)
        return yaml.safe_dump(file, sort_keys=False)

    def take(self, test):
        if test.nodeid not in self._org_by_test:
            pytest.fail(f"The pool has no org left for {test.nodeid}: it holds one for each marked test.")
        return self._org_by_test.pop(test.nodeid)
