"""What passes between a run and its workers. It is all bytes, so that whatever carries it need know nothing of ppc."""

import io
import pickle
from collections.abc import Callable
from threading import Lock
from typing import Any

from ppc.grammar.errors import Error
from ppc.runtime.host import deep
from ppc.runtime.jobs import Flag
from ppc.runtime.ops import Unknown


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Error):  # its subclasses are made from other arguments than they keep
            return Exception.__new__, (type(value), value.message), {"message": value.message, "span": value.span}
        return (Unknown, (None,)) if isinstance(value, Unknown) else NotImplemented


def packed(value: object) -> bytes:
    _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


def opened(reply: bytes) -> Any:
    """A job's result. If the job raised an exception, so does this."""
    result, fault = pickle.loads(reply)
    if fault:
        raise fault
    return result


class Resident:
    """A recipe that stays on a worker, with what it builds. Only the recipe travels on to another worker."""

    def __init__(self, recipe: bytes) -> None:
        self._recipe, self._lock = recipe, Lock()
        self._built: object = None

    def __reduce__(self) -> tuple[Callable[[bytes], "Resident"], tuple[bytes]]:
        return type(self), (self._recipe,)

    @deep
    def reply(self, message: bytes, stop: Flag) -> bytes:
        """To a packed job and its item."""
        try:
            with self._lock:
                if self._built is None:
                    self._built = pickle.loads(self._recipe)()
            job, item = pickle.loads(message)
            return packed((job(self._built, item, stop), None))
        except (Error, Unknown, MemoryError, RecursionError) as fault:
            return packed((None, fault))
