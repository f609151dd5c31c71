"""The choices and limits of a run's options, and their checks."""

import os
from collections.abc import Collection, Sequence

from ppc.grammar.errors import Error
from ppc.inference.request import Progress, Request
from ppc.runtime.results.posterior import check_range

# Anglican's other algorithms: the nearest method, or what to do in their place.
_NEAREST = {
    **dict.fromkeys(["rmh", "almh", "plmh", "palmh"], "lmh"),
    **dict.fromkeys(["pfilter", "pcascade", "pimh"], "smc"),
    **dict.fromkeys(["pgibbs", "pgas", "ipmcmc", "bbvb", "ais"], "tempered"),
}
_POINTERS = dict.fromkeys(["bamc", "siman"], "--map for finite variables, or `ppc fit` for numbers")
PICTURES = ("model", "factors", "circuit")
MAX_PARTICLES = 10**13
MAX_THREADS = 1024
MAX_EFFORT = 10**6


def check_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise Error(f"{option} must be one of {', '.join(choices)}, but is {value}")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def all_methods() -> Sequence[str]:
    from ppc.inference.auto import METHODS  # a network does not need the compiler

    return (*METHODS, "exact", "gibbs", "bp")


def all_engines() -> Sequence[str]:
    from ppc.inference.engines import ENGINES

    return ENGINES


def method_named(name: str) -> str:
    name = str(name).lstrip(":")
    if name in _POINTERS:
        raise Error(f"ppc has no {name}; to find the likeliest values, use {_POINTERS[name]}")
    if name != "auto":
        check_choice("method", _NEAREST.get(name, name), all_methods())
    return _NEAREST.get(name, name)


def request_of(
    particles: float | None,
    ess: float | None,
    effort: float,
    seed: int | None,
    method: str,
    engine: str,
    threads: int | None,
    map: bool,  # noqa: A002
    progress: Progress | None,
) -> Request:
    method = method_named(method)
    if engine != "auto":
        check_choice("engine", engine, all_engines())
    for option, number, low, high in (
        ("particles", particles, 1, MAX_PARTICLES),
        ("ess", ess, 1, MAX_PARTICLES),
        ("threads", threads, 1, MAX_THREADS),
        ("seed", seed, 0, 2**128),
    ):
        check_range(option, number, low, high)
    if not 0 < effort <= MAX_EFFORT:
        raise Error(f"effort must be above 0 and at most {MAX_EFFORT:,}, but is {effort}")
    if particles and ess:
        raise Error("give either particles or ess, not both")
    seed = int.from_bytes(os.urandom(4)) if seed is None else int(seed)
    size, threads = int(particles) if particles else None, int(threads or usable_cores())
    return Request(method, engine, size, ess, seed, threads, map, progress, effort)
