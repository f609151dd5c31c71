"""Kernels: their arithmetic, the shapes of loop that they take, other processors, and the cache."""

import ctypes
import math
import platform
import threading

import numpy as np
import pytest
from support import assert_agree, assert_right, mostly_later, run

import ppc
from ppc.compiler.llvm import jit
from ppc.compiler.llvm.builder import POINTER, REAL, Builder
from ppc.compiler.llvm.mathematics import routine
from ppc.runtime import ops

PROCESSORS = {
    "host": jit.host(),
    "avx2": jit.Processor("haswell", "+avx2,+fma", 8),
    "baseline": jit.Processor("x86-64", "", 4),
    "sixteen lanes": jit.Processor("x86-64", "", 16),
}
SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    2.0,
    5e-324,
    1e-310,
    1e-301,
    1e308,
    math.inf,
    -math.inf,
    math.nan,
    709.7,
    710,
    -745,
    -800,
]
OPS = [op for op in (*vars(ops).values(), *ops.C_FUNCTIONS) if isinstance(op, ops.Op)]
BINARY = ("+", "*", "/", "min", "max", "pow", "atan2", "hypot")


@pytest.fixture(params=PROCESSORS)
def processor(request, monkeypatch):
    chosen = PROCESSORS[request.param]
    if request.param != "host" and (platform.machine() != "x86_64" or "+avx2" not in jit.host().features):
        pytest.skip("this processor cannot run that code")
    monkeypatch.setattr(jit, "host", lambda: chosen)
    return chosen


def test_every_operation_matches_numpy(processor):
    generator, code = np.random.default_rng(0), Builder(processor.lanes, routine)
    xs = np.concatenate([SPECIAL, generator.normal(0, 9, 600), np.exp(generator.uniform(-700, 700, 407))])
    ys, tested = (
        generator.permutation(xs),
        [op for op in dict.fromkeys(OPS) if op.kind is not ops.Kind.BOOL and op is not ops.select],
    )

    def apply(op, left, right, out):
        with code.counting(len(xs), code.lanes) as at:
            args = [code.load(code.offset(each, at), REAL, True) for each in (left, right)]
            code.store(code.offset(out, at), op(*args[: 1 + (op.name in BINARY or op is ops.sub)]))
        return at

    for number, op in enumerate(tested):
        code.define(f"f{number}", [(POINTER, False)] * 3, lambda *args, op=op: apply(op, *args))
    library = jit.Library(code.text(), code.symbols, processor)
    for number, op in enumerate(tested):
        out = np.empty_like(xs)
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(library.address(f"f{number}"))(
            xs.ctypes.data, ys.ctypes.data, out.ctypes.data
        )
        with np.errstate(all="ignore"):
            expected = op.on_arrays(*(xs, ys)[: 1 + (op.name in BINARY or op is ops.sub)])
        usual = xs > 1e-300 if op is ops.lgamma else slice(None)  # libraries differ on its poles
        np.testing.assert_allclose(
            out[usual], expected[usual], rtol=1e-14, atol=2e-14 if op is ops.lgamma else 1e-322, err_msg=op.name
        )


DATA = {
    "ys": np.random.default_rng(1).normal(size=150).round(2).tolist(),
    "rows": [{"group": ["a", "b", "c"][at % 3], "values": [0.1 * at % 1] * (at % 4), "y": None if at % 5 == 0 else at % 2} for at in range(120)],
}  # fmt: skip
LOOPS = {
    "shrinking list": "(loop [ys ys x 0] (if (empty? ys) x (let [x (sample (normal (* 0.5 x) 1))] (observe (normal x 2) (first ys)) (recur (rest ys) x))))",
    "records": """(let [effect (mem (fn [g] (sample (normal 0 0.1))))]
                    (doseq [{:keys [group values y]} rows]
                      (when y (observe (normal (+ (effect group) (reduce + values)) 9) y)))
                    (map effect ["a" "c"]))""",
    "map of a map": "(let [b (sample (normal 0 0.1))] (map (fn [m y] (observe (laplace m 20) y)) (map #(* b %) ys) ys) b)",
    "index into draws": """(let [ws (vec (repeatedly 200 #(sample (normal 0 0.1))))]
                             (dotimes [i 150] (observe (normal (ws (mod (* 7 i) 200)) 2) (ys i)))
                             [(ws 7) (nth ws (sample (uniform-discrete 0 200))) (reduce + ws)])""",
    "random length": "(let [xs (repeatedly (sample (poisson 2)) #(sample (gamma 2 1)))] (observe (normal (reduce + xs) 2) 3) (take 2 xs))",
    "random filter": "(count (filter (fn [y] (< y (sample (normal 0 1)))) ys))",
    "nested": "(reduce (fn [x y] (observe (normal x 5) y) (loop [x (* 0.5 x)] (if (sample (flip 0.3)) (recur (inc x)) x))) 0 ys)",
    "throw from a loop": "(catch :t (doseq [y ys] (when (sample (flip 0.01)) (throw :t y)) (observe (flip 0.999) true)) 9)",
    "loop in an arm": "(if (sample (flip 0.5)) (reduce (fn [s y] (+ (* 0.9 s) (* y (sample (normal 0 1))))) 0 ys) :none)",
    "tail recursion": "((fn go [n] (if (sample (flip 0.7)) (go (inc n)) n)) 0)",
    "keyword states": """(reduce (fn [s y] (observe (normal (case s :low -1 :high 1 0) 3) y) (sample (categorical [[s 3] [:high 1] [:middle 1]]))) :low (take 40 ys))""",
    "counts in a map": "(loop [i 0 c {}] (if (= i 50) c (recur (inc i) (update c (if (sample (flip 0.5)) :a :b) (fnil inc 0)))))",
    "nested for": "(reduce + (for [i (range (sample (uniform-discrete 0 4))) j (range i) :when (sample (flip 0.5))] (inc j)))",
    "whole trajectory": "(let [xs (reduce (fn [xs _] (conj xs (sample (normal (peek xs) 1)))) [0.0] (range 140))] [(apply max xs) (mean xs)])",
    "ratios": "(= (* (sample (poisson 3)) 1/10) 3/10)",
    "sorting": "(first (sort-by (comp - second) (map-indexed (fn [i m] [i (sample (normal m 1))]) [0 1 2 1])))",
    "stored count": "(do (store 0) (doseq [y ys] (when (sample (flip 0.1)) (store (inc (retrieve))))) (retrieve))",
    "random slice": "(let [xs (mapv #(sample (laplace % 1)) ys) k (sample (uniform-discrete 1 3))] {:k k :some (subvec xs k (+ k 3))})",
    "reduced early": "(reduce (fn [x y] (if (> x 3) (reduced x) (sample (laplace (+ x y) 1)))) 0.0 ys)",
    "constant start": "(reduce (fn [x y] (observe (laplace x 9) y) (sample (laplace (* 0.5 x) 1))) 1.7 ys)",
    "many small weights": "(let [p (sample (beta 50 50))] (doseq [y ys] (observe (flip (* p 1e-9)) true) (factor (- (log p)))) p)",
}  # fmt: skip


@pytest.mark.parametrize("method", ["importance", "smc"])
@pytest.mark.parametrize("name", mostly_later(LOOPS, 8))
def test_loop_agrees_with_the_interpreter(name, method):
    text = f"(defquery q [ys rows] {LOOPS[name]})"
    reference = run(text, data=DATA, opt="none", engine="interpreter", particles=10_000)
    result = run(text, data=DATA, opt="none", engine="native", method=method, particles=40_000)
    assert result.reliable or method == "importance"
    if result.reliable:
        assert_agree(result, reference)


@pytest.mark.parametrize("name", ["shrinking list", "random length", "index into draws"])
def test_other_processors(name, processor):
    text = f"(defquery q [ys rows] {LOOPS[name]})"
    results = [
        run(text, data=DATA, opt="none", engine=engine, particles=10_000) for engine in ("native", "interpreter")
    ]
    assert_agree(*results)


def test_large_integers_stay_exact():
    text = "(loop [n 1 i (+ 70 (sample (bernoulli 0.5)))] (if (pos? (sinh i)) (recur (* 3 n) (dec i)) (mod n 10)))"
    assert set(run(text, particles=300_000, method="importance", opt="none")["result"].probabilities) == {"7", "9"}
    assert set(run(text, particles=100, engine="native", opt="none")["result"].probabilities) == {"7", "9"}


def test_a_kernel_runs_only_when_it_pays():
    assert [run("(sin (sample (normal 0 1)))", particles=size).engine for size in (1000, 30_000_000)] == [
        "interpreter",
        "native",
    ]


def test_a_damaged_or_unwritable_cache_costs_only_time(tmp_path, monkeypatch):
    answer = lambda: run("(sin (sample (normal 0 1)))", engine="native")["result"]
    monkeypatch.setenv("PPC_CACHE_DIR", str(tmp_path))
    first, files = answer(), sorted(tmp_path.iterdir())
    sound = [file.read_bytes() for file in files]
    for damage in (lambda code: code[:100], lambda code: code[:-50] + bytes(50), lambda code: b""):
        for file, code in zip(files, sound, strict=True):
            file.write_bytes(damage(code))
        assert answer() == first
    monkeypatch.setenv("PPC_CACHE_DIR", str(files[0] / "not a folder"))
    assert answer() == first


def test_one_model_from_several_threads():
    model, results = ppc.compile(f"(defquery q [ys rows] {LOOPS['nested']})", data=DATA), []
    threads = [
        threading.Thread(target=lambda: results.append(model.run(seed=1, particles=50_000).values)) for _ in range(3)
    ]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert results == [results[0]] * 3


@pytest.mark.parametrize("opt", ["none", "dynamic"])
@pytest.mark.parametrize(
    ("first", "item", "mean"),
    [
        ("(if (sample (flip 0.5)) (sample (normal 3 1)) 1)", "(sample (normal (peek xs) 1))", 2),
        ("", "(when (sample (flip 0.25)) (sample (normal 2 1)))", 0.5),
    ],
)
def test_a_long_vector_of_items_whose_type_is_random(first, item, mean, opt):
    text = f"(or (nth (reduce (fn [xs _] (conj xs {item})) [{first}] (range 500)) 7) 0)"
    assert_right(run(text, opt=opt, engine="native"), result=mean)


def test_a_long_loop_over_items_that_were_drawn_in_only_some_particles():
    text = """(let [xs (repeatedly 150 #(if (sample (flip 0.25)) (sample (normal 4 1)) 0.0))]
                (reduce + (map #(if (number? %) % 0) xs)))"""
    assert_right(run(text, opt="dynamic", engine="native"), result=150)


@pytest.mark.parametrize("other", ["1/3", "(/ 1 (* 3 (sample (uniform-discrete 1 2))))"])
def test_a_long_sum_of_ratios_stays_exact_in_a_kernel(other):
    text = f"""(let [total (reduce (fn [sum _] (+ sum (if (sample (flip 0.5)) {other} (/ (sample (poisson 2)) -2))))
                                   0 (range 150))]
                 {{:total total :is-exact (== (* 6 total) (long (* 6 total)))}})"""
    result = run(text, opt="none", engine="native")
    assert result.engine == "native"
    assert result["is-exact"].probabilities == {"true": pytest.approx(1)}
    assert_right(result, total=-50)


def test_drawing_a_stored_variable_by_rejection():
    text = "(let [rate (sample (gamma 6 3))] (store :rate rate) (+ (abs rate) (retrieve :rate)))"
    assert_right(run(text, opt="dynamic", engine="native"), result=4)
