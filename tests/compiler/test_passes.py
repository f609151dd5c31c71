"""Each pass keeps the posterior and the evidence of the source, which is run with every rewrite off."""

import math
from functools import cache

import numpy as np
import pytest
from plated_models import MODELS
from support import assert_agree, assert_near, sampled

import ppc
from ppc.compiler.graph.model import faults
from ppc.compiler.graph.terms import walk
from ppc.compiler.graph.tracer import trace
from ppc.compiler.passes.pipeline import PASSES, TracedQuery
from ppc.grammar.printer import print_query
from ppc.runtime.context import Context


@cache
def reference(name):
    return sampled(MODELS[name].text, MODELS[name].data, 100_000)


def solution(name, passes=PASSES):
    return TracedQuery(ppc.compile(MODELS[name].text)._query).solve({}, Context(), is_printed=True, passes=passes)


@cache
def texts_after_each_pass(name):
    """Of those that changed it."""
    solved, texts = solution(name), {}
    for stage, graph in solved.stages:
        texts.setdefault(print_query(solved.query_of(graph), None), stage)
    return texts


@pytest.mark.parametrize("name", MODELS)
def test_each_pass_keeps_the_answer_without_data(name):
    assert solution(name).rewrites[-1].rule == MODELS[name].rules
    for text in texts_after_each_pass(name):
        assert_agree(sampled(text, MODELS[name].data, 20_000 if "(observe " in text else 4_000), reference(name))


@pytest.mark.parametrize("name", MODELS)
def test_a_default_run_and_the_text_with_data_keep_the_answer(name):
    model = ppc.compile(MODELS[name].text, data=MODELS[name].data)
    assert_agree(model.run(seed=1, engine="interpreter", threads=1, ess=1_000), reference(name))
    assert_agree(sampled(model.source), reference(name))


@pytest.mark.thorough
@pytest.mark.parametrize("step", PASSES, ids=lambda step: step.name)
def test_a_pass_alone_keeps_the_answer(step):
    for name in MODELS:
        if not isinstance(solved := solution(name, passes=[step]), str) and solved.is_gain:
            assert_agree(sampled(print_query(solved.query, None), MODELS[name].data, 20_000), reference(name))


def test_every_pass_changes_some_model():
    changing = {stage for name in MODELS for stage in texts_after_each_pass(name).values()}
    with_a_switch = ppc.compile(
        f"(defquery q [on coins] (when on {MODELS['coin'].body}))", data={"on": True, "coins": [True]}
    )
    changing |= {line[3:] for line in with_a_switch.explain(passes=True).splitlines() if line.startswith(";; ")}
    assert changing >= {step.name for step in PASSES}, "add a model that needs it to plated_models.py"


def test_the_checker_finds_a_variable_that_is_not_drawn():
    graph = trace(ppc.compile(MODELS["line"].text)._query, {})
    assert not list(faults(graph))
    broken = type(graph)(graph.inputs, graph.statements[1:], graph.result)
    assert "a is used outside its scope" in faults(broken)


OBSERVE = "(observe (normal m s) {})"
SPELLINGS = [
    f"(doseq [y ys] {OBSERVE.format('y')})",
    f"(mapv (fn [y] {OBSERVE.format('y')}) ys)",
    f"(for [y ys] {OBSERVE.format('y')})",
    f"(dotimes [i (count ys)] {OBSERVE.format('(nth ys i)')})",
    f"(reduce (fn [_ y] {OBSERVE.format('y')}) nil ys)",
    f"(loop [i 0] (when (< i (count ys)) {OBSERVE.format('(nth ys i)')} (recur (inc i))))",
    f"(loop [left ys] (when (seq left) {OBSERVE.format('(first left)')} (recur (rest left))))",
    f"((fn go [left] (if (empty? left) nil (do {OBSERVE.format('(first left)')} (go (next left))))) ys)",
]


def in_a_model(loop):
    return f"(defquery q [ys] (let [m (sample (normal 0 1)) s (sample (half-normal 1))] {loop} [m s]))"


def test_every_spelling_of_a_loop_gives_one_text():
    assert len({ppc.compile(in_a_model(loop), data={"ys": [0.5, 2.0, 1.0]}).source for loop in SPELLINGS}) == 1


def test_the_text_does_not_grow_with_the_rows():
    rows = np.random.default_rng(0).normal(size=2_000)
    short, long = (ppc.compile(in_a_model(SPELLINGS[5]), data={"ys": rows[:size]}).source for size in (5, 2_000))
    assert len(short.split()) == len(long.split())


def test_new_data_reuse_the_trace():
    model = ppc.compile(MODELS["line"].text, data=MODELS["line"].data)
    other = model.with_data({"xs": [1, 2], "ys": [3, 5]})
    assert other._compilation.to_run.stages[0][1] is model._compilation.to_run.stages[0][1]
    assert other.source == ppc.compile(MODELS["line"].text, data={"xs": [1, 2], "ys": [3, 5]}).source


@pytest.mark.parametrize("name", ["line", "groups", "walk", "coin", "times", "categories", "change point", "chain"])
def test_no_rows_leave_the_prior(name):
    text, data = MODELS[name].text.replace("(first labels)", ":old"), dict.fromkeys(MODELS[name].data, ())
    assert sampled(ppc.compile(text).source, data).log_evidence == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("line", {"ys": [1, None, 2, 3]}, "cannot observe nil"),
        ("line", {"xs": [1, "two", 2, 3]}, "number"),
        ("rates by group", {"groups": [0, 3, 1, 1]}, "index 3"),
        ("rates by group", {"counts": [0, 5, 1, 1]}, "no run|impossible"),
        ("a normal vector", {"rows": [[1, 2, 3]] * 4}, "cannot be multiplied"),
    ],
)
def test_a_fault_in_the_data_is_reported_as_the_source_would(name, data, message):
    with pytest.raises(ppc.Error, match=message):
        ppc.compile(MODELS[name].text, data=MODELS[name].data | data).run()


@pytest.mark.parametrize(
    ("width", "rows", "sd", "function"),
    [
        (16, 3, "s", "linear-regression"),
        (17, 3, "1", "principal-axes"),
        (17, 3, "s", None),
        (17, 17, "s", "linear-regression"),
    ],
)
def test_a_wide_regression_is_rewritten_only_in_ways_that_pay(width, rows, sd, function):
    text = MODELS["inner products"].text.replace("repeatedly 2", f"repeatedly {width}")
    text = text.replace("(let [w", "(let [s (sample (uniform-continuous 0.5 1)) w").replace(
        "normal 0 1", f"normal 0 {sd}"
    )
    generator = np.random.default_rng(0)
    data = {"rows": generator.normal(size=(rows, width)) / 12, "ys": generator.normal(size=rows)}
    model = ppc.compile(text, data=data)
    solved = model._compilation.to_run
    terms = [term for statement in solved.graph.statements for term in statement.terms] if solved else []
    called = {term.op for term in walk(*terms)}
    assert next((name for name in ("principal-axes", "linear-regression") if name in called), None) == function
    assert_agree(model.run(seed=1, engine="interpreter", ess=1_000), sampled(text, data, 50_000))


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_nested_plates_over_a_table_are_pooled(shape):
    ys = np.random.default_rng(0).poisson(3, size=shape)
    text = f"""(defquery q [ys]
      (let [rate (sample (gamma 2 1))]
        (doseq [i (range {shape[0]}) j (range {shape[1]})] (observe (poisson (* rate (inc j))) (get-in ys [i j])))
        {{:rate rate}}))"""
    exposure = shape[0] * np.arange(1, shape[1] + 1).sum()
    found = ppc.compile(text, data={"ys": ys}).run(seed=1).values["rate"]
    assert found.mean == pytest.approx((2 + ys.sum()) / (1 + exposure))


def test_a_wide_regression_with_an_intercept_that_is_not_normal_is_solved_given_that():
    generator = np.random.default_rng(0)
    rows, ys = generator.normal(1, 1, size=(30, 17)), generator.normal(2, 1, size=30)
    text = """(defquery q [rows ys]
      (let [w (vec (repeatedly 17 #(sample (normal 0.2 0.5)))) a (sample (laplace 0 1))]
        (doseq [[row y] (map vector rows ys)] (observe (normal (+ a (dot row w)) 2) y))
        {:a a :w (first w)}))"""
    model = ppc.compile(text, data={"rows": rows, "ys": ys})
    terms = [term for statement in model._compilation.to_run.graph.statements for term in statement.terms]
    assert "principal-axes" in {term.op for term in walk(*terms)}
    grid, precision = np.linspace(-10, 10, 2001), np.linalg.inv(0.25 * rows @ rows.T + 4 * np.eye(30))
    gaps = ys - 0.2 * rows.sum(1) - grid[:, None]
    weights = np.exp(-abs(grid) - 0.5 * ((gaps @ precision) * gaps).sum(1))
    wanted = {"a": grid, "w": 0.2 + 0.25 * gaps @ precision @ rows[:, 0]}
    found = model.run(seed=1, engine="interpreter", method="importance", particles=4_000).values
    for name, means in wanted.items():
        assert found[name].mean == pytest.approx(np.average(means, weights=weights), abs=4 * found[name].mcse + 1e-4)


@pytest.mark.parametrize(
    "body",
    [
        "(let [x (reduce (fn [x y] (let [x (sample (normal x 1))] (observe (normal x 1) y) x)) 0 ys)] (doseq [y ys] (observe (normal (* y x) 1) 2)) x)",
        "(let [s (/ 1 (sqrt (sample (gamma 3 2))))] (reduce (fn [x y] (let [x (sample (normal x s))] (observe (normal x s) y) x)) 0 ys) (doseq [y ys] (observe (normal 1 s) y)) s)",
    ],
)
def test_pooling_hides_no_closed_form(body):
    assert ppc.compile(f"(defquery q [ys] {body})", data={"ys": [0.3, 0.9, 2.1]}).run().exact


@pytest.mark.parametrize(
    "body",
    [
        "(let [x (sample (normal 0 1))] (observe (normal 1.2 0.7) x) x)",
        "(reduce (fn [x y] (let [x (sample (normal x 1))] (observe (normal 0 1) (- y x)) x)) 0 ys)",
        "(let [a (sample (normal 0 1)) e (map #(- % a) ys)] (doseq [[u v] (partition 2 1 e)] (observe (normal (* 0.5 u) 1) v)) a)",
    ],
)
def test_a_gaussian_variable_may_be_in_the_observed_value(body):
    text, data = f"(defquery q [ys] {body})", {"ys": [0.3, 0.9, 2.1]}
    result = ppc.compile(text, data=data).run()
    assert result.exact
    assert_agree(result, sampled(text, data, 50_000))


def test_a_recursive_forecast_is_made_from_the_draws_of_a_model_that_has_gradients():
    model = """(defquery q [xs coins]
      (let [w (vec (repeatedly 3 #(sample (normal 0 10)))) c (sample (normal 0 10))
            p (fn [x] (/ 1 (+ 1 (exp (- (+ c (* x (w 0)) (* (sin x) (w 1)) (* (cos x) (w 2))))))))]
        (doseq [[x coin] (map vector xs coins)] (observe (flip (p x)) coin))
        {:w w :c c :size FORECAST}))"""
    generator = np.random.default_rng(0)
    data = {"xs": generator.normal(size=300), "coins": generator.random(300) < 0.5}
    tree = "((fn grow [] (if (sample (flip (* 0.2 (p 0)))) (+ (grow) (grow)) 1)))"
    found = ppc.compile(model.replace("FORECAST", tree), data=data).run(seed=1)
    mean_size = "(let [q (* 0.2 (p 0))] (/ (- 1 q) (- 1 q q)))"
    wanted = ppc.compile(model.replace("FORECAST", mean_size), data=data).run(seed=2)
    assert found.method == wanted.method == "tempered"
    assert_near(found.log_evidence, math.hypot(found.log_evidence_se, wanted.log_evidence_se), wanted.log_evidence)
    for name, estimate in wanted.values.items():
        assert_near(found[name].mean, math.hypot(found[name].mcse, estimate.mcse), estimate.mean, name)
    assert found.draws(100)["size"].min() == 1


TREE = "((fn walk [x] (if (sample (flip 0.4)) x (+ (walk x) (if (sample (flip 0.2)) (walk 0) 1)))) m)"


def test_a_forecast_leaves_the_other_values_as_they_were():
    model = "(defquery q (let [m (sample (laplace 0 1))] (observe (laplace m 1) 0) {:m m :far (> m 5) %s}))"
    found, wanted = (ppc.compile(model % more).run(seed=1) for more in (f":walk {TREE}", ""))
    assert list(found.values) == ["m", "far", "walk"]
    assert found["far"].probabilities["true"] == pytest.approx(wanted["far"].probabilities["true"], rel=1e-3)


def test_a_forecast_does_not_hide_a_heavy_tail():
    with pytest.raises(ppc.Unreliable, match="tail"):
        ppc.compile(f"(defquery q (let [m (sample (cauchy 0 1))] [m {TREE}]))").run(seed=1, ess=300)


def test_rows_are_pooled_under_a_gamma_prior_that_no_rule_takes():
    text = "(defquery q [ys] (let [s (sample (gamma 2 1))] (doseq [y ys] (observe (exponential (/ 1 s)) y)) s))"
    assert "sufficient-statistics" in ppc.compile(text).source


def test_explain_says_why_the_passes_are_not_used():
    text = "(defquery q [ys] (doseq [y ys] (observe (normal (param :m 0) 1) y)))"
    assert "not used, as it has a `param`" in ppc.compile(text).explain(passes=True)
