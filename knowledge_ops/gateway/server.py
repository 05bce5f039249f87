"""Running the gateway until a signal, and then draining it."""

import asyncio
import gc
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

import uvicorn
import uvloop
from botocore.exceptions import ClientError

from blueprint.errors import OpsError
from knowledge_ops.aws.errors import explain
from knowledge_ops.gateway.admission import AdmissionControl
from knowledge_ops.gateway.app import Gateway
from knowledge_ops.gateway.callers import Callers
from knowledge_ops.gateway.context import Services
from knowledge_ops.gateway.database import Database
from knowledge_ops.gateway.directory import Directory
from knowledge_ops.gateway.errors import ApiError
from knowledge_ops.gateway.health import require_ready
from knowledge_ops.gateway.maintenance import Maintenance
from knowledge_ops.gateway.quota_monitor import QuotaMonitor
from knowledge_ops.gateway.rate_limits import RateLimiter
from knowledge_ops.gateway.records import Log, Meter
from knowledge_ops.gateway.sessions import Sessions
from knowledge_ops.gateway.transport import TimeoutProtocol
from knowledge_ops.runtime.deployment import Deployment

DRAIN_SECONDS = 40
"""Longer than the longest guarded call."""
IDLE_SECONDS = 75
"""Longer than a load balancer's 60, or it would send requests into a closing connection."""


@dataclass(frozen=True)
class Settings:
    host: str
    port: int
    guarded_port: int | None = None
    trusted_proxies: Sequence[str] = ()
    """The networks whose X-Forwarded-For says who the client is."""


def serve(deployment: Deployment, settings: Settings, write_log: Callable[[bytes], object]) -> None:
    """It returns once SIGTERM or Ctrl-C has come and every request that had begun is answered."""
    deployment.require_gateway()
    with _listen(settings) as listener:
        uvloop.run(_serve(deployment, settings, listener, Log(write_log)))


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise OpsError(f"Cannot listen: {error.strerror}. Choose another --port or --host.") from None


async def _serve(deployment: Deployment, settings: Settings, listener: socket.socket, log: Log) -> None:
    try:
        directory = Directory(deployment.aws, deployment.env)
    except ClientError as error:
        raise OpsError(f"The gateway must run as one of principals.servers.\n{explain(error)}") from None
    with closing(Database(directory)) as database:
        await _require_database(database)
        callers = Callers(directory, database)
        services = Services(
            directory,
            database,
            callers,
            AdmissionControl(),
            RateLimiter(database),
            Sessions(deployment.aws),
            settings.guarded_port,
        )
        meter = Meter(database)
        server = _http_server(Gateway(services, log, meter), settings)
        # uvicorn drains on these and then raises them again, which would end us before the traffic is saved.
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, server.handle_exit)
        maintenance = Maintenance(services, log, meter, QuotaMonitor(deployment.aws, directory, database))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(maintenance.run())
            host, port, *_ = listener.getsockname()
            deployment.progress.say(f"Serving {deployment.env.name} at http://{host}:{port}")
            gc.freeze()  # Otherwise each full collection would scan every imported module.
            await server.serve([listener])
            maintenance.stop()
    log.flush()


async def _require_database(database: Database) -> None:
    try:
        await require_ready(database)
    except ApiError as error:
        raise OpsError(
            f"The gateway cannot use the database. {error.cause}\n"
            "It must reach the server directly, and find its CA in PGSSLROOTCERT."
        ) from None


def _http_server(app: Gateway, settings: Settings) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=TimeoutProtocol,
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=bool(settings.trusted_proxies),
        forwarded_allow_ips=list(settings.trusted_proxies),
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    return uvicorn.Server(config)
