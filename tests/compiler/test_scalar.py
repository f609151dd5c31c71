"""Scalar kernels, against the interpreter and against sums done by hand."""

import ctypes
import gc
import itertools
import math
import random
import re

import numpy as np
import pytest
from scipy import stats
from support import FALSE_ALARM_RATE, assert_agree, assert_right, run

import ppc
from ppc.compiler.scalar import machine
from ppc.compiler.scalar.kernel import ScalarKernel
from ppc.compiler.scalar.shortcuts import shortcut
from ppc.compiler.scalar.words import PAYLOAD
from ppc.grammar.text import pr_str
from ppc.grammar.values import Keyed, Keyword
from ppc.runtime.batch import Batch
from ppc.runtime.coercion import equal
from ppc.runtime.distributions import Family
from ppc.runtime.islands import Layout
from ppc.runtime.library.catalogue import standard_library
from ppc.runtime.population import Population
from ppc.runtime.values import Primitive

VALUES = [
    "0", "1", "2", "-3", "35184372088831", "1000000000000000000000", "0.0", "0.5", "-2.5", "2.0", "##Inf", "##NaN", "1/2",
    "-4/3", "true", "false", "nil", ":a", "'s", '"ab"', "[]", "[1 2]", "[0.5 1/2 2]", "'(1 2)", "[[1 2] [:a 0.5]]", "{}",
    "{:a 1, 1 2}", "{1 2, :a 1}", "{[1 2] 3, 0.0 1}", "#{1 :a}", "(->Pair 1 2)", "(reduced 1)", "(flip 0.5)",
]  # fmt: skip
STOP = "(defm stop [] (if (sample (flip 0.5)) 0 (inc (stop))))"  # no vector kernel can call this
NATIVE = {"opt": "none", "engine": "native"}


def kernel_of(text):
    optimiser = ppc.compile(text, opt="none")._planner.optimiser
    return ScalarKernel(optimiser.source.body, optimiser.context), optimiser


def results(kernel, size=1):
    kernel.simulate(Layout(size), np.random.SeedSequence(1), ctypes.c_int64(0))
    found = kernel._machine
    return [found.reader().value(found.heap.item((each & PAYLOAD) + 1)) for each in found.runs[:size].tolist()]


def rounded(value):
    return re.sub(r"-?\d+\.\d+(E-?\d+)?", lambda number: f"{float(number[0]) + 0:.11e}", pr_str(value))


def test_each_shortcut_does_what_its_primitive_does_or_leaves_the_call_to_it(monkeypatch, tries=40):
    def interpreted(self, function, args, site):
        try:
            return plain(self, function, args, site)
        except ppc.Error:
            return Keyword("fault")

    plain, generator, calls = machine.Machine._interpreted, random.Random(1), []
    monkeypatch.setattr(machine.Machine, "_interpreted", interpreted)
    monkeypatch.setattr("ppc.compiler.scalar.kernel._PROBE_SIZE", 1)
    for (name, primitive), count in itertools.product(standard_library().items(), (1, 2, 3)):
        is_plain = isinstance(primitive, Primitive) and not primitive.is_effectful and not name.startswith("ppc/")
        is_folded = count == 3 and name.rstrip("'") in ("+", "-", "*", "/", "min", "max", "<=", ">", ">=")
        if is_plain and not is_folded and shortcut(primitive, count):
            small = [at for at, value in enumerate(VALUES) if name not in ("range", "repeat") or len(value) != 14]
            choices = list(itertools.product(small, repeat=count))
            calls.append((primitive, "abc"[:count], generator.sample(choices, min(len(choices), tries * count))))
    forms = [
        f"(mapv (fn [[{' '.join(names)}]] ({each.name} {' '.join(f'(nth values {name})' for name in names)})) '{list(map(list, cases))})"
        for each, names, cases in calls
    ]
    kernel, optimiser = kernel_of(
        f"(defrecord Pair [a b]) (def values [{' '.join(VALUES)}]) (defquery q [] [values {' '.join(forms)}])"
    )
    ((values, *found),) = results(kernel)
    interpreter = Batch(optimiser.context, Layout(1), None)
    interpreter.site, wrong = optimiser.source.body, []
    for (primitive, _, cases), answers in zip(calls, found, strict=True):
        for case, answer in zip(cases, answers, strict=True):
            try:
                expected = interpreter.primitive(primitive, [values.at(at) for at in case])
            except ppc.Error:
                expected = Keyword("fault")
            if getattr(expected, "is_endless", False):
                continue
            # Of two equal keys, a table may keep either. The interpreter's keep one NaN, if it is the same object.
            nans = pr_str(answer).count("NaN")
            has_nans = nans > 1 or (nans and len(pr_str(answer)) == len(pr_str(expected)))
            is_alike = isinstance(expected, Keyed) and (equal(answer, expected) or has_nans)
            if not is_alike and rounded(answer) != rounded(expected):
                wrong.append((primitive.name, [VALUES[at] for at in case], pr_str(answer), pr_str(expected)))
    assert not wrong


def test_control_and_state_work_as_on_the_interpreter():
    definitions = """(defn parity [n] (if (zero? n) :even (if (= n 1) :odd (parity (- n 2)))))
                     (defrecord Box [size] Object (area [this] (* size size)))
                     (def fib (mem (fn fib [n] (if (< n 2) n (+ (fib (- n 1)) (fib (- n 2)))))))"""
    body = """[(parity 1001) (fib 100) ((fn deep [n] (if (zero? n) 0 (inc (deep (dec n))))) 3000)
               (catch :a (+ 1 (catch :b (throw :a 5)))) (catch :a (+ 1 (catch :b (throw :b 5))))
               (do (store :k 1 2) (retrieve :k)) (apply + 1 2 (range 5000)) (apply concat [[1] [2] nil [3]]) (apply vector 1 [2])
               ((fn ([] 0) ([x] 1) ([x y & more] more)) 1 2 3 4) (map :a [{:a 1}]) (map {1 2} [1]) (map [5 6] [1]) (assoc (->Box 2) :size 3)
               (let [v (into [] (range 9)), a (conj v 1), b (conj v 2), c (cons 0 a), d (cons 1 c)] [a b d (cons 2 c)])
               (frequencies (map-indexed (fn [i x] [(mod i 2) x]) "aaaab")) (sort-by - [1 3 2]) (str "a" 1) (map {{:a 1 :b [2]} 1, #{1 2} 2} [(assoc {:b '(2)} :a 1) (conj #{2} 1)]) (sort-by second [[1 2.0] [2 1] [3 2] [4 -1]]) (reduce * (range 1 30))
               (count (loop [i 0, kept ()] (if (< i 3000) (recur (inc i) (cons (vec (range 500)) (take 5 kept))) kept)))]"""
    kernel, _ = kernel_of(f"{definitions} (defquery q [] {body})")
    assert pr_str(results(kernel)[0]) == ppc.evaluate(f"{definitions} {body}")


DISTRIBUTIONS = {
    "(discrete [1 0 2.5 1/2])": "2", "(categorical {3 1, 5 2})": "5", "(categorical [[3 1] [5 2] [3 1]])": "3",
    "(categorical-crp {0 2, 2 1} 1.5)": "1", "(categorical-dp {1 2} (poisson 2) 1.5)": "1", "(binomial 90 0.4)": "30",
    "(gamma 0.5 2)": "0.3", "(student-t 3)": "1", "(bernoulli 1/3)": "1", "(uniform-discrete -2 3)": "0",
    "(truncated (normal 0 1) 1 2)": "1.5", "(beta 0 1)": "0.0", "(negative-binomial 3 0.4)": "2",
}  # fmt: skip

OF_ARRAYS = {"(mvn [1 2] [[2 1] [1 3]])": "[0 1]", "(multivariate-t 4 [1 2] [[2 1] [1 3]])": "[0 1]", "(wishart 4 [[2 1] [1 3]])": "[[1 0] [0 2]]"}  # fmt: skip
ENTRIES = " ".join(f"(second (flatten (sample {dist})))" for dist in OF_ARRAYS)


def test_draws_and_densities_are_the_interpreters():
    draws = f"(conj (mapv sample [{' '.join(DISTRIBUTIONS)}]) (first (sample (dirichlet [1 0.5 2]))) {ENTRIES})"
    densities = f"[{' '.join(f'(observe* {dist} {x})' for dist, x in (DISTRIBUTIONS | OF_ARRAYS).items())}]"
    assert rounded(results(kernel_of(f"(defquery q [] {densities})")[0])[0]) == rounded(
        kernel_of(f"(defquery q [] {ppc.evaluate(densities)})")[1].source.body.value
    )
    kernel, optimiser = kernel_of(f"(defquery q [] {draws})")
    ours = np.array([list(each) for each in results(kernel, 1500)], float).T
    batch = Batch(optimiser.context, Layout(20_000), np.random.default_rng(1))
    for mine, theirs in zip(ours, batch.execute(optimiser.source.body, {}), strict=True):
        assert stats.ks_2samp(mine, getattr(theirs, "data", [theirs] * 10)).pvalue > FALSE_ALARM_RATE


def test_every_family_of_numbers_has_a_shortcut():
    families = [each for each in standard_library().values() if isinstance(getattr(each, "run", None), Family)]
    slow = {each.name for each in families if not shortcut(each, len(each.run.parameters))}
    assert slow <= {"multinomial", "truncated", "ppc/least-of"}


def test_a_branching_tree_has_its_catalan_posterior_on_any_number_of_threads():
    text = """(defm leaves [] (if (sample (flip 0.45)) (concat (leaves) (leaves)) [1]))
              (defquery q [] (let [n (count (leaves))] (observe (poisson n) 5) n))"""
    n = np.arange(1, 80)
    joint = [math.comb(2 * k, k) / (k + 1) * 0.45**k * 0.55 ** (k + 1) for k in range(79)] * stats.poisson.pmf(5, n)
    one, two = (run(text, particles=100_000, threads=threads) for threads in (1, 2))
    assert one.engine == "native" and one["result"].mean == two["result"].mean
    assert_right(one, math.log(joint.sum()), result=joint @ n / joint.sum())
    assert "recurses to a random depth.\nIt can run as a scalar kernel" in ppc.compile(text).explain()


def test_a_filter_resamples_paused_runs():
    ys = np.random.default_rng(1).poisson(3, 60)
    text = f"{STOP} (defquery q [ys] (reduce (fn [_ y] (let [n (stop)] (observe (poisson (inc n)) y) n)) 0 ys))"
    n = np.arange(60)
    joint = 0.5 ** (n + 1) * stats.poisson.pmf(ys[:, None], n + 1)
    result = run(text, data={"ys": ys}, method="smc", **NATIVE)
    assert result.ess > 1000
    assert_right(result, np.log(joint.sum(axis=1)).sum(), result=joint[-1] @ n / joint[-1].sum())


@pytest.mark.parametrize("weigh", ["(observe d y)", "(factor (observe* d y))"])
@pytest.mark.parametrize("chance", [0.5, 0.01])
def test_particles_that_lag_in_the_data_do_not_take_over(weigh, chance):
    text = f"""{STOP} (defm see [d y] {weigh})
               (defquery q [ys] (let [is-faulty (sample (flip {chance}))]
                 (doseq [y ys] (when is-faulty (see (flip 0.98) true)) (see (poisson (inc (stop))) y))
                 (if is-faulty 1 0)))"""
    odds = chance / (1 - chance) * 0.98**30
    result = run(text, data={"ys": [1, 0, 4] * 10}, method="smc", opt="none")
    assert_right(result, result=odds / (1 + odds))


def test_results_of_every_shape_are_summarised_as_on_the_interpreter():
    text = f"""{STOP} (defdist coin [p] (sample* [_] (sample (flip p))) (observe* [_ x] (log (if x p (- 1 p)))))
               (defquery q [] (let [n (min 3 (stop))]
                 (observe (coin (/ (inc n) 5)) true) (observe (flip (if (= n 2) 0 1)) true)
                 (when (odd? n) (predict :odd (sample (coin 0.3))))
                 {{:list (range n) :mixed (nth [1.5 :a nil #{{1}}] n) :ratio (/ n 2) :table {{[n] (str n)}}}}))"""
    assert_agree(run(text, particles=8000, **NATIVE), run(text, particles=8000, opt="none", engine="interpreter"))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("(nth [1] 2)", "index 2 is outside"),
        ("(reduce + 1 [:a])", "expected a number"),
        ("((fn [x] x))", "takes 1 argument"),
        ("(throw :up 1)", "no catch"),
        ("(observe (normal 0 1) nil)", "cannot observe nil"),
        ("(fn endless [] (inc (endless)))", "nested more than"),
        ("(loop [] (recur))", "has not ended"),
    ],
)
def test_a_rare_fault_is_the_interpreters_error(fault, message, monkeypatch):
    monkeypatch.setattr(machine, "_CALLS_PER_ITERATION", 5)
    with pytest.raises(ppc.Error, match=message) as caught:
        run(f"{STOP} (defquery q [] (when (> (stop) 8) (let [f\n{fault}\n] (f))))", **NATIVE)
    assert caught.value.span.line == 2


def test_what_only_the_interpreter_can_do_is_left_to_it():
    text = f"{STOP} (defquery q [] (nth (iterate inc 0) (stop)))"
    assert "uses an endless sequence" in ppc.compile(text).explain()
    assert_right(run(text, particles=2000), result=1)


def test_a_heap_grows_for_a_large_collection(monkeypatch):
    monkeypatch.setattr(machine, "_FIRST_SPARE", 1000)
    assert results(kernel_of("(defquery q [] (count (reverse (range 1000000))))")[0]) == [1_000_000]


def test_batches_leave_nothing_for_the_cycle_collector():
    kernel, _ = kernel_of(f"{STOP} (defquery q [] (range (stop)))")
    gc.collect()
    gc.disable()
    try:
        for _ in range(20):
            kernel.simulate(Layout(999), np.random.SeedSequence(1), ctypes.c_int64(0))
        assert sum(type(each) is Population and each.size == 999 for each in gc.get_objects()) == 1
    finally:
        gc.enable()
