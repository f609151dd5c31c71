"""What the compiler leaves, and what it must not touch."""

import numpy as np
import pytest
from scipy import stats
from support import assert_agree, assert_right, run

import ppc


def compiled(body, parameters="", **options):
    return " ".join(ppc.compile(f"(defquery q [{parameters}] {body})", **options).text(digits=4).split())


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("(let [unused (sample (normal 0 1)) x (sample (gamma 2 1))] (exp x))", "(let [x (sample (gamma 2 1))] (exp x))"),
        ("(let [f (fn [a] (* a a)) n (f 3)] (sample (poisson n)))", "(sample (poisson 9))"),
        ("(let [x (sample (laplace 0 1))] (+ (exp (sin x)) (exp (sin x)) (exp (sin x))))", "(let [x (sample (laplace 0 1)) t (exp (sin x))] (+ t t t))"),
        ("(- (sample (poisson 3)) (sample (poisson 3)))", "(- (sample (poisson 3)) (sample (poisson 3)))"),
        ("(let [k (sample (poisson 3))] (nth [1] k) 2)", "(let [k (sample (poisson 3))] (nth [1] k) 2)"),
        ("(let [x (sample (poisson 3))] (fn [] 1) (when (sample (flip 0.5)) x))", "(let [x (sample (poisson 3))] (when (sample (flip 0.5)) x))"),
    ],
)  # fmt: skip
def test_tidying(body, left):
    assert compiled(body) == f"(defquery q {left})"


def test_a_later_observation_is_solved_before_an_earlier_use_draws():
    text = compiled("(let [x (sample (normal 0 1))] (observe (poisson (exp x)) 3) (observe (normal x 1) 2) x)")
    assert "(sample (normal 1.0 (sqrt 0.5)))" in text
    assert text.count("observe") == 1


def test_evidence_adds_to_what_is_there():
    assert run("(defquery ^{:log-evidence -2} q (factor -1.5) 1)").log_evidence == -3.5


@pytest.mark.parametrize(
    ("body", "parameters"),
    [
        ("(when (pos? (sample (normal 0 1))) (observe (normal 0 1) 1))", ""),
        ("(when on (observe (normal 0 1) 1))", "on"),
        ("(observe (normal (param :mean 0.0) 1) 1)", ""),
        ("(catch :t (when (pos? (sample (normal 0 1))) (throw :t 0)) (observe (normal 0 1) 1))", ""),
    ],
)
def test_an_uncertain_weight_stays(body, parameters):
    assert "log-evidence" not in compiled(body, parameters)


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ("(let [x (sample (normal 0 1))] (observe (normal x 1) 1) (if p x (nth [] 1)))", True, False),
        ("(let [x (sample (normal 0 1))] (observe (normal x p) 1) x)", 2, -2),
        ("(let [x (sample (normal 0 1)) unused (sample (normal x p))] (observe (normal x 1) 1) x)", 2, -2),
        ("(let [x (sample (normal p 1))] (observe (normal x 1) 1) x)", 2, "two"),
        ("(let [x (sample (beta p 1))] (observe (flip x) true) x)", 2, -0.5),
        ("(let [x (sample (gamma 2 1))] (observe (poisson x) p) x)", 2, 2.5),
    ],
)
def test_output_matches_its_source_on_any_data(body, good, bad):
    source = f"(defquery q [p] {body})"
    text = ppc.compile(source).source
    assert_agree(run(text, data={"p": good}, opt="none"), run(source, data={"p": good}))
    with pytest.raises(ppc.Error):
        run(text, data={"p": bad}, opt="none")


@pytest.mark.parametrize(
    "text",
    [
        """(def level (mem (fn [k] (sample (normal 0 1)))))
           (defquery q (observe (normal (level 1) 1) 1) (when (sample (flip 0.5)) (observe (normal (level 1) 1) 2)) (level 1))""",
        """(defm bump [] (store :n (inc (retrieve :n))))
           (defquery q (store :n (sample (normal 0 1))) (observe (normal (retrieve :n) 1) 1) (when (sample (flip 0.5)) (bump)) (retrieve :n))""",
        """(def noise (sample* (normal 0 5)))
           (defquery q (let [x (sample (normal 0 1))] (observe (normal x 1) 1) (if (sample (flip 0.5)) noise x)))""",
        """(defquery q (let [x (sample (normal 0 1))] (predict :a x) (observe (normal x 1) 1) (when (> x 0) (predict :a 5)) (predict :a 1)))""",
        """(defquery q (let [x (sample (normal 0 1)) f (if (sample (flip 0.5)) (partial + x) (comp - abs))] (observe (normal x 1) 1) (f 2)))""",
        """(defquery q (let [x (sample (normal 0 1))] (observe (normal x 1) 1) (reduce (fn [s _] (if (sample (flip 0.5)) (reduced s) (inc s))) x (range 5))))""",
    ],
    ids=["mem", "store", "drawn definition", "predict", "closures", "reduced"],
)  # fmt: skip
def test_state_that_reaches_random_code(text):
    assert_agree(run(ppc.compile(text).source, opt="none"), run(text, opt="none", seed=2))


def test_a_chain_is_solved_and_the_rest_is_delayed():
    text = """(defquery q (let [x (sample (normal 0 1))]
                            (observe (normal x 1) 1)
                            (loop [x x] (if (sample (flip 0.5)) (recur (sample (normal x 1))) (observe (normal x 0.001) 2)))))"""
    steps = np.arange(60)
    evidence = stats.norm.logpdf(1, 0, 2**0.5) + np.log(
        0.5 ** (steps + 1) @ stats.norm.pdf(2, 0.5, np.sqrt(0.500001 + steps))
    )
    result = run(text)
    assert_right(result, evidence)
    assert result.plan.startswith("both")
    assert result.ess > 100 * run(text, opt="static", method="importance").ess


def test_the_planner_leaves_a_costly_closed_form_alone():
    text = """(let [x (sample (uniform-continuous 0 1))]
                (dotimes [_ 2] (when (< (rand) 0.05) (observe (binomial 2 x) (if (< (rand) 0.5) 1 0)))))"""
    trials = ppc.compile(f"(defquery q {text})").explain(particles=100_000_000)
    assert "both (delays" in trials
    assert "The plan is static" in trials


REGRESSION = """(defquery q [xs ys]
                  (let [w (repeatedly 3 #(sample (normal 0 2))) sd (sample (uniform-continuous 0.5 2))]
                    {}
                    (conj (vec w) sd)))"""
ROWS = {
    "mapped": "(map (fn [x y] (observe (normal (reduce + (map * x w)) sd) y)) xs ys)",
    "looped": "(loop [i 0] (when (< i (count ys)) (observe (normal (dot (xs i) w) sd) (ys i)) (recur (inc i))))",
}


@pytest.mark.parametrize("form", ROWS)
def test_regression_leaves_a_program_that_does_not_grow(form):
    generator, sizes = np.random.default_rng(0), set()
    for rows in (20, 400):
        xs, ys = generator.normal(size=(rows, 3)).round(), generator.normal(size=rows)
        text = ppc.compile(REGRESSION.format(ROWS[form]), data={"xs": xs, "ys": ys}).source
        sizes.add(text.count("("))
    sds, (scales, axes) = np.linspace(0.5, 2, 3001), np.linalg.eigh(4 * xs @ xs.T)
    logs = np.array([stats.norm.logpdf(axes.T @ ys, 0, np.sqrt(scales.clip(0) + sd * sd)).sum() for sd in sds])
    weights = np.exp(logs - logs.max())
    slope = [np.linalg.solve(xs.T @ xs + np.eye(3) * sd * sd / 4, xs.T @ ys)[0] for sd in sds]
    means = {"result[3]": np.average(sds, weights=weights), "result[0]": np.average(slope, weights=weights)}
    assert_right(run(text), logs.max() + np.log(weights.mean()), **means)
    assert "linear-regression" in text
    assert max(sizes) < 1.2 * min(sizes)


@pytest.mark.parametrize(
    ("observation", "ys"),
    [
        ("(normal (+ a (* 2 (nth [a b] (mod i 2)))) (* 9 (exp b)))", stats.norm(0, 9)),
        ("(poisson (exp (/ a 9)))", stats.poisson(1)),
        ("(gamma (+ 1 (/ (abs b) 9)) (exp (/ a 9)))", stats.expon()),
    ],
)
@pytest.mark.parametrize("rows", [30, 300])
def test_other_priors_still_pool_their_data(observation, ys, rows):
    text = f"""(defquery q [ys] (let [a (sample (laplace 0 1)) b (sample (laplace 0 0.1))]
                                  (map-indexed (fn [i y] (observe {observation} y)) ys)
                                  [a b]))"""
    data = {"ys": ys.rvs(rows, random_state=0)}
    left = ppc.compile(text, data=data).source
    assert len(left) < 1500
    assert_agree(run(left), run(text, data=data, opt="none"))


def test_formulas_in_unbound_parameters_are_simplified():
    source = """(defquery q [sd] (let [x (sample (normal 0 1)) y (sample (normal x sd)) z (sample (normal y sd))]
                                   (observe (normal z sd) 1)
                                   x))"""
    text = ppc.compile(source).source
    assert text.count("(/") == 2
    assert_agree(run(text, data={"sd": 0.5}), run(source, data={"sd": 0.5}))
