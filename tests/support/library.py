"""Commands through the library, for tests that run two at once or stop one between its plan and its run."""

import os
from unittest.mock import patch

from knowledge_ops.runtime.deployment import Deployment


def as_kind(estate, kind="operators"):
    """A block in which the library finds the sandbox, as `ops` does."""
    return patch.dict(os.environ, estate.environ(kind))


def open_deployment(estate):
    return Deployment.open(estate.env)
