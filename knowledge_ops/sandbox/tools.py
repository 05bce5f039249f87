"""The programs that the sandbox runs, installed from conda-forge on first use."""

import asyncio
import fcntl
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import rattler

PROVIDER_VERSION = "6.46.0"
PINNED = (
    "pulumi-core ==3.125.0",
    "pulumi-sdk-python ==3.125.0",
    f"terraform-provider-aws =={PROVIDER_VERSION}",
    "postgresql 16.*",
)


def install(specs: Sequence[str] = PINNED, *, output: TextIO | None = None) -> Path:
    """Install these packages unless they are there, and return their folder. Progress goes to `output`."""
    prefix = location(specs)
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix / "installing").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            if output is not None:
                output.write(f"Installing {', '.join(specs)} into {prefix}\n")
                output.flush()
            is_terminal = output is not None and output.isatty()
            asyncio.run(_install(specs, prefix, show_progress=is_terminal))
            (prefix / "installed").touch()
    return prefix


def location(specs: Sequence[str] = PINNED) -> Path:
    """The folder for these packages, installed or not. All of a user's projects share it."""
    digest = hashlib.sha256(" ".join(specs).encode()).hexdigest()[:12]
    return _cache_home() / "knowledge-ops" / digest


def provider(prefix: Path) -> Path:
    """The terraform-provider-aws executable."""
    return next(prefix.glob(f"plugins/**/terraform-provider-aws_v{PROVIDER_VERSION}"))


def _cache_home() -> Path:
    if os.geteuid() == 0:
        # PostgreSQL does not run as root, and no other user can read root's home.
        return Path("/var/cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


async def _install(specs: Sequence[str], prefix: Path, *, show_progress: bool) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=show_progress)
