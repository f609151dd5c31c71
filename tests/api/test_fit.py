"""Fitted params against closed forms, and against optima that SciPy finds from dense algebra and enumeration."""

import csv
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, special, stats

import ppc
from ppc.grammar.errors import Source, Span
from ppc.grammar.reader import read

PROGRAMS = Path(__file__).parents[2] / "programs"
LEVEL = """(defquery q [ys]
  (loop [level (sample (normal 0 1000)), levels [], ys ys]
    (observe (normal level (sqrt (param :r {}))) (first ys))
    (if (next ys) (recur (sample (normal level (sqrt (param :q {})))) (conj levels level) (rest ys)) levels)))"""


def fit(text, data=(), **options):
    return ppc.compile(text if text.startswith(("(def", ";")) else f"(defquery q [] {text})", data=data).fit(**options)


def observing(dist, values):
    return f"(map #(observe {dist} %) {values})"


def defined(file, name):
    form = next(form for form in read(Source("", file.read_text())) if form.items[1].symbol == name)
    return form.items[2].quoted()


def best_variances(ys, first_variance, steps):
    """By the joint normal density of the whole series."""

    def loss(logs):
        noise, drift = np.exp(logs)
        covariance = first_variance + drift * np.minimum.outer(steps, steps) + noise * np.eye(len(ys))
        return -stats.multivariate_normal(cov=stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))).logpdf(ys)

    found = optimize.minimize(loss, np.log([np.var(np.diff(ys)) / 3] * 2), method="Powell", tol=1e-10)
    return np.exp(found.x), -found.fun


def test_a_local_level_from_distant_starts():
    noise = np.random.default_rng(0).normal(size=(2, 80))
    ys = np.cumsum(40 * noise[0]) + 120 * noise[1]
    (r, q), evidence = best_variances(ys, 1e6, np.arange(80))
    for start in [(1, 1), (1e9, 1e-6), (1e-6, 1e9), (1e12, 1e12), (1e-30, 1e5)]:
        found = fit(LEVEL.format(*start), {"ys": ys.tolist()})
        assert found.values == pytest.approx({"r": r, "q": q}, rel=1e-3)
        assert found.log_evidence == pytest.approx(evidence)


def test_a_long_series_gives_back_its_variances():
    noise = np.random.default_rng(1).normal(size=(2, 30_000))
    found = fit(LEVEL.format(1, 1), {"ys": (np.cumsum(2 * noise[0]) + 3 * noise[1]).tolist()})
    assert found.values == pytest.approx({"r": 9, "q": 4}, rel=0.1)


@pytest.mark.parametrize(
    ("body", "values"),
    [
        (observing("(flip (param :p 0.5))", "[true true false]"), {"p": 2 / 3}),
        (observing("(flip (param :p 1/2))", "[true true]"), {"p": 1}),
        (observing("(flip (param :p 1))", "[true true]") + "(factor (* -4 (param :p 1)))", {"p": 0.5}),
        (observing("(discrete (param :w [1 1 1]))", "[0 0 2 2 2]"), {"w": [1.2, 0, 1.8]}),
        (observing("(normal (param :m 0) (param :s 1))", "[999990 1000010]"), {"m": 1e6, "s": 10}),
        (observing("(normal (param :m 5) (param :s 100))", "[1e-9 3e-9]"), {"m": 2e-9, "s": 1e-9}),
        (observing("(uniform-continuous (param :a -5) (param :b 10))", "[1.5 2 3.7]"), {"a": 1.5, "b": 3.7}),
        (observing("(laplace (param :m 0) (param :s 1))", "[1.5 2 3.7 9 -4]"), {"m": 2, "s": 3.04}),
        (observing("(mvn [0 0] (param :c [[1 0] [0 1]]))", "[[2 1] [0 1]]"), {"c": [[2, 1], [1, 1]]}),
        (observing("(normal (sample (normal 0 (sqrt (param :v 5)))) 1)", "[0.5 -0.5]"), {"v": 0}),
        (
            "(let [a (param :a 0.1) b (param :b 0.8)] " + observing("(discrete [a b (- 1 a b)])", "[0 0 0 1 2])"),
            {"a": 0.6, "b": 0.2},
        ),
        (
            "(observe (normal 0 (param :s 1)) 2) [(normal 0 (sample (normal 0 1))) (param :idle 3)]",
            {"s": 2, "idle": 3},
        ),
    ],
)
def test_closed_forms(body, values):
    found = fit(body)
    assert found.values.keys() == values.keys()
    for name, value in values.items():
        assert np.array(found.values[name]) == pytest.approx(np.array(value), rel=1e-4, abs=1e-13 if value else 1e-4)


def test_conjugate_variables_are_integrated():
    counts = [1, 9, 4, 5, 0, 2, 7]
    found = fit(observing("(binomial 10 (sample (beta (param :a 1) (param :b 1))))", counts))
    best = optimize.minimize(lambda logs: -stats.betabinom(10, *np.exp(logs)).logpmf(counts).sum(), [0, 0])
    assert list(found.values.values()) == pytest.approx(np.exp(best.x), rel=1e-4)
    assert found.log_evidence == pytest.approx(-best.fun)


@pytest.mark.parametrize("scales", [(1, 1, 1), (1e-3, 1, 1e4)])
def test_a_concave_fit_needs_no_search(scales, monkeypatch):
    monkeypatch.delattr("ppc.inference.optimisers.maximising._Search")
    generator = np.random.default_rng(0)
    design = np.column_stack([np.ones(500), generator.normal(size=(500, 2))])
    counts = generator.poisson(np.exp(design @ [5, 0.5, -0.3]))
    best = optimize.root(lambda w: design.T @ (counts - np.exp(design @ w)), [5, 0.5, -0.3], tol=1e-13).x
    text = (
        "(defquery q [X ys] (doseq [[x y] (map vector X ys)] (observe (poisson (exp (dot x (param :w [0 0 0])))) y)))"
    )
    found = fit(text, {"X": design * scales, "ys": counts})
    assert found.values["w"] == pytest.approx(best / scales, rel=1e-7)
    assert found.log_evidence == pytest.approx(stats.poisson.logpmf(counts, np.exp(design @ best)).sum())


@pytest.mark.parametrize("seed", range(3))
def test_a_cubic_in_the_calendar_year(seed):
    generator = np.random.default_rng(seed)
    years = generator.integers(1990, 2025, 400).astype(float)
    design = ((years[:, None] - 2007) / 10) ** np.arange(4)
    ys = generator.random(400) < special.expit(design @ [0.3, 1, -0.5, 0.4])
    best = optimize.minimize(lambda w: -stats.bernoulli.logpmf(ys, special.expit(design @ w)).sum(), np.zeros(4))
    text = """(defquery q [years ys] (doseq [[t y] (map vector years ys)]
                (observe (flip (/ 1 (+ 1 (exp (- (dot (param :w [0 0 0 0]) [1 t (* t t) (* t t t)])))))) y)))"""
    assert fit(text, {"years": years, "ys": ys}).log_evidence == pytest.approx(-best.fun, abs=1e-4)


def test_a_symmetric_start_is_left():
    noise = np.random.default_rng(3)
    ys = noise.choice([-5, 0, 7], 2000, p=[0.2, 0.3, 0.5]) + noise.normal(size=2000)
    part = """(let [k (sample (discrete (param :w [1 1 1])))]
                (normal (nth (param :m [0 0 0]) k) (nth (param :s [1 1 1]) k)))"""
    found = fit(f"(defquery q [ys] {observing(part, 'ys')})", {"ys": ys.tolist()})
    assert sorted(found.values["m"]) == pytest.approx([-5, 0, 7], abs=0.25)


def test_only_the_numbers_change():
    template = """;; (param :m 0) é
(def scale (* 2 (param :s   {s}))) ; doubled\r
(defn centre [] (first (param :m [{m},  7])))
#_(param :m 5)
(defquery other [] (param :m 9))
(defquery q [] (observe (normal (centre) scale) 1)
    (observe (normal (first (param :m [{m} 7])) scale) 4))"""
    found = ppc.compile(template.format(s=1, m=0), query="q").fit(digits=4)
    assert found.source == template.format(s=0.75, m=2.5)
    assert found.log_evidence == pytest.approx(stats.norm(2.5, 1.5).logpdf([1, 4]).sum())
    source = Source("", "abcdef")
    assert source.rewritten({Span(source, 4, 5): "", Span(source, 0, 2): "xyz"}) == "xyzcdf"


def test_rows_are_independent_cases():
    text = """(def effect (mem (fn [] (sample (normal (param :m 0) 1)))))
              (defquery q [y] (when y (observe (normal (effect) (sqrt (param :v 1))) y)))"""
    ys = np.random.default_rng(2).normal(3, 2, 200)
    found = fit(text, rows=[{"y": y} for y in [None, *ys.tolist()]])
    assert found.values == pytest.approx({"m": ys.mean(), "v": ys.var() - 1}, rel=1e-5)
    assert found.log_evidence == pytest.approx(stats.norm(ys.mean(), ys.std()).logpdf(ys).sum())
    with pytest.raises(ppc.Error, match=r"row 3 is impossible .* cannot give -1"):
        fit("(defquery q [y] (observe (poisson (param :r 1)) y))", rows=[{"y": y} for y in (1, 2, -1, 4)])


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        ("(observe (normal (param :m 0) (param :s 1)) 3.3)", "without limit (see :s)"),
        ("(observe (normal 0 (exp (param :s 1))) 0)", "without limit"),
        ("(observe (normal (sample (normal 0 (param :s 1))) (param :s 1)) 0)", "without limit"),
        ("(factor (log (param :a 1)))", "without limit"),
        ("(observe (binomial (param :n 10) 0.5) 2)", "no value near"),
        ("(map #(observe (normal (if (< % (param :t 0.5)) 0 5) 1) %) [0 1 2 3 4 5])", "only in jumps"),
        (
            observing("(let [m (param :m 0) w (param :w 9)] (uniform-continuous (- m w) (+ m w)))", "[1.5 3.7]"),
            "an edge",
        ),
    ],
)
def test_doubts_are_owned_up_to(body, warning):
    with pytest.raises(ppc.Unreliable) as raised:
        fit(body)
    assert warning in raised.value.result.warnings[0]


@pytest.mark.parametrize(
    ("body", "message", "place"),
    [
        ("(observe (normal 0 1) 1)", "nothing to fit", "q"),
        ("(observe (normal 0 (param :s -1)) 1)", "positive standard deviation", "(param :s -1)"),
        (
            "(observe (flip (param :p 0)) true)",
            "impossible at the params' starting",
            "(observe (flip (param :p 0)) true)",
        ),
        ("(observe (normal (param :s 2) (param :s 1)) 1)", "starts from another value", "1"),
        ("(observe (normal 0 (param :s (+ 1 1))) 1)", "written as a finite number", "(+ 1 1)"),
        ("(let [k :s] (observe (normal 0 (param k 1)) 1))", "must be written out", "(param k 1)"),
        (
            "(let [x (sample (gamma 2 1))] (observe (normal x (param :s 1)) 2))",
            "depends on x, which has no closed form",
            "(sample (gamma 2 1))",
        ),
        (
            "(let [x (sample (cauchy 2 1))] (observe (normal x (param :s 1)) 2))",
            "depends on x, which has no closed form",
            "(sample (cauchy 2 1))",
        ),
    ],
)
def test_errors(body, message, place):
    with pytest.raises(ppc.Error, match=message) as raised:
        fit(body)
    assert raised.value.span.text == place


def test_the_two_variances_example():
    ys = np.array(list(defined(PROGRAMS / "two-variances.clj", "readings")))
    (noise, drift), evidence = best_variances(ys, 1e4, np.arange(1, len(ys) + 1))
    found = ppc.load(PROGRAMS / "two-variances.clj").fit()
    assert found.values == pytest.approx({"drift-variance": drift, "noise-variance": noise}, rel=1e-3)
    assert found.log_evidence == pytest.approx(evidence)


def test_the_sum_product_example():
    with (PROGRAMS / "sum-product.csv").open() as file:
        x, y = np.array([[float(cell or "nan") for cell in row] for row in list(csv.reader(file))[1:]]).T

    def leaves(share, means, values):
        return np.nan_to_num(stats.norm.pdf(values[:, None], means) @ [share, 1 - share], nan=1.0)

    def loss(odds):
        root, left, right_x, right_y = special.expit(odds)
        sides = (
            leaves(left, [-6, -2], x) * leaves(1, [0, 0], y),
            leaves(right_x, [2, 6], x) * leaves(right_y, [-3, 3], y),
        )
        return -np.log(root * sides[0] + (1 - root) * sides[1]).sum()

    best = optimize.minimize(loss, np.zeros(4))
    found = ppc.load(PROGRAMS / "sum-product.clj").fit(PROGRAMS / "sum-product.csv")
    shares = [found.values[name][0] for name in ("root", "left-x", "right-x", "right-y")]
    assert shares == pytest.approx(special.expit(best.x), abs=1e-4)
    assert shares == pytest.approx([0.3, 0.8, 0.4, 0.25], abs=0.1)
    assert found.log_evidence == pytest.approx(-best.fun)


def test_the_boltzmann_example():
    counts = np.array([row.at(1) for row in defined(PROGRAMS / "boltzmann.clj", "samples")])
    visible, hidden = (np.array(list(product([0, 1], repeat=size))) for size in (5, 2))

    def log_evidence(numbers):
        a, b, weights = numbers[:5], numbers[5:7], numbers[7:].reshape(2, 5)
        logs = special.logsumexp(((visible @ a)[:, None] + hidden @ b + visible @ weights.T @ hidden.T) / 2, axis=1)
        return counts @ special.log_softmax(logs)

    found = ppc.load(PROGRAMS / "boltzmann.clj").fit()
    numbers = np.concatenate([np.ravel(found.values[name]) for name in ("visible-biases", "hidden-biases", "weights")])
    generating = np.array([-2, -2, -3, -2, -2, -5, -5, 4, 4, 3, 0, 0, 0, 0, 3, 4, 4], float)
    assert found.log_evidence == pytest.approx(log_evidence(numbers))
    assert found.log_evidence > log_evidence(generating)
    assert found.log_evidence > -optimize.minimize(lambda each: -log_evidence(each), numbers).fun - 1e-3
