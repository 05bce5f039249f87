"""Faults between `ops` and AWS, injected below botocore's retries."""

import io
import json
import threading
from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

from botocore.awsrequest import AWSResponse
from botocore.endpoint import Endpoint
from botocore.exceptions import ReadTimeoutError
from urllib3 import HTTPResponse

ERRORS = {
    "throttling": (400, "Throttling"),
    "5xx": (500, "InternalError"),
    "expired": (400, "ExpiredToken"),
    "denied": (403, "AccessDenied"),
}
KINDS = (*ERRORS, "lost reply", "ctrl-c")


@contextmanager
def injecting(choose):
    """`choose(number, operation, request)` gives each call's kind of fault, or None. Yields the calls."""
    calls = []
    lock = threading.Lock()
    local = threading.local()
    attempt = Endpoint._do_get_response
    send = Endpoint._send

    def numbered(self, request, operation, context):
        with lock:
            local.fault = choose(len(calls), operation.name, request)
            local.protocol = operation.service_model.resolved_protocol
            calls.append(operation.name)
        return attempt(self, request, operation, context)

    def faulty(self, request):
        if local.fault in ERRORS:
            return _error(request, local.protocol, *ERRORS[local.fault])
        if local.fault == "ctrl-c":
            raise KeyboardInterrupt
        response = send(self, request)
        if local.fault == "lost reply":
            raise ReadTimeoutError(endpoint_url=request.url)
        return response

    with (
        patch.object(Endpoint, "_do_get_response", numbered),
        patch.object(Endpoint, "_send", faulty),
        patch("botocore.retries.standard.ExponentialBackoff.delay_amount", return_value=0),
        patch("botocore.retries.bucket.TokenBucket.acquire"),
    ):
        yield calls


def recording():
    """Yields the names of the calls, with no fault."""
    return injecting(lambda number, operation, request: None)


def denying(operation, in_url=""):
    def choose(number, name, request):
        return "denied" if name == operation and in_url in request.url else None

    return injecting(choose)


def failing(operation, nth, kind):
    """From the operation's nth call, counted from 0. A lost reply happens once; the rest outlast retries."""
    seen = count()

    def choose(number, name, request):
        if name != operation:
            return None
        position = next(seen)
        is_hit = position == nth if kind == "lost reply" else position >= nth
        return kind if is_hit else None

    return injecting(choose)


def _error(request, protocol, status, code):
    body = f"<Error><Code>{code}</Code><Message>injected</Message></Error>"
    if protocol == "json":
        body = json.dumps({"__type": code, "message": "injected"})
    elif protocol != "rest-xml":
        body = f"<ErrorResponse>{body}</ErrorResponse>"
    return AWSResponse(
        request.url, status, {}, HTTPResponse(io.BytesIO(body.encode()), preload_content=False)
    )
