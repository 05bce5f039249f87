"""The ASGI application: route a request, authenticate and admit it, run its handler, and record it."""

import random
import time

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from knowledge_ops.gateway import openapi
from knowledge_ops.gateway.admission import Slot
from knowledge_ops.gateway.callers import token_in
from knowledge_ops.gateway.context import RequestContext, Services
from knowledge_ops.gateway.database import QUEUE_TIMEOUT_SECONDS, QueryAccount
from knowledge_ops.gateway.errors import ApiError
from knowledge_ops.gateway.fair_pool import QueueTimeoutError
from knowledge_ops.gateway.records import Log, Meter, without_tokens
from knowledge_ops.gateway.routes import ROUTES, Route, Router
from knowledge_ops.gateway.transport import send_response

AUTH_ERROR_CODES = ("unauthorized", "paused")
TRANSIENT_ERROR_CODES = ("unavailable", "timeout", "rate_limited")
LARGE_REQUEST_BYTES = 512 * 1024
SLOW_REQUEST_SECONDS = 0.25


class Gateway:
    def __init__(self, services: Services, log: Log, meter: Meter) -> None:
        self._services = services
        self._log = log
        self._meter = meter
        self._router = Router([*ROUTES, openapi.ROUTE])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.monotonic()
        context = RequestContext(self._services, scope, receive)
        request_id = random.randbytes(12).hex()
        route = error = None
        try:
            try:
                route, context.path = self._router.find(scope["method"], scope["raw_path"])
                if route.scope:
                    # The jitter keeps a burst's requests from all timing out, and being retried, at once.
                    deadline = start_time + QUEUE_TIMEOUT_SECONDS - random.random()
                    await self._admit(context, route, deadline)
                    response = await self._run_handler(context, route)
                else:
                    response = await route.handler(context)
            except Exception as exception:
                error = self._convert_exception(exception)
                response = error.build_response()
            response.raw_headers += ((b"x-request-id", request_id.encode()), (b"cache-control", b"no-store"))
            try:
                await send_response(context, response, send)
            except Exception as exception:
                error = self._convert_exception(exception)
                scope["state"][
                    "transport"
                ].abort()  # The client must not take a partial body for a whole one.
        finally:
            self._release(context)
        self._record(context, route, response, error, request_id, start_time)

    async def _admit(self, context: RequestContext, route: Route, deadline: float) -> None:
        """Authenticate the token, apply the rate limits, and wait for the request's slot."""
        services = self._services
        token = token_in(context.headers)
        caller = context.caller = services.callers.remembered(token) or await services.callers.identify(token)
        context.account = QueryAccount(caller.project.tenant.org, deadline, route.is_expensive)
        context.slot = Slot(services.admission, caller, route.memory_bytes)
        context.buckets = await services.rate_limiter.acquire(caller)
        context.charged_requests = 1
        await context.slot.acquire(deadline)

    def _release(self, context: RequestContext) -> None:
        """Free the slot, and charge the org for the request's cost, unless its key was not accepted."""
        if hasattr(context, "slot"):
            context.slot.close()
        rate_limiter = self._services.rate_limiter
        if context.is_authorized:
            byte_count = context.bytes_in + context.bytes_out
            rate_limiter.charge_work(context.buckets, context.account.query_seconds, byte_count)
            if byte_count > LARGE_REQUEST_BYTES or context.account.query_seconds > SLOW_REQUEST_SECONDS:
                self._services.database.mark_expensive(context.account.owner)
        elif context.charged_requests:
            rate_limiter.refund_org_requests(context.buckets, context.charged_requests)

    async def _run_handler(self, context: RequestContext, route: Route) -> Response:
        caller = context.caller
        try:
            if not caller.has_scope(str(route.scope)):
                raise ApiError("scope", f"The API key lacks the scope {route.scope}.")
            if route.uses_database and not caller.project.may_use_database:
                raise ApiError("storage_only")
            return await route.handler(context)
        except ApiError as error:
            if not context.is_authorized and error.code not in AUTH_ERROR_CODES + TRANSIENT_ERROR_CODES:
                await (
                    context.authorize()
                )  # A revoked key gets its 401, whatever else is wrong with its request.
            raise

    def _convert_exception(self, exception: Exception) -> ApiError:
        if isinstance(exception, QueueTimeoutError):
            return self._services.database.classify_queue_timeout(exception)
        # A traceback would keep the request's body in a reference cycle after its slot is released.
        return ApiError.from_exception(exception).with_traceback(None)

    def _record(
        self,
        context: RequestContext,
        route: Route | None,
        response: Response,
        error: ApiError | None,
        request_id: str,
        start_time: float,
    ) -> None:
        caller = getattr(context, "caller", None)
        if caller and context.is_authorized:
            self._meter.count(caller, context.bytes_in, context.bytes_out)
        line = {
            "request_id": request_id,
            "method": context.scope["method"],
            "route": route and route.path,  # Never the path or the query, which hold the customer's text.
            "status": response.status_code,
            "ms": round(1000 * (time.monotonic() - start_time), 1),
            "tenant": caller and caller.project.id,
            "kid": caller and caller.kid,
            "address": without_tokens((context.scope["client"] or ("",))[0]),
            "user_agent": without_tokens(context.headers.get(b"user-agent", b"").decode("latin-1")),
            "bytes_in": context.bytes_in,
            "bytes_out": context.bytes_out,
        }
        if error:
            line |= {"error": error.code, "cause": error.cause}
        self._log.add(line)
