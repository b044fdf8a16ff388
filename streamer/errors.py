"""Errors meant for people."""


class StreamerError(Exception):
    """A failure the user can fix. Its text is one line with the cause and the fix."""
