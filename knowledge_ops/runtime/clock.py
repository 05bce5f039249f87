"""All time and all waiting, in one object that a test can replace."""

import time
from datetime import UTC, datetime, timedelta


class Clock:
    """It follows the time in AWS's replies, since this machine's own may be wrong."""

    def __init__(self) -> None:
        self.set(datetime.now(UTC))

    def set(self, now: datetime) -> None:
        """Say what time it is. The clock runs on from there."""
        # One assignment, as other threads read it.
        self._reference = (now, self.monotonic())

    def now(self) -> datetime:
        """AWS's time, up to a second behind."""
        then, seconds_then = self._reference
        return then + timedelta(seconds=self.monotonic() - seconds_then)

    def monotonic(self) -> float:
        """Seconds, for measuring how long something takes."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def iso_time(moment: datetime) -> str:
    """UTC in whole seconds. Audit events and IAM conditions are stored in this format: never change it."""
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
