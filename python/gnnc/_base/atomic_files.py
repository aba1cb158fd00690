"""Writes a file whole, or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .. import _native


@contextlib.contextmanager
def replacing(name: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of the named one once the block has ended without an error."""
    path = Path(name)
    if path.exists() and not path.is_file():
        with path.open("wb") as file:  # a pipe or a device is not replaced
            yield file
        return
    try:
        draft = _native.Draft(os.fsencode(path.resolve()))
        try:
            with open(draft.path(), "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.commit()
        finally:
            draft.discard()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
