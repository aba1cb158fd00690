"""The trace that each thread is recording. It is apart from the tracer so that graphs can ask."""

import threading
from typing import Any


class _State(threading.local):
    tracer: Any = None
    is_on_partition = False
    """Whether the call is one rank's, whose arrays may hold only some of the rows."""


state = _State()
