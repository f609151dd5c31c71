"""Sends one generated program down every route, and holds each answer to the truth."""

import random
from dataclasses import dataclass, field
from unittest.mock import patch

from support import Z

import ppc
from ppc.compiler.static import propagation
from soundness.conjugate import Conjugate
from soundness.finite import Finite
from soundness.gaussian import Gaussian
from soundness.paths import PATHS, forcing, watching
from soundness.writing import Moments

_GENERATORS = (Gaussian, Conjugate, Gaussian, Finite, Gaussian, Conjugate, Gaussian)
_EXACT, _INTEGRATED = 1e-6, 3e-3  # errors allowed, in sds
_ROUNDING_OF_DATA = 1e-5  # in the log evidence, as data near 1e6 may have noise of 1e-3
_SHARE_WITH_LLVM = 0.02
_FEW_POINTS = 31  # for the quantiles of formulas, which are not checked, and would take most of the time
_OPTIONS = {"seed": 1, "threads": 1}
_REFUSALS = ("has no exact answer", "too wide for exact inference", "cannot be integrated", "cannot be a native kernel",
             "rounding would decide the answer")  # fmt: skip


@dataclass
class Outcome:
    answers: int = 0
    refusals: int = 0
    natural_paths: set = field(default_factory=set)  # that it took by its own size
    forced_paths: set = field(default_factory=set)


def case_of(seed):
    return _GENERATORS[seed % len(_GENERATORS)](seed).write()


def _as_written(case):
    return ppc.compile(case.text, data=case.data).run(method=case.method, **_OPTIONS)


def _compiled(case):
    return ppc.compile(ppc.compile(case.text, data=case.data).source).run(method=case.method, **_OPTIONS)


def _compiled_without_data(case):
    return ppc.compile(ppc.compile(case.text).source, data=case.data).run(method=case.method, **_OPTIONS)


def _delayed(case, engine="interpreter"):
    model = ppc.compile(case.text, data=case.data, opt="dynamic")
    return model.run(method="importance", particles=128, engine=engine, **_OPTIONS)


def _delayed_on_a_kernel(case):
    return _delayed(case, "native")


def routes_of(case, seed):
    """Each is a way to run the program, and the paths to force on it. The last is drawn by lot."""
    choices = random.Random(-seed)
    uses_llvm = choices.random() < _SHARE_WITH_LLVM and not case.is_large
    every = [name for name, path in PATHS.items() if uses_llvm or not path.needs_llvm]
    others = [_compiled_without_data if case.data else _compiled]
    if case.is_gaussian:
        others = [_delayed_on_a_kernel] if uses_llvm else [*others, _delayed]
    return [
        (_as_written, []),
        (_as_written, every),
        (_compiled, [] if case.is_large else every),
        (choices.choice(others), [name for name in every if choices.random() < 0.5]),
    ]


def check(seed, *, draws_lots=True):
    """It raises at a wrong answer or a crash, with a note of the route."""
    case, outcome = case_of(seed), Outcome()
    for route, forced in routes_of(case, seed)[: None if draws_lots else -1]:
        with forcing(forced), watching() as taken, patch.object(propagation, "_POINTS", _FEW_POINTS):
            try:
                assert_true(route(case), case.truth)
                outcome.answers += 1
            except BaseException as fault:
                if not _is_refusal(fault):
                    fault.add_note(f"seed {seed}, {route.__name__}, forcing {forced}")
                    raise
                outcome.refusals += 1
        (outcome.forced_paths if forced else outcome.natural_paths).update(taken)
    return outcome


def _is_refusal(fault):
    if isinstance(fault, ppc.Unreliable):
        return True
    return isinstance(fault, ppc.Error) and any(words in fault.message for words in _REFUSALS)


def assert_true(result, truth):
    is_sampled = bool(result.particles)
    error = _INTEGRATED if result.method == "quadrature" else _EXACT

    def assert_near(what, found, wanted, unit, slack):
        allowed = error * unit + slack
        assert abs(found - wanted) <= allowed, f"{what} is {found}, not {wanted} +- {allowed:.2g}"

    unit = max(1, abs(truth.log_evidence) / 100)
    slack = _ROUNDING_OF_DATA + Z * result.log_evidence_se
    assert_near("the log evidence", result.log_evidence, truth.log_evidence, unit, slack)
    assert result.values.keys() == truth.values.keys()
    means = [abs(each.mean) for each in truth.values.values() if isinstance(each, Moments)]
    largest = max(means, default=0.0)  # terms of this size may cancel in another value, and leave their rounding
    for name, wanted in truth.values.items():
        found = result[name]
        if is_sampled and name in truth.unrelated:
            continue
        if isinstance(wanted, Moments):
            slack = wanted.slack + 1e-13 * abs(wanted.mean) + 1e-14 * largest
            assert_near(f"the mean of {name}", found.mean, wanted.mean, wanted.sd, slack)
            assert_near(f"the sd of {name}", found.sd, wanted.sd, wanted.sd, slack)
        else:
            for label, chance in wanted.items():
                assert_near(f"P({name} = {label})", found.probabilities.get(label, 0), chance, 1, 0)
