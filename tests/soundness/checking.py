"""Sends one generated program down every route, and holds each answer to the truth."""

import random
from dataclasses import dataclass, field

from support import Z

import ppc
from soundness.conjugate import Conjugate
from soundness.finite import Finite
from soundness.gaussian import Gaussian
from soundness.paths import PATHS, forcing, watching
from soundness.writing import Moments

_GENERATORS = (Gaussian, Conjugate, Gaussian, Finite, Gaussian)
_EXACT, _INTEGRATED = 1e-6, 3e-3  # errors allowed, in sds
_SHARE_WITH_LLVM = 0.02
_REFUSALS = ("has no exact answer", "cannot be integrated", "cannot be a native kernel")


@dataclass
class Outcome:
    answers: int = 0
    refusals: int = 0
    natural_paths: set = field(default_factory=set)  # that it took by its own size
    forced_paths: set = field(default_factory=set)


def case_of(seed):
    return _GENERATORS[seed % len(_GENERATORS)](seed).write()


def check(seed):
    """It raises at a wrong answer or a crash, with a note of the route."""
    case, choices, outcome = case_of(seed), random.Random(-seed), Outcome()
    uses_llvm = choices.random() < _SHARE_WITH_LLVM
    cheap = [name for name, path in PATHS.items() if uses_llvm or not path.needs_llvm]
    texts = set()
    for forced in ([], cheap, [name for name in cheap if choices.random() < 0.5]):
        with forcing(forced), watching() as taken:
            try:
                _down_routes(case, outcome, texts, choices, uses_llvm)
            except BaseException as fault:
                fault.add_note(f"seed {seed}, forcing {'all' if forced is cheap else forced}")
                raise
        (outcome.forced_paths if forced else outcome.natural_paths).update(taken)
    return outcome


def _down_routes(case, outcome, texts, choices, uses_llvm):
    def attempt(route, model, **options):
        try:
            assert_true(model.run(seed=1, threads=1, **options), case.truth)
            outcome.answers += 1
        except ppc.Unreliable:
            outcome.refusals += 1
        except Exception as fault:
            if not (isinstance(fault, ppc.Error) and any(words in fault.message for words in _REFUSALS)):
                fault.add_note(f"route: {route}")
                raise
            outcome.refusals += 1

    model = ppc.compile(case.text, data=case.data)
    attempt("source", model, method=case.method)
    if (text := model.source) not in texts:
        texts.add(text)
        attempt("compiled", ppc.compile(text), method=case.method)
    if case.data and (text := ppc.compile(case.text).source) not in texts:
        texts.add(text)
        attempt("compiled without data", ppc.compile(text, data=case.data), method=case.method)
    if case.is_gaussian:  # so that delayed sampling leaves nothing to chance
        delayed = ppc.compile(case.text, data=case.data, opt="dynamic")
        attempt("delayed", delayed, method="importance", particles=128, engine="interpreter")


def assert_true(result, truth):
    is_sampled = bool(result.particles)
    error = _INTEGRATED if result.method == "quadrature" else _EXACT

    def assert_near(what, found, wanted, unit, slack):
        allowed = error * unit + slack
        assert abs(found - wanted) <= allowed, f"{what} is {found}, not {wanted} +- {allowed:.2g}"

    unit = max(1, abs(truth.log_evidence) / 100)
    assert_near("the log evidence", result.log_evidence, truth.log_evidence, unit, Z * result.log_evidence_se)
    assert result.values.keys() == truth.values.keys()
    for name, wanted in truth.values.items():
        found = result[name]
        if is_sampled and name in truth.unrelated:
            continue
        if isinstance(wanted, Moments):
            slack = wanted.slack + 1e-13 * abs(wanted.mean)
            assert_near(f"the mean of {name}", found.mean, wanted.mean, wanted.sd, slack)
            assert_near(f"the sd of {name}", found.sd, wanted.sd, wanted.sd, slack)
        else:
            for label, chance in wanted.items():
                assert_near(f"P({name} = {label})", found.probabilities.get(label, 0), chance, 1, 0)
