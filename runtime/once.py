"""A cache for things of which there must be only one, whichever threads ask first."""

from collections.abc import Callable
from functools import cache, wraps
from threading import RLock
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Made = TypeVar("Made")


def once(make: Callable[Arguments, Made]) -> Callable[Arguments, Made]:
    """`functools.cache` may call `make` twice, and native code would then point into the copy that is freed."""
    remembered: Callable[..., Made] = cache(make)
    lock = RLock()

    @wraps(make)
    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Made:
        with lock:
            return remembered(*args, **options)

    return call
