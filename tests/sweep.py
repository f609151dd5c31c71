"""Default runs on regressions and mixtures as people write them, against a grid: `python -m sweep [SEEDS]`, from here.

Each family has a line `z` in one predictor, and a third unknown `c`, all under one normal prior.
"""

import itertools
import math
import os
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
from scipy import optimize, stats
from scipy.special import expit, log_expit, log_ndtr, logsumexp, ndtr, softmax

import ppc

ROWS, PRIOR_SDS = 120, (2, 20, 1000)
TOLERANCE = 0.1  # of an sd, and in the log evidence, beyond five standard errors


class Family(NamedTuple):
    """`draw(generator, z)` simulates with c at 0.7, and `log_density(y, z, c)` is the reference."""

    weight: str
    draw: Callable
    log_density: Callable


def _coins(chance):
    return lambda generator, z: (generator.random(len(z)) < chance(z)).astype(int)


def _ordered(y, z, c):
    cuts = [-np.inf, 0, np.exp(c), np.inf]
    return np.log(sum((y == k) * (expit(cuts[k + 1] - z) - expit(cuts[k] - z)) for k in range(3)))


def _three_ways(z, c):
    return np.stack(np.broadcast_arrays(0, z, c))


def _inflated(log_share, log_rest, log_density, y):
    return np.logaddexp(log_share + log_density, np.where(y == 0, log_rest, -np.inf))


FAMILIES = {
    "logistic": Family("(observe (bernoulli (logistic z)) y)", _coins(expit), lambda y, z, c: log_expit((2 * y - 1) * z)),
    "probit": Family("(observe (bernoulli (* 0.5 (+ 1 (erf (/ z (sqrt 2)))))) y)", _coins(ndtr),
        lambda y, z, c: log_ndtr((2 * y - 1) * z)),
    "complementary log-log": Family("(observe (bernoulli (- 1 (exp (- (exp z))))) y)", _coins(lambda z: -np.expm1(-np.exp(z))),
        lambda y, z, c: np.where(y, np.log(-np.expm1(-np.exp(z))), -np.exp(z))),
    "Poisson": Family("(observe (poisson (exp z)) y)", lambda g, z: g.poisson(np.exp(z)),
        lambda y, z, c: stats.poisson.logpmf(y, np.exp(z))),
    "negative binomial": Family("(observe (negative-binomial (exp c) (/ (exp c) (+ (exp c) (* 9 (exp z))))) y)",
        lambda g, z: g.negative_binomial(2, 2 / (2 + 9 * np.exp(z))),
        lambda y, z, c: stats.nbinom.logpmf(y, np.exp(c), expit(c - z - math.log(9)))),
    "softmax": Family("(observe (discrete [1 (exp z) (exp c)]) y)",
        lambda g, z: (g.random(len(z)) > softmax(_three_ways(z, 0.7), 0).cumsum(0)).sum(0),
        lambda y, z, c: (y == 1) * z + (y == 2) * c - logsumexp(_three_ways(z, c), 0)),
    "ordinal": Family("(let [p (logistic (- z)) q (logistic (- (exp c) z))] (observe (discrete [p (- q p) (- 1 q)]) y))",
        lambda g, z: np.digitize(z + g.logistic(size=len(z)), [0, 2]), _ordered),
    "gamma": Family("(observe (gamma (exp c) (/ (exp c) (exp z))) y)", lambda g, z: g.gamma(2, np.exp(z) / 2),
        lambda y, z, c: stats.gamma.logpdf(y, np.exp(c), scale=np.exp(z - c))),
    "beta": Family("(let [m (logistic z) k (* 5 (exp c))] (observe (beta (* m k) (* (- 1 m) k)) y))",
        lambda g, z: g.beta(10 * expit(z), 10 * expit(-z)).clip(1e-4, 1 - 1e-4),
        lambda y, z, c: stats.beta.logpdf(y, 5 * np.exp(c) * expit(z), 5 * np.exp(c) * expit(-z))),
    "Student's t": Family("(observe (student-t-loc-scale 4 z (exp c)) y)", lambda g, z: z + 2 * g.standard_t(4, len(z)),
        lambda y, z, c: stats.t.logpdf(y, 4, z, np.exp(c))),
    "zero-inflated": Family("(observe (poisson (if (sample (flip (logistic c))) (* 4 (exp z)) 0)) y)",
        lambda g, z: g.poisson(4 * np.exp(z)) * (g.random(len(z)) < expit(0.7)),
        lambda y, z, c: _inflated(log_expit(c), log_expit(-c), stats.poisson.logpmf(y, 4 * np.exp(z)), y)),
    "occupancy": Family("(observe (binomial 6 (if (sample (flip (logistic z))) (logistic c) 0)) y)",
        lambda g, z: g.binomial(6, expit(0.7), len(z)) * (g.random(len(z)) < expit(z)),
        lambda y, z, c: _inflated(log_expit(z), log_expit(-z), stats.binom.logpmf(y, 6, expit(c)), y)),
    "outliers": Family("(observe (if (sample (flip (logistic c))) (normal z 0.3) (normal 0 6)) y)",
        lambda g, z: np.where(g.random(len(z)) < expit(0.7), g.normal(z, 0.3), g.normal(0, 6, len(z))),
        lambda y, z, c: np.logaddexp(log_expit(c) + stats.norm.logpdf(y, z, 0.3), log_expit(-c) + stats.norm.logpdf(y, 0, 6))),
}  # fmt: skip
PROGRAM = """(defn logistic [z] (/ 1 (+ 1 (exp (- z)))))
(defquery sweep [xs ys]
  (let [a (sample (normal 0 {sd})) b (sample (normal 0 {sd})) c (sample (normal 0 {sd}))]
    (doseq [[x y] (map vector xs ys)] (let [z (+ a (* b x))] {weight}))
    {{:a a :b b :c c}}))"""


def reference(family, sd, xs, ys):
    """The log evidence, the means and the sds, from a grid that is laid around the mode."""

    def log_density(points):
        a, b, c = points[:, :, None]
        with np.errstate(all="ignore"):
            logs = family.log_density(ys, a + b * xs, c).sum(1)
        return np.nan_to_num(logs, nan=-np.inf) + stats.norm.logpdf(points, 0, sd).sum(0)

    has_c = " c" in family.weight
    root = np.array([[1, -xs.mean() / xs.std(), 0], [0, 1 / xs.std(), 0], [0, 0, 1]])
    mode = optimize.minimize(lambda u: -log_density((root @ u)[:, None])[0], [0.3, 0.9, 0.7 * has_c], method="Powell").x
    mean, root = root @ mode, root * [0.3, 0.3, 0.3 if has_c else sd]
    for size, reach in ((13, 3), (15, 5), (25, 7)):  # each grid shapes the next
        axis = np.linspace(-reach, reach, size)
        points = mean[:, None] + root @ np.array(list(itertools.product(axis, repeat=3))).T
        logs, cell = log_density(points), abs(np.linalg.det(root)) * (axis[1] - axis[0]) ** 3
        mean, covariance = points @ softmax(logs), np.cov(points, aweights=softmax(logs), bias=True)
        root = np.linalg.cholesky(covariance + root @ root.T * (axis[1] - axis[0]) ** 2 / 12)
    return logsumexp(logs) + math.log(cell), mean, np.sqrt(covariance.diagonal())


def verdicts(name, sd, is_raw, seeds):
    """For each seed: right, wrong, or refused."""
    family, generator = FAMILIES[name], np.random.default_rng(list(name.encode()))
    scaled = generator.normal(size=ROWS)
    xs, ys = (500 + 200 * scaled if is_raw else scaled), family.draw(generator, 0.3 + 0.9 * scaled)
    log_evidence, means, sds = reference(family, sd, xs, ys)
    model = ppc.compile(PROGRAM.format(sd=sd, weight=family.weight), data={"xs": xs, "ys": ys})
    for seed in range(seeds):
        try:
            result = model.run(seed=seed, threads=1)
        except ppc.Error as error:
            yield "refused", error.message
            continue
        gaps = [abs(result.log_evidence - log_evidence) - 5 * result.log_evidence_se]  # NaN if it is not estimated
        for found, mean, spread in zip(result.values.values(), means, sds, strict=True):
            gaps += [(abs(found.mean - mean) - 5 * found.mcse) / spread, abs(found.sd / spread - 1)]
        yield ("wrong" if np.nanmax(gaps) > TOLERANCE else "right"), f"by {result.method}, off by {np.round(gaps, 2)}"


def _counts(case):
    found = list(verdicts(*case))
    for seed, (verdict, why) in enumerate(found):
        if verdict != "right":
            print(*case[:3], f"seed {seed}: {verdict}, {why}", flush=True)
    return Counter(verdict for verdict, _ in found)


def main(seeds=5):
    with ProcessPoolExecutor() as pool:
        totals = sum(pool.map(_counts, itertools.product(FAMILIES, PRIOR_SDS, (False, True), [seeds])), Counter())
    print(dict(totals))
    sys.exit(totals["wrong"] > 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
