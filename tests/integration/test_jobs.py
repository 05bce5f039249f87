"""Job queues."""

from tests.support.patches import stubbing

ARN_PREFIX = "arn:aws:sqs:us-east-1:123456789012:"


def test_dead_letters_are_counted_and_sent_back(estate):
    sqs = estate.client("sqs")
    dead_letters = estate.env.names.dead_letter_queue("import")
    url = sqs.get_queue_url(QueueName=dead_letters)["QueueUrl"]
    sqs.send_message(QueueUrl=url, MessageBody="job")
    assert estate.ops("jobs", "status", "--json", by="auditors").json[0]["dead_letters"] >= 1

    source = ARN_PREFIX + dead_letters
    target = ARN_PREFIX + estate.env.names.queue("import")
    with stubbing(estate, "sqs", "list_message_move_tasks", "start_message_move_task") as stubber:
        stubber.add_response("list_message_move_tasks", {}, {"SourceArn": source})
        stubber.add_response("start_message_move_task", {}, {"SourceArn": source, "DestinationArn": target})
        estate.change("jobs", "redrive")
        stubber.assert_no_pending_responses()
