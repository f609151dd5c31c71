"""Formulas that round to 0 or 1, or overflow, keep their log density. The reference is mpmath on the formula as written."""

import mpmath
import pytest
from mpmath import erfc, exp, log, sqrt, tanh
from support import ENGINES, assert_near, mostly_later, run

import ppc


def logistic(z):
    return 1 / (1 + exp(-z))


def phi(z):
    return erfc(-z / sqrt(2)) / 2


S = "(/ 1 (+ 1 (exp (- z))))"
OTHER = "(/ 1 (+ 1 (exp (- 1 z))))"
CHANCES = {
    S: logistic,
    "(/ (exp z) (+ (exp z) 1.0))": logistic,
    "(/ (inc (exp (* -1 z))))": logistic,
    "(inv-logit z)": logistic,
    "(- 1 (/ 1 (+ 1 (exp z))))": logistic,
    "(/ (exp z) (+ 1 (exp z) (exp (* 0.5 z))))": lambda z: exp(z) / (1 + exp(z) + exp(z / 2)),
    "(* 0.5 (+ 1 (erf (/ z (sqrt 2)))))": phi,
    "(- 0.5 (/ (erf (* 0.1 z)) 2))": lambda z: phi(-sqrt(2) * z / 10),
    "(/ (+ 1 (tanh z)) 2)": lambda z: (1 + tanh(z)) / 2,
    "(exp (- (abs z)))": lambda z: exp(-abs(z)),
    f"(* w {S})": lambda z: logistic(z) / 4,
    f"(* {S} {OTHER})": lambda z: logistic(z) * logistic(z - 1),
    f"(+ (* w {S}) (* (- 1 w) {OTHER}))": lambda z: logistic(z) / 4 + 3 * logistic(z - 1) / 4,
    f"(+ w (* (- 1 w) {S}))": lambda z: (1 + 3 * logistic(z)) / 4,
    f"(- {S} {OTHER})": lambda z: logistic(z) - logistic(z - 1),
    "(* 0.5 (erfc (/ (- z) (sqrt 2))))": phi,
    "(/ (erfc (* 0.1 z)) 2)": lambda z: phi(-sqrt(2) * z / 10),
    "(cdf (normal 0 20) z)": lambda z: phi(z / 20),
    "(* w (cdf (logistic 0 1) z))": lambda z: logistic(z) / 4,
    f"(if (< w 0.5) {S} 0.3)": logistic,
}
WEIGHTS = {
    **{f"(observe (flip {text}) true)": lambda z, f=f: log(f(z)) for text, f in CHANCES.items()},
    **{f"(observe (bernoulli {text}) 0)": lambda z, f=f: log(1 - f(z)) for text, f in CHANCES.items()},
    f"(observe (binomial 3 {S}) 1)": lambda z: log(3 * logistic(z) * logistic(-z) ** 2),
    f"(observe (geometric {S}) 2)": lambda z: log(logistic(z) * logistic(-z) ** 2),
    "(observe (negative-binomial 2 (/ 2 (+ 2 (exp z)))) 1)": lambda z: log(8 * exp(z) / (2 + exp(z)) ** 3),
    "(observe (poisson (* 3 (exp (- (abs z))))) 1)": lambda z: log(3) - abs(z) - 3 * exp(-abs(z)),
    "(observe (discrete [1 (exp z) (exp (* 2 z))]) 1)": lambda z: z - log(1 + exp(z) + exp(2 * z)),
    "(let [es (map #(exp (* z %)) [1 2 3])] (observe (discrete (map #(/ % (reduce + es)) es)) 1))":
        lambda z: z - log(1 + exp(z) + exp(2 * z)),
    "(observe (discrete (cons 1 (map #(exp (* z %)) [1 2]))) 1)": lambda z: z - log(1 + exp(z) + exp(2 * z)),
    "(observe (discrete (conj (mapv exp [z (* 2 z)]) 1.0)) 0)": lambda z: z - log(1 + exp(z) + exp(2 * z)),
    f"(observe (mixture [{S} (- 1 {S})] [(dirac 0) (poisson 1)]) 1)": lambda z: log(logistic(-z)) - 1,
    f"(factor (log (- 1 {S})))": lambda z: log(logistic(-z)),
    f"(factor (log (* (pow {S} 2) (pow (- 1 {S}) 3))))": lambda z: log(logistic(z) ** 2 * logistic(-z) ** 3),
    f"(factor (log (- 1 (* -0.5 {S}))))": lambda z: log(1 + logistic(z) / 2),
    f"(observe (flip (* 0.5 (- 1 (- {OTHER} {S})))) true)": lambda z: log((1 - logistic(z - 1) + logistic(z)) / 2),
    "(observe (flip (- (inv-logit (+ z (log 0))) (inv-logit (+ z -1 (log 0))))) false)": lambda z: 0,
    "(observe (discrete (softmax [0 z (* 2 z)])) 1)": lambda z: z - log(1 + exp(z) + exp(2 * z)),
    "(factor (log (nth (softmax (map #(* z %) [0 1 2])) 1)))": lambda z: z - log(1 + exp(z) + exp(2 * z)),
    "(observe (flip (first (softmax [z 0]))) false)": lambda z: log(logistic(-z)),
    "(observe (flip (second (softmax [0 z 0]))) false)": lambda z: log(2 / (2 + exp(z))),
    "(observe (flip ((softmax [z 0]) 0)) true)": lambda z: log(logistic(z)),
    "(observe (mixture (softmax [z 0]) [(dirac 0) (poisson 1)]) 1)": lambda z: log(logistic(-z)) - 1,
    "(factor (log (erfc z)))": lambda z: log(erfc(z)),
    "(factor (log (* w (erfc z))))": lambda z: log(erfc(z) / 4),
    "(factor (log (cdf (normal z 1) 0)))": lambda z: log(phi(-z)),
    "(factor (log (- 1 (cdf (normal z 1) 0))))": lambda z: log(phi(z)),
    "(factor (log (- (cdf (logistic z 1) 1) (cdf (logistic z 1) 0))))": lambda z: log(logistic(1 - z) - logistic(-z)),
    "(factor (- (log1p (exp z))))": lambda z: log(logistic(-z)),
    "(factor (log (+ (* w (exp (observe* (normal z 1) 0))) (* (- 1 w) (exp (observe* (normal z 1) 1))))))":
        lambda z: log(mpmath.npdf(z) / 4 + 3 * mpmath.npdf(z - 1) / 4),
}  # fmt: skip


@pytest.mark.parametrize("weight", mostly_later(WEIGHTS, 20))
def test_a_weight_is_right_far_out(weight):
    text = ppc.compile(f"(defquery q (let [z (sample (cauchy 0 1)) w (sample (beta 1 1))] {weight} [z w]))").source
    for z in (-900, -45, -0.5, 2, 45, 900):
        if "erf" in weight and abs(z) > 100:
            z /= 10  # beyond the reference's digits
        fixed = text.replace("(sample (cauchy 0 1))", str(float(z))).replace("(sample (beta 1 1))", "0.25")
        with mpmath.workdps(2_000):
            wanted = float(WEIGHTS[weight](mpmath.mpf(z)))
        assert run(fixed, opt="none", particles=64).log_evidence == pytest.approx(wanted, rel=1e-9, abs=1e-9), z


@pytest.mark.parametrize("engine", ENGINES)
def test_one_far_observation_pulls_as_hard_as_it_should(engine):
    text = """(let [z (sample (normal 100 0.1))] (observe (flip (/ 1 (+ 1 (exp (- z))))) false) z)"""
    result = run(text, engine=engine, method="importance", particles=4_000)
    assert_near(result["result"].mean, result["result"].mcse, 99.99)
    assert_near(result.log_evidence, result.log_evidence_se, -99.995)


@pytest.mark.parametrize(
    "weight",
    [
        "(factor (log (+ w (exp z))))",
        "(observe (flip (+ 0.01 (* 0.98 (/ 1 (+ 1 (exp z)))))) true)",
        "(observe (poisson (* (sample (gamma 2 1)) (exp z))) 3)",
    ],
)
def test_what_is_unsafe_or_needless_stays(weight):
    text = ppc.compile(f"(defquery q (let [z (sample (cauchy 0 1)) w (sample (cauchy 9 1))] {weight} z))").source
    assert not any(word in text for word in ("-logit", "poisson-log", "log-sum-exp"))


def test_a_negative_sd_of_a_thresholded_draw_is_still_an_error():
    text = "(let [m (sample (cauchy 0 1))] (doseq [y [true false]] (observe (flip 1) (= y (> (sample (normal m -1)) 0)))) m)"
    with pytest.raises(ppc.Error, match="positive standard deviation"):
        run(text)
