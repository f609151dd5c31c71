"""Counted loops and matrix products, against NumPy and against the trace as it was."""

import numpy as np
import pytest
from scipy import special

import ppc
from ppc.compiler.fitting.evidence import trace_evidence
from ppc.compiler.native.density import Density
from ppc.compiler.native.products import BLOCK
from ppc.compiler.tracing import products
from ppc.compiler.tracing.gradient import gradient
from ppc.compiler.tracing.liveness import Liveness, loops_in
from ppc.compiler.tracing.loop_optimisation import optimise_loops
from ppc.compiler.tracing.products import MIN_COLUMNS
from ppc.compiler.tracing.terms import Coordinate, Product
from ppc.grammar.values import vector

LIMIT = 10_000
thorough = pytest.mark.thorough


def traced(body, data, size):
    program = ppc.compile(f"(defquery q [xs ys] (let [w (param :w 0)] {body}))", data=data)
    return trace_evidence(
        program._query.body, program._context, lambda root, _: vector(Coordinate.at(root, at) for at in range(size))
    )


def density(root, lanes=None, limit=LIMIT):
    optimise_loops(root, (), limit)
    gradient(root)
    return Density(root, limit, lanes=lanes)


def has_product(root):
    return any(isinstance(term, Product) for term in Liveness(root, ()).terms.values())


WEIGH = "(observe (flip-logit {}) y)"
BY_ROW = f"(doseq [[x y] (map vector xs ys)] {WEIGH})"
SPELLINGS = {
    "dot": BY_ROW.format("(dot x w)"),
    "reduce": BY_ROW.format("(reduce + (map * x w))"),
    "collected": "(let [v (mapv #(* 1.0 (+ % %) 0.5) w)] " + BY_ROW.format("(dot v x)") + ")",
    "stored": f"(doseq [[z y] (map vector (mapv #(dot % w) xs) ys)] {WEIGH.format('z')})",
}


@pytest.mark.parametrize(
    ("spelling", "rows", "columns", "lanes"),
    [
        pytest.param("dot", BLOCK + 1, MIN_COLUMNS - 1, None, marks=thorough),
        pytest.param("dot", 70, 64, 8, marks=thorough),
        ("dot", BLOCK + 1, MIN_COLUMNS, None),
        ("stored", 2 * BLOCK + 5, 13, 4),
        ("collected", BLOCK, 150, None),
        pytest.param("reduce", BLOCK - 1, 64, 2, marks=thorough),
        pytest.param("dot", 70, 65, 8, marks=thorough),
        pytest.param("reduce", 70, 300, None, marks=thorough),
        pytest.param("stored", 200, 300, None, marks=thorough),
    ],
)
def test_a_logistic_regression_matches_numpy(spelling, rows, columns, lanes):
    generator = np.random.default_rng(rows)
    xs, ys = generator.normal(size=(rows, columns)), generator.random(rows) < 0.5
    points = generator.normal(size=(columns, 19))
    root = traced(SPELLINGS[spelling], {"xs": xs, "ys": ys.tolist()}, columns)
    found, signs = density(root, lanes)(points), np.where(ys, 1, -1)[:, None]
    assert has_product(root) == (columns >= MIN_COLUMNS)
    assert found.log_weights == pytest.approx(special.log_expit(signs * (xs @ points)).sum(0), rel=1e-11)
    assert found.gradients == pytest.approx(xs.T @ (ys[:, None] - special.expit(xs @ points)), abs=1e-9)


@pytest.mark.parametrize(("spelling", "columns"), [("dot", 9), pytest.param("collected", 150, marks=thorough)])
def test_a_matrix_too_large_to_copy_is_left_in_its_loop(monkeypatch, spelling, columns):
    monkeypatch.setattr(products, "_MAX_ENTRIES", 40 * columns - 1)
    xs = np.random.default_rng(0).normal(size=(40, columns))
    root = traced(SPELLINGS[spelling], {"xs": xs, "ys": [True] * 40}, columns)
    found = density(root)(np.zeros((columns, 1)))
    assert not has_product(root)
    assert found.gradients[:, 0] == pytest.approx(xs.sum(0) / 2)


@pytest.mark.parametrize("size", [pytest.param(1_000, marks=thorough), 1_001])
def test_whole_numbers_among_decimals_stay_whole(size):
    ys = [at if at % 3 else at + 0.5 for at in range(size)]
    root = traced("(doseq [y ys] (factor (* (first w) (if (integer? y) y (- y)))))", {"xs": [], "ys": ys}, 1)
    assert density(root)(np.ones((1, 1))).gradients[0, 0] == sum(y if type(y) is int else -y for y in ys)


TERMS = " ".join(f"(* (nth w {at}) (cos (* {at} y)) y)" for at in range(1, 9))
LOOPS = {
    "signs and other parts": f"(doseq [y ys] (observe (normal (- (sin (* y (first w))) (* 2 y (+ {TERMS}))) 2) y))",
    "a product under a test": f"(doseq [y ys] (when (> (first w) y) (observe (normal (+ {TERMS}) 2) y)))",
    "a recurrence that is used afterwards": """
        (let [[a b] (reduce (fn [[a b] y] [b (sin (+ (* a (nth w 2)) y))]) [(first w) (second w)] ys)]
          (observe (normal a 1) b))""",
    "a loop that counts down, in a branch": """
        (when (pos? (first w))
          (loop [at 89] (when (>= at 0) (observe (normal (nth w 1) 1) (nth ys at)) (recur (- at 2)))))""",
    "a loop that acts before its test": """
        (loop [at 0] (observe (normal (nth w 1) 1) (nth ys at)) (when (< at 80) (recur (inc at))))""",
    "copies of copies": """
        (let [copy (mapv identity (mapv identity (mapv #(sin (* % (first w))) ys)))]
          (doseq [at (range 449 0 -1)] (observe (normal (nth copy at) 1) (nth w 1)))
          (observe (normal (peek copy) 1) 0))""",
    "rows of different lengths": """
        (doseq [x xs] (observe (normal (reduce + 0 (map #(sin (* % (first w))) x)) 3) (nth w 1)))""",
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[thorough] * (at % 2)) for at, name in enumerate(LOOPS)])
def test_a_loop_gives_what_it_gave_before(name):
    generator = np.random.default_rng(0)
    data = {"xs": [generator.normal(size=size).tolist() for size in [0, 70, 3] * 8], "ys": generator.normal(size=450)}
    points, plain = generator.normal(size=(9, 5)), traced(LOOPS[name], data, 9)
    gradient(plain)
    found, wanted = density(traced(LOOPS[name], data, 9))(points), Density(plain, LIMIT)(points)
    assert found.log_weights == pytest.approx(wanted.log_weights, rel=1e-11)
    assert found.gradients == pytest.approx(wanted.gradients, rel=1e-9, abs=1e-10)


def test_a_loop_beyond_the_limit_on_iterations_is_not_counted():
    body = "(loop [at 0] (when (< at 5000) (observe (normal (first w) 1) at) (recur (inc at))))"
    for limit, iterations in [(5000, 5000), (4999, 0)]:
        root = traced(body, {"xs": [], "ys": []}, 1)
        optimise_loops(root, (), limit)
        assert [loop.iterations for loop in loops_in(root)] == [iterations]
