"""Importance sampling and SMC: right answers, honest errors, and what is reported."""

import json

import numpy as np
import pytest
from scipy import stats
from support import ENGINES, FALSE_ALARM_RATE, assert_right, run

import ppc

FILTER = "(defquery q [ys] (reduce (fn [x y] (let [x (sample (normal x 1))] (observe (normal x 0.5) y) x)) 0 ys))"
WALK = {"ys": np.random.default_rng(0).normal(size=60).cumsum()}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("method", "particles", "size"), [("importance", 4000, 2), ("smc", 40_000, 25), ("smc", 1000, 12)]
)
def test_standard_errors_are_the_real_errors(method, particles, size, engine):
    data = {"ys": WALK["ys"][:size]}
    truth, model, scores = run(FILTER, data=data), ppc.compile(FILTER, data=data, opt="none"), []
    for seed in range(40):
        try:
            result = model.run(method=method, particles=particles, seed=seed, engine=engine)
        except ppc.Unreliable as unreliable:
            result = unreliable.result
        errors = (result["result"].mean - truth["result"].mean, result.log_evidence - truth.log_evidence)
        scores.append(np.divide(errors, (result["result"].mcse, result.log_evidence_se)))
    # The errors are themselves estimates, which widens the spread by up to a quarter.
    low, high = stats.chi2.interval(1 - FALSE_ALARM_RATE, 40)
    assert all(low / 1.25 < total < high * 1.25 for total in np.square(scores).sum(axis=0))


@pytest.mark.parametrize("engine", ENGINES)
def test_smc_when_particles_meet_different_numbers_of_observes(engine):
    text = """(reduce (fn [total _]
                        (loop [n 0] (if (sample (flip 0.5)) (do (observe (flip 0.2) true) (recur (inc n))) (+ total n))))
                      0 (range 30))"""
    result = run(text, method="smc", engine=engine, opt="none")
    assert result.has_resampled
    assert_right(result, 30 * np.log(0.5 / 0.9), result=30 / 9)


@pytest.mark.parametrize("engine", ENGINES)
def test_smc_keeps_each_particles_history(engine):
    text = FILTER.replace(
        "[x y] (let [x (sample (normal x 1))]", "[xs y] (let [x (sample (normal (peek xs) 1))]"
    ).replace("x)) 0", "(conj xs x))) [0]")
    truth = run(text, data=WALK)
    result = run(text, data=WALK, opt="none", method="smc", engine=engine, particles=50_000)
    assert_right(result, truth.log_evidence, **{name: value.mean for name, value in truth.values.items()})


def test_auto_chooses_by_a_pilot():
    assert run(FILTER, data={"ys": [0.1]}, opt="none").method == "importance"
    assert run(FILTER, data=WALK, opt="none").method == "smc"


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("method", ["importance", "smc"])
def test_a_hopeless_run_owns_up(method, engine):
    data = {"ys": [0, 40, 0]}
    with pytest.raises(ppc.Unreliable) as caught:
        ppc.compile(FILTER, data=data, opt="none").run(method=method, engine=engine, particles=20_000, seed=1)
    assert caught.value.result.ess < 100


def test_a_target_of_effective_samples():
    options = {"data": {"ys": [3]}, "opt": "none", "method": "importance", "particles": None}
    assert 4000 <= run(FILTER, **options).ess < 12_000
    assert run(FILTER, ess=50_000, **options).ess >= 50_000


@pytest.mark.parametrize("method", ["importance", "smc"])
@pytest.mark.parametrize("particles", [1, 63, 70_001])
def test_threads_do_not_change_the_answer(method, particles):
    options = {"data": WALK, "opt": "none", "engine": "native", "method": method, "particles": particles}
    one, three = (run(FILTER, threads=threads, **options) for threads in (1, 3))
    assert one.particles == particles
    assert (one.values, one.log_evidence) == (three.values, three.log_evidence)


@pytest.mark.parametrize("engine", ENGINES)
def test_names_and_kinds_of_values(engine):
    text = """(let [coin (sample (flip 0.25)) x (sample (normal 1e9 1))]
                (predict (inc x)) (predict :twice 1) (predict :twice coin) (when coin (predict :rare "yes"))
                {:x x :list (if coin [1 [2]] [3]) :by {"St Mary" (if coin :a nil)}})"""
    values = json.loads(run(text, engine=engine, opt="none", particles=100_000).to_json())["values"]
    assert set(values) == {"x", "list[0]", "list[1][0]", "by[St Mary]", "(inc x)", "twice[0]", "twice[1]", "rare"}
    near = lambda expected: pytest.approx(expected, abs=0.04)
    assert values["x"]["sd"] == near(1)
    assert [q - 1e9 for q in values["x"]["quantiles"].values()] == near(stats.norm.ppf([0.05, 0.5, 0.95]))
    assert values["list[0]"]["mean"] == near(2.5)
    assert values["list[0]"]["probabilities"] == near({"1": 0.25, "3": 0.75})
    assert values["by[St Mary]"]["probabilities"] == near({":a": 0.25, "nil": 0.75})
    assert (values["rare"]["present"], values["rare"]["probabilities"]) == (near(0.25), {'"yes"': 1})


def test_infinite_values_are_null():
    assert json.loads(run("(/ (sample (gamma 1 1)) 0)", opt="none").to_json())["values"]["result"]["mean"] is None


def test_tree_recursion_and_tables_keyed_by_random_values():
    tree = "(defm leaves [] (if (sample (flip 0.3)) (concat (leaves) (leaves)) [1])) (defquery q (count (leaves)))"
    assert_right(run(tree, particles=5000), result=0.7 / 0.4)
    table = "(let [f (mem (fn [x] (sample (normal x 1)))) x (sample (normal 0 1))] (- (f x) (f (* 1.0 x))))"
    assert run(table, particles=500)["result"].sd == 0
    restaurant = "(count (set (second (reduce (fn [[p ks] _] (let [k (sample (produce p))] [(absorb p k) (conj ks k)])) [(CRP 1) []] (range 4)))))"
    assert_right(run(restaurant), result=1 + 1 / 2 + 1 / 3 + 1 / 4)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("method", ["auto", "smc"])
def test_particles_that_are_ahead_in_the_data_are_not_lost(method, engine):
    text = """(defm segment [ys] (let [m (sample (normal 0 2))] (doseq [y ys] (observe (normal m 1) y))))
              (defquery q [] (let [ys (concat (repeat 40 0.0) (repeat 8 1.5)) change (if (sample (flip 0.5)) 2 40)]
                               (segment (take change ys))
                               (segment (drop change ys))
                               change))"""
    ys = np.array([0.0] * 40 + [1.5] * 8)
    segment = lambda part: stats.multivariate_normal(cov=np.eye(len(part)) + 4).logpdf(part)
    early, late = (segment(ys[:change]) + segment(ys[change:]) for change in (2, 40))
    result = run(text, opt="none", method=method, engine=engine, particles=100_000)
    assert_right(result, np.logaddexp(early, late) - np.log(2), result=40 - 38 / (1 + np.exp(late - early)))
