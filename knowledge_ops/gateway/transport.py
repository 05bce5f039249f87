"""Sending responses with backpressure and a send timeout, so that a slow reader holds bounded memory."""

import asyncio
from collections.abc import AsyncIterator
from typing import cast

from starlette.responses import Response
from starlette.types import Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from knowledge_ops.gateway.context import RequestContext
from knowledge_ops.gateway.errors import ApiError

SEND_TIMEOUT_SECONDS = 30
"""For the client to accept one chunk."""
CHUNK_BYTES = 256 * 1024
WRITE_BUFFER_BYTES = 64 * 1024
"""The transport's high-water mark. A smaller response never makes the sender wait."""


class _CoalescingTransport:
    """Joins a response's head and body, which uvicorn writes separately, into one system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._deferred = b""
        self.defers_next_write = False
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self.defers_next_write:
            self._deferred, self.defers_next_write = data, False
        else:
            self._transport.write(self._deferred + data)
            self._deferred = b""

    def __getattr__(self, name: str) -> object:
        return getattr(self._transport, name)


class TimeoutProtocol(HttpToolsProtocol):
    """uvicorn's protocol, which by itself waits without a timeout for a client that does not read."""

    _abort_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _CoalescingTransport(transport))
        self.app_state = {"transport": self.transport}  # It becomes each request's scope["state"].

    def pause_writing(self) -> None:
        super().pause_writing()
        self._abort_timer = self.loop.call_later(SEND_TIMEOUT_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._cancel_abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._cancel_abort()

    def on_response_complete(self) -> None:
        if self.cycle.response_complete:
            self.cycle.body.clear()  # The idle connection would keep the unread body of a rejected request.
        super().on_response_complete()

    def _cancel_abort(self) -> None:
        if self._abort_timer:
            self._abort_timer.cancel()


class PartedResponse(Response):
    """A JSON response whose body is read one part at a time. A failure closes the connection mid-body."""

    def __init__(self, parts: AsyncIterator[bytes]) -> None:
        self.status_code = 200
        self.background = None
        self.raw_headers = [(b"content-type", b"application/json")]
        self.parts = parts


async def send_response(context: RequestContext, response: Response, send: Send) -> None:
    """Return once the socket has accepted the last byte. Raise ApiError if the connection closes first."""
    is_head = context.scope["method"] == "HEAD"
    context.scope["state"]["transport"].defers_next_write = not is_head
    await send(
        {"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers}
    )
    last_chunk: bytes | memoryview = b""
    if is_head:
        pass
    elif isinstance(response, PartedResponse):
        async for part in response.parts:
            await _send_chunks(context, part, send)
    elif len(response.body) > WRITE_BUFFER_BYTES:
        await _send_chunks(context, response.body, send)
    else:
        last_chunk = response.body
        context.bytes_out += len(last_chunk)
    await send({"type": "http.response.body", "body": last_chunk})  # Each `send` first waits for the buffer.
    if response.background:
        await response.background()


async def _send_chunks(context: RequestContext, data: bytes | memoryview, send: Send) -> None:
    transport = context.scope["state"]["transport"]
    for start in range(0, len(data), CHUNK_BYTES):
        if transport.is_closing():
            cause = f"The client disconnected, or read nothing for {SEND_TIMEOUT_SECONDS} s."
            raise ApiError("timeout", cause=cause)
        chunk = data[start : start + CHUNK_BYTES]
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
        context.bytes_out += len(chunk)
        await asyncio.sleep(0)  # `send` does not yield to other requests while the socket accepts data.
