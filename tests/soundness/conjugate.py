"""Groups under conjugate priors. The evidence is prior x likelihood / posterior at one point, with SciPy's densities."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

from soundness.writing import Moments, Program, Truth, lisp


class Likelihood(NamedTuple):
    """The variable is `x`, and each row has a positive integer `n`. `gains` is what `y` adds to the prior."""

    text: str
    twin: Callable
    gains: Callable
    as_datum: Callable = lambda y: y


_OF_A_BETA = (
    Likelihood("(flip x)", lambda x, n: stats.bernoulli(x), lambda y, n: (y, 1 - y), bool),
    Likelihood("(bernoulli x)", lambda x, n: stats.bernoulli(x), lambda y, n: (y, 1 - y)),
    Likelihood("(binomial n x)", lambda x, n: stats.binom(n, x), lambda y, n: (y, n - y)),
    Likelihood("(geometric x)", lambda x, n: stats.nbinom(1, x), lambda y, n: (n / n, y)),
    Likelihood("(negative-binomial n x)", lambda x, n: stats.nbinom(n, x), lambda y, n: (n, y)),
)
_OF_A_GAMMA = (
    Likelihood("(poisson x)", lambda x, n: stats.poisson(x), lambda y, n: (y, n / n)),
    Likelihood("(poisson (* n x))", lambda x, n: stats.poisson(n * x), lambda y, n: (y, n)),
    Likelihood("(exponential (/ x n))", lambda x, n: stats.expon(0, n / x), lambda y, n: (n / n, y / n)),
    Likelihood("(gamma n x)", lambda x, n: stats.gamma(n, 0, 1 / x), lambda y, n: (n, y)),
    Likelihood(
        "(normal 1 (/ n (sqrt x)))",
        lambda x, n: stats.norm(1, n / x**0.5),
        lambda y, n: (n / n / 2, ((y - 1) / n) ** 2 / 2),
    ),
)


def _beta(a, b):
    return stats.beta(a, b)


def _gamma(shape, rate):
    return stats.gamma(shape, 0, 1 / rate)


def _log_density(twin, values):
    return twin.logpmf(values) if hasattr(twin, "logpmf") else twin.logpdf(values)


class Conjugate(Program):
    def write(self):
        self.truth = Truth()
        for _ in range(self.pick(1, 1, 2)):
            self.maybe_unrelated_draw()
            self.pick(self.numbers, self.numbers, self.numbers, self.shares)()
        return self.case(self.truth)

    def numbers(self):
        shape, rate = self.pick(0.5, 1, 2, 30), self.pick(0.5, 1, 3, 20)
        prior, distribution, parameters, likelihoods = self.pick(
            (f"(beta {shape} {rate})", _beta, (shape, rate), _OF_A_BETA),
            ("(uniform-continuous 0 1)", _beta, (1, 1), _OF_A_BETA),
            (f"(gamma {shape} {rate})", _gamma, (shape, rate), _OF_A_GAMMA),
            (f"(exponential {rate})", _gamma, (1, rate), _OF_A_GAMMA),
            (f"(chi-squared {2 * shape})", _gamma, (shape, 0.5), _OF_A_GAMMA),
        )
        size = self.pick(1, self.width())
        lookup, keys = self.by_group(size, f"(sample {prior})")
        points, posterior = self.numpy.uniform(0.2, 0.8, size), np.tile(np.array(parameters, float), (size, 1))
        for _ in range(self.pick(1, 1, 2)):
            self.observe(lookup, keys, self.pick(*likelihoods), points, posterior)
        after = distribution(*posterior.T)
        self.truth.log_evidence += (distribution(*parameters).logpdf(points) - after.logpdf(points)).sum()
        self.report_groups(self.bind("xs", f"(mapv (fn [g] {lookup}) {lisp(keys)})"), after.mean(), after.var())

    def observe(self, lookup, keys, likelihood, points, posterior):
        members = np.array(self.memberships(len(keys), self.length()))
        sizes = self.numpy.integers(1, self.pick(2, 4, 50), len(members))
        twin = likelihood.twin(points[members], sizes)
        values = twin.rvs(len(members), random_state=self.numpy)
        written = [likelihood.as_datum(each) for each in values.tolist()]
        if values.dtype == float:
            values = np.array(written := [each if self.chance(0.9) else math.ceil(each) for each in written], float)
        is_given = self.numpy.random(len(members)) >= self.pick(0, 0, 0.2)
        self.truth.log_evidence += _log_density(twin, values)[is_given].sum()
        np.add.at(posterior, members[is_given], np.transpose(likelihood.gains(values, sizes))[is_given])
        code = f"(let [x {lookup}] (observe {likelihood.text} y))"
        columns = {"g": [keys[each] for each in members], "n": sizes}
        columns["y"] = [each if given else None for each, given in zip(written, is_given, strict=True)]
        self.do(self.each_row(columns, code if is_given.all() else f"(when (some? y) {code})"))

    def report_groups(self, name, means, variances):
        """They are independent, so sums and products have simple moments."""
        values = self.truth.values
        if self.chance(0.7):
            every = self.report(name)
            values.update((f"{every}[{at}]", Moments(mean, variances[at] ** 0.5)) for at, mean in enumerate(means))
        values[self.report(f"(- 1 (* 3 (last {name})))")] = Moments(1 - 3 * means[-1], 3 * variances[-1] ** 0.5)
        if self.chance(0.4):
            total = self.bind("total", self.total(name))
            values[self.report(total)] = Moments(means.sum(), variances.sum() ** 0.5)
            values[self.report(f"(- {total} (first {name}))")] = Moments(
                means[1:].sum(), variances[1:].sum() ** 0.5, 1e-12
            )
        if len(means) > 1 and self.chance(0.3):
            mean, square = means[:2].prod(), (variances + means**2)[:2].prod()
            values[self.report(f"(* (first {name}) (second {name}))")] = Moments(mean, (square - mean**2) ** 0.5)

    def shares(self):
        width, size = self.width() + 1, self.pick(1, 2, 5)
        prior = self.numpy.choice([0.5, 1, 3], width)
        lookup, keys = self.by_group(size, f"(sample (dirichlet {self.given(prior)}))")
        members, point = self.memberships(size, self.length()), np.full(width, 1 / width)
        kind = self.pick("discrete", "categorical", "multinomial")
        trials = 7 if kind == "multinomial" else 1
        counts = self.numpy.multinomial(trials, self.numpy.dirichlet(prior), len(members))
        labels = [f"label {at}" for at in range(width)]
        text, values = {
            "discrete": (f"(discrete {lookup})", counts.argmax(axis=1)),
            "categorical": (f"(categorical (map vector {lisp(labels)} {lookup}))", np.array(labels)[counts.argmax(1)]),
            "multinomial": (f"(multinomial {trials} {lookup})", counts),
        }[kind]
        self.do(self.each_row({"g": [keys[each] for each in members], "y": values}, f"(observe {text} y)"))
        posterior = np.tile(prior, (size, 1))
        np.add.at(posterior, members, counts)
        self.truth.log_evidence += stats.multinomial.logpmf(counts, trials, point).sum()
        for each in posterior:
            self.truth.log_evidence += stats.dirichlet.logpdf(point, prior) - stats.dirichlet.logpdf(point, each)
        name, last = self.report(f"(let [g {lisp(keys[-1])}] {lookup})"), stats.dirichlet(posterior[-1])
        for at, (mean, variance) in enumerate(zip(last.mean(), last.var(), strict=True)):
            self.truth.values[f"{name}[{at}]"] = Moments(mean, variance**0.5)
