"""The shared deploy, and the fixtures that keep tests independent on it.

The orgs of tests/data/test.yaml are for reading, for calls that are refused, and for objects that no test
counts. A test that changes an org asks for `org` or `tenant`. One that changes what all orgs share puts it
back, even when it fails.
"""

import os
from contextlib import nullcontext
from pathlib import Path

import pytest

from knowledge_ops.sandbox.gateway import running
from tests.support import adopted
from tests.support.controls import lift_controls
from tests.support.credentials import forget_unfinished_rotations, restore_shared_credentials
from tests.support.estate import DATA, Estate
from tests.support.gateway import Customer, GuardedServer
from tests.support.orgs import temporary_org
from tests.support.pool import Pool


@pytest.fixture(scope="session")
def pool(request):
    return Pool(request.session.items)


@pytest.fixture(scope="session")
def estate(request, tmp_path_factory, pool):
    """The shared deploy. KEEP_ESTATE=DIR leaves it running there, and a later run adds only its own orgs."""
    kept = os.environ.get("KEEP_ESTATE")
    estate = Estate(Path(kept or tmp_path_factory.mktemp("estate")))
    try:
        if not estate.sandbox.server():
            estate.create(pool.added_to((DATA / "test.yaml").read_text()))
            adopted.create(estate)
            estate.sandbox.up(estate.env)
        elif pool.orgs:
            estate.file.write_text(pool.added_to(estate.file.read_text()))
            estate.sandbox.up(estate.env)
        estate.sandbox.control("awkward", seed=request.config.getoption("awkward"))
        yield estate
    finally:
        if not kept:
            estate.sandbox.down()


@pytest.fixture
def org(request, estate, pool):
    """The name of an org that no other test has had.

    The mark `own_org` gives its settings, as the environment file spells them. By default it has the project
    `wiki`, in the bucket `older`. With the mark `deployed_org` instead, it comes from the pool.
    """
    if request.node.get_closest_marker("deployed_org"):
        source = nullcontext(pool.take(request.node))
    else:
        mark = request.node.get_closest_marker("own_org")
        source = temporary_org(estate, mark.kwargs if mark else {})
    with source as name:
        yield name
        lift_controls(estate, [name])


@pytest.fixture
def tenant(estate, org):
    """The project `wiki` of the test's own org."""
    return estate.tenant(f"{org}/wiki")


@pytest.fixture
def look_alike(estate, org):
    """The project `wiki` of another org in the same bucket, whose name starts with that of the test's own."""
    with temporary_org(estate, {"bucket": estate.env.orgs[org].bucket}, name=f"{org}2") as name:
        yield estate.tenant(f"{name}/wiki")


@pytest.fixture
def awkward(request, estate):
    estate.sandbox.control("awkward", seed=1)
    yield
    estate.sandbox.control("awkward", seed=request.config.getoption("awkward"))


@pytest.fixture
def forgets_unfinished_rotations(estate):
    """For a test whose rotation may fail or be killed, which the next one would resume."""
    yield
    forget_unfinished_rotations(estate)


@pytest.fixture
def restores_credentials(estate):
    """For a test that changes the database logins, the signing key or every org's API keys."""
    yield
    restore_shared_credentials(estate)


@pytest.fixture
def restores_all_orgs(estate, restores_credentials):
    """For a test that pauses with `--all`."""
    yield
    lift_controls(estate, estate.env.orgs)


@pytest.fixture(scope="module")
def guarded_server():
    with GuardedServer.running() as server:
        yield server


@pytest.fixture(scope="module")
def gateway(estate, guarded_server, tmp_path_factory):
    """One for the tests of a file, with a stand-in for the package's server behind it."""
    log = tmp_path_factory.mktemp("gateway") / "log"
    options = (f"--guarded-port={guarded_server.port}", "--trusted-proxy=127.0.0.1")
    with running(estate.sandbox, estate.env, log, *options) as found:
        yield found


@pytest.fixture
def customer(estate, gateway, tenant):
    """A holder of a key for the test's own project."""
    return Customer.issued(estate, gateway, tenant.name)


@pytest.fixture(scope="module")
def second_gateway(estate, tmp_path_factory):
    """Another task of the same service."""
    with running(estate.sandbox, estate.env, tmp_path_factory.mktemp("gateway") / "log") as process:
        yield process


@pytest.fixture
def neighbour(estate, gateway, look_alike):
    """A customer of another org."""
    return Customer.issued(estate, gateway, look_alike.name)
