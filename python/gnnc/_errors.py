"""Exceptions that native code raises too."""


class FormatError(ValueError):
    """A file is damaged or ambiguous, or is not of the kind that was expected."""

    __module__ = "gnnc.io"
