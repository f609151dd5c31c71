"""A Dask cluster as a pool. Its scheduler sees only bytes and Python's own functions, so only the workers need ppc."""

import asyncio
import operator
import pickle
import re
import time
import uuid
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from itertools import count
from typing import Any

from distributed import Client, KilledWorker, Security, get_worker, rpc

from ppc.grammar.errors import Error
from ppc.parallel.messages import Resident, opened, packed
from ppc.runtime.jobs import AHEAD, Built, Done, Flag, Item, Lost, in_order

_DISTRIBUTION = "ppc-lang"
_LEAST_WORK = 1e7  # in nominal nanoseconds; less is over before a job could be sent
_PIECE = 2**23  # bytes; Dask warns of a larger task
_SECONDS_TO_CONNECT, _SECONDS_FOR_FIRST_WORKER, _SECONDS_FOR_NEW_WORKER, _SECONDS_TO_ANSWER = 3, 5, 10, 60
_SECONDS_BETWEEN_LOOKS = 0.1
_ADDRESS = re.compile(r"(?:\w+://)?(?:[\w.-]+|\[[\w:.%]+\]):(?P<port>\d{1,5})/?")


class Cluster:
    """Of a scheduler's address, or of a `Client`, which is left open."""

    is_remote = True
    job_work = 2e8

    def __init__(self, scheduler: object) -> None:
        if not isinstance(scheduler, str | Client):
            raise Error(f"scheduler must be an address or a Dask Client, but is a {type(scheduler).__name__}")
        self._is_ours = isinstance(scheduler, str)
        self._client: Any = _connected(scheduler) if isinstance(scheduler, str) else scheduler
        if self._client.asynchronous or self._client.status != "running":
            raise Error("the Dask Client must be open, and not asynchronous")
        self._name = f"the cluster at {self._client.scheduler.address}"
        self._shipped: tuple[object, Any] = None, None  # the latest recipe, and its future
        self._version, self._checked = version(_DISTRIBUTION), set[str]()
        self.was_used = False
        try:
            with self._faults_as_errors():
                self._threads = self._workers(_SECONDS_FOR_FIRST_WORKER)
        except BaseException:
            self.close()
            raise

    def width(self, work: float) -> int:
        return sum(self._threads.values()) if work >= _LEAST_WORK else 0

    def map(
        self, recipe: Callable[[], Built], job: Callable[[Built, Item, Flag], Done], items: Iterable[Item], width: int
    ) -> Generator[Done]:
        self.was_used = True
        name, numbers, running = f"ppc-{uuid.uuid4().hex}", count(), set[Any]()

        def start(item: Item) -> Callable[[], Done]:
            message = packed((job, item))
            with self._faults_as_errors():
                hint = {"workers": [home], "allow_other_workers": True} if (home := next(homes, None)) else {}
                key, argument = (name, next(numbers)), self._sent(message)
                future = self._client.submit(operator.call, resident, argument, key=key, retries=1, **hint)
            running.add(future)
            return lambda: finish(future)

        def finish(future: Any) -> Done:
            with self._faults_as_errors():
                reply = self._result(future)
            running.remove(future)
            done: Done = opened(reply)
            return done

        try:
            with self._faults_as_errors():
                if self._shipped[0] is not recipe:  # as a task, not scattered, so that it outlives any worker
                    message = self._sent(packed(_Resident(packed(partial(_built, recipe, self._version)))))
                    self._shipped = recipe, self._client.submit(pickle.loads, message, pure=False)
                resident, threads = self._shipped[1], self._workers(_SECONDS_FOR_NEW_WORKER)
            # Dask would give all the first jobs to the one worker that has the recipe.
            homes = (home for slot in range(2 * max(threads.values())) for home in threads if slot < 2 * threads[home])
            yield from in_order(start, items, AHEAD * sum(threads.values()))
        finally:
            for future in running:
                future.release()

    def close(self) -> None:
        if self._shipped[1]:
            self._shipped[1].release()  # an error's traceback may hold on to it
        if self._is_ours:
            with suppress(OSError):
                self._client.close()

    def _sent(self, message: bytes) -> object:
        """The message, or a future of it if it is large."""
        if len(message) <= _PIECE:
            return message
        starts = range(0, len(message), _PIECE)
        pieces = [self._client.submit(bytes, message[at : at + _PIECE], pure=False) for at in starts]
        return self._client.submit(b"".join, pieces, pure=False)

    def _result(self, future: Any) -> bytes:
        """Dask itself would wait for ever if all workers had gone."""

        async def fetch() -> Any:
            return await self._client.gather(future, asynchronous=True)

        fetched = asyncio.run_coroutine_threadsafe(fetch(), self._client.loop.asyncio_loop)
        while not wait([fetched], 1).done:
            self._workers(_SECONDS_FOR_NEW_WORKER)
        return bytes(fetched.result())

    def _workers(self, seconds: float) -> dict[str, int]:
        """The threads of each. It waits so long for there to be any."""
        end = time.monotonic() + seconds
        while not (threads := self._client.nthreads(callback_timeout=_SECONDS_TO_ANSWER)):
            if time.monotonic() > end:
                raise Lost(
                    f"{self._name} has no workers; start some with: dask worker {self._client.scheduler.address}"
                )
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        self._check_versions(threads.keys() - self._checked)
        return dict(threads)

    def _check_versions(self, workers: set[str]) -> None:
        found = self._client.run(version, _DISTRIBUTION, workers=list(workers), on_error="return") if workers else {}
        for worker, theirs in found.items():
            if isinstance(theirs, str | PackageNotFoundError):  # any other fault is of a worker that has just left
                _check_version(f"the worker at {worker}", theirs, self._version)
        self._checked |= workers

    @contextmanager
    def _faults_as_errors(self) -> Generator[None]:
        try:
            yield
        except (Error, MemoryError):
            raise
        except KilledWorker:
            raise Lost(f"on {self._name}, one job has ended several workers; they may lack memory") from None
        except Exception as fault:  # Dask has no one class for its faults
            if isinstance(fault, OSError | CancelledError) or self._client.status != "running":
                raise Lost(f"the connection to {self._name} was lost") from None
            raise Lost(f"{self._name} failed: {type(fault).__name__}: {fault}") from fault


def _connected(typed: str) -> Any:
    found = _ADDRESS.fullmatch(typed.strip())
    if not found or not 0 < int(found["port"]) < 2**16:
        raise Error(f"a scheduler's address looks like tcp://127.0.0.1:8786, but this is {typed!r}")
    address, thread = found[0].rstrip("/"), ThreadPoolExecutor(1)  # the caller's may have an event loop of its own
    kind = thread.submit(asyncio.run, _kind_of_server(address))
    thread.shutdown(wait=False)
    try:
        if kind.result() == "Scheduler":
            return Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (ValueError, TypeError) as fault:  # such as an unknown protocol, or TLS with no certificate
        raise Error(f"cannot use the address {address}: {fault}") from None
    except Exception:  # whatever comes of talking to nothing, or to some other server
        pass
    raise Error(f"no Dask scheduler answers at {address}; check the address, or run `dask scheduler`")


async def _kind_of_server(address: str) -> object:
    """A `Client` would wait for ever on a port that listens and says nothing."""
    settings = Security().get_connection_args("client")
    async with asyncio.timeout(_SECONDS_TO_CONNECT), rpc(address, connection_args=settings) as server:
        return (await server.identity())["type"]


def _check_version(worker: str, theirs: object, ours: str) -> None:
    if theirs != ours:
        has = f"ppc {theirs}" if isinstance(theirs, str) else "no ppc"
        raise Lost(f"{worker} has {has}; install version {ours} of {_DISTRIBUTION} there")


def _built(recipe: Callable[[], Built], wanted: str) -> Built:
    """A worker may have joined since the versions were checked."""
    _check_version("a new worker", version(_DISTRIBUTION), wanted)
    return recipe()


class _Resident(Resident):
    def __call__(self, message: bytes) -> bytes:
        """Dask cannot stop a task that has begun, so this one watches for its own cancellation."""
        worker, stop = get_worker(), Flag(0)
        task = worker.state.tasks[worker.get_current_task()]
        with ThreadPoolExecutor(1) as pool:
            reply = pool.submit(self.reply, message, stop)
            while not wait([reply], _SECONDS_BETWEEN_LOOKS).done:
                if task.state == "cancelled":
                    stop.value = 1
            return reply.result()
