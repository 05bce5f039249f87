"""The ways in which the toolkit says no. Each message names the cause and the fix."""


class OpsError(Exception):
    """The job could not be done."""

    exit_status = 1


class FinalError(OpsError):
    """Running the same command again would not help, or would do harm."""


class InputError(OpsError):
    """The file or the arguments are wrong, and nothing was changed."""

    exit_status = 2
