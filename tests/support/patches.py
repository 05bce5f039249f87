"""Where tests reach inside `ops`: its clock, its clients, its waits and its runner."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from botocore.stub import Stubber

from knowledge_ops.aws.session import Aws
from knowledge_ops.runtime import runner
from knowledge_ops.runtime.audit.recorder import Recorder
from knowledge_ops.runtime.clock import Clock

KILLED = 137


def days_later(days):
    return patch.object(Clock, "now", lambda _: datetime.now(UTC) + timedelta(days))


@contextmanager
def impatient():
    """A failing KMS call is given up on sooner, and a dead run's lock lapses at once."""
    with (
        patch("knowledge_ops.operations.rotation.kinds.kms.ATTEMPTS", 2),
        patch("knowledge_ops.runtime.lease.has_lapsed", return_value=True),
    ):
        yield


@contextmanager
def stubbing(estate, service, *operations):
    """Yields a Stubber for operations that moto lacks. They are checked against botocore's model alone."""
    stub = estate.client(service, keys={"AccessKeyId": "stubbed"})
    real_client = Aws.client

    def client(aws, name, *arguments, **options):
        found = real_client(aws, name, *arguments, **options)
        if name == service:
            for operation in operations:
                setattr(found, operation, getattr(stub, operation))
        return found

    with Stubber(stub) as stubber, patch.object(Aws, "client", client):
        yield stubber


@contextmanager
def killed_after(count):
    """Ends the run after this many steps, with no chance to record anything."""
    real_results_of = runner.results_of
    lock = threading.Lock()
    steps_left = count

    def do_or_die(step):
        nonlocal steps_left
        with lock:
            if steps_left:
                yield from real_results_of(step)
                steps_left -= 1
            if not steps_left:
                raise SystemExit(KILLED)

    with (
        patch.object(runner, "results_of", do_or_die),
        patch.object(Recorder, "end", side_effect=SystemExit(KILLED)),
    ):
        yield
