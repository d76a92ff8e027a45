"""The one error that users see as a line of text and exit status 4."""

USAGE_EXIT = 4


class UsageError(Exception):
    """Wrong usage or unreadable input. The message names the file or option, and the cause."""
