"""The trace that each thread is recording. It is apart from the tracer so that graphs can ask."""

import threading
from typing import Any


class _State(threading.local):
    tracer: Any = None


state = _State()
