"""C function pointers, and Python functions that the runtime calls."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

_HOST_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)

NO_PYTHON_ON_GPUS = (
    "Python cannot run as a host call on a GPU, where waiting for its lock could stop the stream "
    "for ever; pass a C function through ctypes, or call it between two launches"
)


def is_c_function(function: Any) -> bool:
    return isinstance(function, ctypes._CFuncPtr)  # type: ignore[attr-defined]


def runs_python(function: Any) -> bool:
    """ctypes keeps a thunk for a pointer that leads back into Python."""
    if not is_c_function(function):
        return True
    return any(type(kept).__name__ == "CThunkObject" for kept in (function._objects or {}).values())


def address_of(function: Any) -> int:
    if not is_c_function(function):
        raise TypeError(f"{function!r} is not a C function of ctypes")
    # `ctypes.cast` would make the function refer to itself, which delays its freeing.
    return ctypes.c_void_p.from_address(ctypes.addressof(function)).value or 0


class _Thread(threading.local):
    """The CPU runs host nodes on the thread that launched them."""

    error: BaseException | None = None


_thread = _Thread()


def host_function(call: Callable[[int], object]) -> Any:
    """A gnnc_host_fn that passes on the address of its arguments."""

    def guarded(_user_data: int, arguments: int) -> None:
        if _thread.error is None:
            try:
                call(arguments)
            except BaseException as error:
                _thread.error = error

    return _HOST_FUNCTION(guarded)


def raising(launch: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Launches, and then raises what a host function raised. Those after it were skipped."""
    try:
        return launch(*args, **kwargs)
    finally:
        if _thread.error is not None:
            try:
                raise _thread.error
            finally:
                _thread.error = None


def c_string(text: str) -> bytes:
    return text.replace("\0", "\ufffd").encode(errors="replace")
