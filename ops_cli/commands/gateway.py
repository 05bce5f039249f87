import sys
from importlib.util import find_spec
from ipaddress import ip_network
from typing import Annotated

import typer

from blueprint.errors import InputError
from blueprint.names import GATEWAY_PORT
from ops_cli.options import Options, command
lazy from blueprint.environment import Location
lazy from knowledge_ops.gateway import server

EXTRA_MODULES = ("asyncpg", "httptools", "msgspec", "starlette", "uvicorn", "uvloop")

app = typer.Typer()


def _require_extra() -> None:
    if not all(find_spec(module) for module in EXTRA_MODULES):
        raise InputError(
            "This needs the gateway extra: install knowledge-ops again as 'knowledge-ops[gateway]'."
        )


def _write_log(lines: bytes) -> None:
    sys.stdout.buffer.write(lines)
    sys.stdout.buffer.flush()


@command(app, "gateway", handles_signals=True)
def gateway(
    options: Options,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = GATEWAY_PORT,
    host: Annotated[str, typer.Option(help="0.0.0.0 behind a load balancer, which adds TLS.")] = "127.0.0.1",
    guarded_port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="Where the package's own server listens on 127.0.0.1."),
    ] = None,
    trusted_proxy: Annotated[
        list[str] | None,
        typer.Option(metavar="CIDR", help="A load balancer's network, whose X-Forwarded-For is believed."),
    ] = None,
    location: Annotated[
        str | None, typer.Option(help="ACCOUNT/REGION/NAMESPACE/APP/ENV, where there is no checkout.")
    ] = None,
) -> None:
    """Serve customers' notes and storage credentials.

    It logs each request to stdout. For servers: a `service` block runs it for you.

    Example: ops gateway --env prod --host 0.0.0.0 --port 8080
    """
    _require_extra()

    try:
        proxies = [str(ip_network(text, strict=False)) for text in trusted_proxy or []]
    except ValueError as error:
        raise InputError(f"--trusted-proxy takes a network such as 10.0.0.0/16: {error}.") from None
    if guarded_port == port:
        raise InputError("--guarded-port is the package's own server's port, so it cannot be --port too.")
    deployment = options.deployment_at(Location.at(location)) if location else options.deployment
    server.serve(deployment, server.Settings(host, port, guarded_port, proxies), _write_log)
