"""Running programs, and comparing answers at a declared false-alarm rate."""

import ctypes
import logging
import math

import numpy as np
import pytest
from scipy import stats

import ppc
from ppc.runtime.islands import Layout

# The chance that one comparison fails by luck. Errors are estimated from 64 groups, so they follow Student's t.
FALSE_ALARM_RATE = 1e-6
Z = stats.t.isf(FALSE_ALARM_RATE / 2, 30)

ENGINES = ("interpreter", "native")


class FailOnInternalError(logging.Handler):
    """ppc goes on without a stage that fails, which would hide the fault from a test."""

    def emit(self, record):
        if "internal error" in record.getMessage():
            pytest.fail(record.getMessage())


def mostly_later(cases, quick):
    """Only the first few are in `make test`; `make thorough` runs the others."""
    return [
        pytest.param(case, marks=[pytest.mark.thorough] * (at >= quick), id=str(case if isinstance(case, str) else at))
        for at, case in enumerate(cases)
    ]


def run(text, *, data=(), opt="auto", value=None, **options):
    """The result, reliable or not."""
    if not text.lstrip().startswith("(def") and not text.lstrip().startswith("(ns"):
        text = f"(defquery q [] {text})"
    try:
        return ppc.compile(text, data=data, opt=opt, value=value).run(**{"seed": 1, "particles": 20_000, **options})
    except ppc.Unreliable as unreliable:
        return unreliable.result


def assert_near(estimate, error, truth, what=""):
    assert abs(estimate - truth) <= Z * error + 1e-9 * (1 + abs(truth)), f"{what}: {estimate} +- {error}, not {truth}"


def assert_right(result, /, log_evidence=None, **means):
    if log_evidence is not None:
        assert_near(result.log_evidence, result.log_evidence_se, log_evidence, "log evidence")
    for name, mean in means.items():
        assert_near(result[name].mean, result[name].mcse, mean, name)


def assert_agree(one, other):
    assert_near(
        one.log_evidence, math.hypot(one.log_evidence_se, other.log_evidence_se), other.log_evidence, "evidence"
    )
    size = min(result.ess or math.inf for result in (one, other))
    for name in one.values.keys() | other.values.keys():
        presence = [result[name].present if name in result.values else 0 for result in (one, other)]
        assert_near(presence[0], size**-0.5, presence[1], f"presence of {name}")
        if min(presence) * size < 200:
            continue
        a, b, noise = one[name], other[name], (min(presence) * size) ** -0.5
        if a.mean is not None:
            assert_near(a.mean, math.hypot(a.mcse, b.mcse) + 0.1 * noise * max(a.sd, b.sd), b.mean, name)
            assert_near(a.sd, 3 * noise * max(a.sd, b.sd), b.sd, f"sd of {name}")
        for label in a.probabilities.keys() & b.probabilities.keys():
            assert_near(a.probabilities[label], noise, b.probabilities[label], f"{name} = {label}")


def sampled(text, data=(), particles=4_000):
    """The answer with no rewrite."""
    model = ppc.compile(text, data=data, opt="none")
    try:
        return model.run(method="importance", engine="interpreter", particles=particles, seed=1, threads=1)
    except ppc.Unreliable as unreliable:  # its errors are still good enough for a bound that is this wide
        return unreliable.result


def draws(body, engine, size=30_000):
    """Every particle's values of a program that returns a sequence of numbers."""
    plan, _ = ppc.compile(f"(defquery q [] {body})", opt="none")._planner.choose("none", "importance", engine, size, 1)
    chosen = next(plan.engines.candidates(engine, size, False))
    sample = chosen.simulate(Layout(size), np.random.SeedSequence(1), ctypes.c_int64(0))
    return [np.array(x.over(sample.place)) if hasattr(x, "over") else np.full(size, x) for x in sample.outcome.at(0)]
