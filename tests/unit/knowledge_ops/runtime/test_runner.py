"""The runner, with steps that do nothing but note that they ran."""

import signal
import threading
import time
from contextlib import contextmanager

import boto3
import pytest

from blueprint.errors import OpsError
from blueprint.names import PUBLISHED_KEY
from knowledge_ops.runtime import runner
from knowledge_ops.runtime.audit import trail
from knowledge_ops.runtime.plan import Plan, Step, StepResult


def step(subject, do=lambda: None):
    return Step(subject, "do it", do)


def fail():
    raise OpsError("It broke.")


def interrupt():
    raise KeyboardInterrupt


def break_trail(deployment):
    bucket = boto3.resource("s3", deployment.env.region).Bucket(deployment.env.names.audit_bucket)
    bucket.object_versions.delete()
    bucket.delete()


def outcomes(report):
    return {found.subject: found.outcome for found in report.steps}


def test_a_failure_ends_its_own_lane_and_no_other(deployment):
    plan = Plan([[step("a"), step("b", fail), step("c")], [step("d")]], tenant="acme")
    report = runner.run(deployment, plan, "test", "why")

    assert outcomes(report) == {"a": "done", "b": "failed", "c": "not run", "d": "done", "audit": "done"}
    [event] = trail.runs(deployment)
    assert (event.action, event.tenant, event.reason, event.outcome) == ("test", "acme", "why", "failed")
    assert event.details["steps"][1] == {
        "subject": "b",
        "step": "do it",
        "outcome": "failed",
        "remark": "It broke.",
    }
    with pytest.raises(OpsError, match=r"test failed\. Not finished: b, c\."):
        report.require_done()


def test_later_lanes_wait_for_the_others_even_if_those_fail(deployment):
    later_began = threading.Event()

    def fail_slowly():
        assert not later_began.wait(0.1)
        fail()

    plan = Plan([[step("a", fail_slowly)]], later_lanes=[[step("b", later_began.set)]])
    assert outcomes(runner.run(deployment, plan, "test")) == {"a": "failed", "b": "done", "audit": "done"}


def test_results_are_merged_and_output_is_never_recorded(deployment):
    def issue(kid):
        return StepResult(kid, details={"issued": {"app": [kid]}}, output={"token": "secret"}, advice=[kid])

    lanes = [[step("a", lambda: issue("one"))], [step("b", lambda: issue("two"))]]
    report = runner.run(
        deployment, Plan(lanes, details={"issued": {"app": ["zero"]}}, advice=["first"]), "test"
    )

    report.require_done()
    assert report.output == {"token": "secret"}
    assert report.advice == ["first", "one", "two"]
    [event] = trail.runs(deployment)
    assert event.details["issued"] == {"app": ["zero", "one", "two"]}
    assert "secret" not in str(event)


@pytest.mark.parametrize(("ending", "outcome"), [(fail, "failed"), (interrupt, "interrupted")])
def test_what_a_step_yielded_before_it_ended_is_recorded(deployment, ending, outcome):
    def half():
        yield StepResult(details={"revoked": ["kid"]})
        ending()

    assert runner.run(deployment, Plan([[step("a", half)]]), "test").outcome == outcome
    [event] = trail.runs(deployment)
    assert event.outcome == outcome
    assert event.details["revoked"] == ["kid"]


def test_with_no_event_there_is_no_output_and_no_success(deployment):
    def lose_the_trail():
        break_trail(deployment)
        return StepResult(output={"token": "t"})

    report = runner.run(deployment, Plan([[step("a", lose_the_trail)]]), "test")
    assert report.outcome == "failed"
    assert outcomes(report) == {"a": "done", "audit": "failed"}
    assert report.output == {}


@pytest.mark.parametrize(("is_urgent", "outcome"), [(False, "not run"), (True, "done")])
def test_only_an_urgent_plan_runs_with_no_record_of_its_intent(deployment, is_urgent, outcome):
    break_trail(deployment)
    report = runner.run(deployment, Plan([[step("a")]], is_urgent=is_urgent), "test")
    assert outcomes(report) == {"a": outcome, "audit": "failed"}


def test_a_run_is_unfinished_from_before_its_first_step_and_one_row_after_its_last(deployment):
    seen = []
    plan = Plan([[step("a", lambda: seen.extend(trail.runs(deployment)))]], details={"revoked": ["kid"]})
    runner.run(deployment, plan, "test", "why")
    assert [(one.outcome, one.reason, one.details["revoked"]) for one in seen] == [
        ("unfinished", "why", ["kid"])
    ]
    assert [event.outcome for event in trail.events(deployment)] == ["done", "started"]
    assert [event.outcome for event in trail.runs(deployment)] == ["done"]


@pytest.mark.parametrize(("kind", "outcome"), [(KeyError, "failed"), (SystemExit, "interrupted")])
def test_an_unexpected_exception_is_recorded_without_its_message_and_then_raised(deployment, kind, outcome):
    def bug():
        raise kind("a secret")

    with pytest.raises(kind):
        runner.run(deployment, Plan([[step("a", bug)]]), "test")
    [event] = trail.runs(deployment)
    assert event.outcome == outcome
    assert "a secret" not in str(event)


def test_ctrl_c_while_the_outcome_is_recorded_does_not_lose_it(deployment, monkeypatch):
    real_append = trail.append

    def append(deployment, event):
        if event.outcome == "done":
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.1)
        return real_append(deployment, event)

    monkeypatch.setattr(trail, "append", append)
    runner.run(deployment, Plan([[step("a")]]), "test").require_done()
    assert [event.outcome for event in trail.runs(deployment)] == ["done"]


def test_ctrl_c_does_not_wait_for_a_step_that_hangs_and_no_later_step_starts(deployment):
    hanging = threading.Event()
    released = threading.Event()
    went_on = threading.Event()

    def hang():
        hanging.set()
        assert released.wait(20)

    def interrupt_the_hang():
        hanging.wait()
        interrupt()

    lanes = [[step("a", interrupt_the_hang)], [step("b", hang), step("c", went_on.set)]]
    report = runner.run(deployment, Plan(lanes), "test")
    assert (report.outcome, outcomes(report)["b"]) == ("interrupted", "failed")
    released.set()
    assert not went_on.wait(0.2)


@pytest.mark.parametrize("is_urgent", [False, True])
def test_a_deploy_during_the_prompt_stops_a_plan_and_fails_an_urgent_one(deployment, is_urgent):
    def deploy_meanwhile(_):
        newer = deployment.published.model_copy(update={"offboarded_projects": {"acme": ["old"]}})
        deployment.aws.s3().put_object(
            Bucket=deployment.env.names.bucket(), Key=PUBLISHED_KEY, Body=newer.to_json()
        )
        return True

    ran = []
    plan = Plan([[step("a", lambda: ran.append("a"))]], is_urgent=is_urgent)
    with pytest.raises(OpsError, match=r"deploy has changed|Not finished: deployed file"):
        runner.run(deployment, plan, "test", confirm=deploy_meanwhile).require_done()
    assert bool(ran) == is_urgent


def test_a_preview_and_a_refusal_run_and_record_nothing(deployment):
    ran = []
    plan = Plan([[step("a", lambda: ran.append("a"))]])
    assert outcomes(runner.preview(plan, "test")) == {"a": "not run"}
    with pytest.raises(OpsError, match="Nothing was changed"):
        runner.run(deployment, plan, "test", confirm=lambda _: False)
    assert ran == []
    assert list(trail.runs(deployment)) == []


def test_an_event_has_the_request_ids_of_its_own_run_alone(deployment):
    def write():
        deployment.aws.s3().put_object(Bucket=deployment.env.names.bucket(), Key="page")

    for _ in range(2):
        runner.run(deployment, Plan([[step("a", write)]]), "test")
    assert [len(event.request_ids) for event in trail.runs(deployment)] == [1, 1]


def test_an_empty_plan_asks_nothing(deployment):
    assert runner.run(deployment, Plan([]), "test", confirm=lambda _: False).outcome == "done"


def test_a_lock_that_cannot_be_taken_runs_and_records_nothing(deployment):
    with pytest.raises(OpsError, match="It broke"):
        runner.run(deployment, Plan([[step("a")]], lock=fail), "test")
    assert list(trail.runs(deployment)) == []


def test_a_lost_lock_stops_the_next_step_and_the_lock_learns_of_it(deployment):
    happened = []

    def check():
        if happened:
            raise OpsError("It is another's.")

    @contextmanager
    def lock():
        yield check
        happened.append("ended well")

    lane = [step("a", lambda: happened.append("a")), step("b", lambda: happened.append("b"))]
    report = runner.run(deployment, Plan([lane], lock=lock), "test")
    assert happened == ["a"]
    assert outcomes(report) == {"a": "done", "b": "failed", "audit": "done"}


def test_a_lock_that_cannot_be_released_fails_the_run(deployment):
    @contextmanager
    def lock():
        yield lambda: None
        fail()

    report = runner.run(deployment, Plan([[step("a")]], lock=lock), "test")
    assert report.outcome == "failed"
    assert outcomes(report) == {"a": "done", "lock": "failed", "audit": "done"}
