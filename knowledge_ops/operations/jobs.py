"""`ops jobs status` and `redrive`."""

from dataclasses import dataclass
from functools import partial

from blueprint.base import nearest
from blueprint.errors import InputError
from knowledge_ops.aws.parallel import parallel_map
from knowledge_ops.runtime.deployment import Deployment
from knowledge_ops.runtime.plan import Plan, Step, StepResult


@dataclass(frozen=True)
class JobCounts:
    kind: str
    waiting: int
    running: int
    dead_letters: int


@dataclass(frozen=True)
class _Queue:
    arn: str
    visible: int
    in_flight: int


def status(deployment: Deployment) -> list[JobCounts]:
    """SQS's approximate counts, for each kind of job."""
    names = deployment.env.names

    def count(kind: str) -> JobCounts:
        queue = _read_queue(deployment, names.queue(kind))
        dead = _read_queue(deployment, names.dead_letter_queue(kind))
        return JobCounts(kind, waiting=queue.visible, running=queue.in_flight, dead_letters=dead.visible)

    return list(parallel_map(count, deployment.env.queues))


def redrive(deployment: Deployment, only_kind: str | None) -> Plan:
    """Have SQS move dead letters back to their queue."""
    if only_kind and only_kind not in deployment.env.queues:
        raise InputError(f"There is no queue {only_kind!r}. {nearest(only_kind, deployment.env.queues)}")
    lanes = []
    for jobs in status(deployment):
        if jobs.dead_letters and only_kind in (None, jobs.kind):
            text = f"send {jobs.dead_letters} dead letter(s) back"
            lanes.append([Step(jobs.kind, text, partial(_start_moving, deployment, jobs.kind))])
    return Plan(lanes)


def _start_moving(deployment: Deployment, kind: str) -> StepResult:
    sqs = deployment.aws.sqs()
    source = _read_queue(deployment, deployment.env.names.dead_letter_queue(kind))
    target = _read_queue(deployment, deployment.env.names.queue(kind))
    tasks = sqs.list_message_move_tasks(SourceArn=source.arn).get("Results", [])
    if any(task["Status"] == "RUNNING" for task in tasks):
        return StepResult("SQS is already moving them")
    sqs.start_message_move_task(SourceArn=source.arn, DestinationArn=target.arn)
    return StepResult("SQS is moving them")


def _read_queue(deployment: Deployment, name: str) -> _Queue:
    sqs = deployment.aws.sqs()
    url = sqs.get_queue_url(QueueName=name)["QueueUrl"]
    attributes = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    return _Queue(
        attributes["QueueArn"],
        visible=int(attributes["ApproximateNumberOfMessages"]),
        in_flight=int(attributes["ApproximateNumberOfMessagesNotVisible"]),
    )
