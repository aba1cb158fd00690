"""Exceptions that several parts raise."""


class FormatError(ValueError):
    """A file is damaged or ambiguous, or is not of the kind that was expected."""

    __module__ = "gnnc.io"


class OutOfBoundsError(IndexError, ValueError):
    """An index is outside its table or its graph."""
