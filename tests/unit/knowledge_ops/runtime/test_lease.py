from unittest.mock import patch

import pytest

from blueprint.errors import OpsError
from knowledge_ops.runtime import lease

KEY = lease.key_of("rotation")


def write_lock(deployment, body):
    deployment.aws.s3().put_object(Bucket=deployment.env.names.bucket(), Key=KEY, Body=body)


def locks(deployment):
    return deployment.aws.s3().list_objects_v2(Bucket=deployment.env.names.bucket(), Prefix=KEY)["KeyCount"]


def test_a_dead_runs_lock_is_taken_once_it_lapses(deployment):
    write_lock(deployment, b"dead")
    with lease.held(deployment, "rotation", "refuse") as check:
        check()
        assert deployment.clock.slept >= lease.LAPSE_SECONDS - 1
    assert locks(deployment) == 0


def test_a_lock_that_is_renewed_is_left_alone(deployment, monkeypatch):
    write_lock(deployment, b"alive")
    sleep = deployment.clock.sleep

    def renewed_while_we_sleep(seconds):
        sleep(seconds)
        write_lock(deployment, b"still alive")

    monkeypatch.setattr(deployment.clock, "sleep", renewed_while_we_sleep)
    with pytest.raises(OpsError, match="is running"), lease.held(deployment, "rotation", "refuse"):
        pass
    assert deployment.clock.slept <= 1
    assert locks(deployment) == 1


@pytest.mark.parametrize("when_busy", ["wait", "take over"])
def test_a_live_holder_is_waited_for_within_a_bound_and_only_a_leak_takes_over(deployment, when_busy):
    write_lock(deployment, b"alive")
    with patch.object(lease, "has_lapsed", return_value=False), patch.object(lease, "POLL_SECONDS", 5):
        try:
            with lease.held(deployment, "rotation", when_busy):
                assert (when_busy, deployment.clock.slept) == ("take over", 5 + lease.LAPSE_SECONDS)
        except OpsError:
            assert (when_busy, deployment.clock.slept) == ("wait", lease.WAIT_SECONDS)


def test_a_holder_that_could_not_renew_stops_and_leaves_the_lock(deployment):
    with lease.held(deployment, "rotation", "refuse") as check:
        deployment.clock.sleep(lease.LAPSE_SECONDS)
        with pytest.raises(OpsError, match="could not be kept"):
            check()
    assert locks(deployment) == 1
