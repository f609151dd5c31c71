"""A function of values that differ between particles gives each particle what it would get alone."""

import itertools
import random
import re

import pytest
from support import ENGINES, mostly_later, run

import ppc
from ppc.grammar.ir import Builtin, Definition
from ppc.runtime.library.catalogue import standard_library

# Each argument is one of a group, picked by a random index.
GROUPS = [
    ["0", "2", "-3"], ["1", "2", "1"], ["0.5", "-2.0", "3.0"], ["1", "2.5", "1/2"], ["1/2", "3", "-4/3"],
    ["true", "false", "nil"], [":a", ":b", '"s"'], ["[1 2]", "[3 0]", "[2 2]"], ["[0.5 -1.0]", "[2.0 1.0]", "[0.0 4.0]"],
    ["[1]", "'(2 3)", "nil"], ["{:a 1}", "{:a 2}", "{:b 1.5, 1 2}"], ["[1 2 3]"] * 3, ["{1 :x, :a 2}"] * 3, ["2"] * 3,
    ["inc", "-", "odd?"], ["[[2.0 1.0] [1.0 3.0]]", "[[0.0 1.0] [2.0 1.0]]", "[[1.0 0.0] [0.0 1.0]]"],
]  # fmt: skip
EFFECTFUL = ("sample", "sample*", "rand", "rand-int", "rand-nth", "shuffle", "factor", "predict", "store", "gensym")
# These only put together functions that are tried, and each name tried takes time.
COMPOSED = re.compile(
    r".+/.+|.*Exception.|ex-info|empirical-.+|collect-.+|.+-array|(get-)?tag|get-predicts|conditional|doquery|skew|kurtosis|cov(ariance)?"
    r"|gen-matrix|transform-sample|e(map|seq|max|min)|rows|columns|slices|dimension.+|mset|(row|column)-matrix|square"
    r"|magnitude|distance|normalise|aget|alength|deref|force|[fn]next|rseq|with-meta|printf|newline|flush|flat|ode|dirac"
)
UNREADABLE = re.compile(r"#\w")  # a function or a record
NAMES = [
    name
    for name, entry in standard_library().items()
    if isinstance(entry, Builtin | Definition) and not COMPOSED.fullmatch(name) and name not in EFFECTFUL
]
SAME = """(defm same? [a b]
            (cond (float? a) (and (float? b) (or (= a b) (and (NaN? a) (NaN? b)) (< (abs (- a b)) 1e-9)))
                  (sequential? a) (and (= (vector? a) (vector? b)) (= (count a) (count b)) (every? true? (map same? a b)))
                  :else (= a b)))"""


def checks(name):
    """Expressions that are true if `name` works on varying arguments, from a seeded choice of valid ones."""
    choices = [groups for size in (1, 2, 3) for groups in itertools.product(GROUPS, repeat=size)]
    generator = random.Random(name)
    found = []
    tried = [*choices[: len(GROUPS)], *generator.sample(choices[16:272], 100), *generator.sample(choices, 60)]
    for groups in generator.sample(tried, len(tried)):
        if len(found) == 5:
            break
        try:
            printed = ppc.evaluate(
                "[" + " ".join(f"({name} {' '.join(args)})" for args in zip(*groups, strict=True)) + "]"
            )
        except ppc.Error:
            continue
        if not UNREADABLE.search(printed) and (name == "list" or f"({name} " not in printed):
            args = " ".join(f"(nth [{' '.join(group)}] k)" for group in groups)
            found.append(f"(same? (nth '{printed} k) ({name} {args}))")
    return found


@pytest.mark.parametrize("names", mostly_later([NAMES[start::16] for start in range(16)], 1))
def test_varying_arguments(names):
    tested = 0
    for name in names:
        expressions = checks(name)
        text = f"{SAME} (defquery q [] (let [k (sample (uniform-discrete 0 3))] [{' '.join(expressions)}]))"
        for opt, engine in [*(("none", engine) for engine in ENGINES), ("static", "interpreter")]:
            try:
                result = run(text, opt=opt, engine=engine, particles=200, method="importance")
            except ppc.Error as error:
                assert "cannot be a native kernel" in error.message, name
                continue
            for expression, value in zip(expressions, result.values.values(), strict=True):
                assert list(value.probabilities) == ["true"], (expression, opt, engine)
                tested += 1
    assert tested > 4 * len(names)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "call",
    [
        "(compare (vec (repeat k 1)) [1 1])",
        "(compare [[1 k]] [(subvec [0 1 2] k)])",
        "(distance (vec (range k (+ k 2))) (/ k 2))",
        "(count (first (sort [(vec (range k)) [5]])))",
        "(when (= k 2) (get (conj {} (vec (range k))) 0))",
        "(when (= k 2) (count (into {} (repeat k (vec (range k))))))",
    ],
)
def test_arguments_of_random_length(call, engine):
    expected = " ".join(ppc.evaluate(f"(let [k {k}] {call})") for k in range(3))
    text = f"{SAME} (defquery q [] (let [k (sample (uniform-discrete 0 3))] (same? (nth [{expected}] k) {call})))"
    assert list(run(text, opt="none", engine=engine, particles=200)["result"].probabilities) == ["true"]


def test_a_kernel_does_not_take_code_of_random_length_for_a_constant():
    with pytest.raises(ppc.Error, match="cannot be a native kernel"):
        run("(eval (repeat (* 2 (sample (bernoulli 0.5))) :a))", opt="none", engine="native")


@pytest.mark.parametrize("size", [15, 16])
def test_whole_numbers_in_a_long_vector_become_floats_only_beside_floats(size):
    whole, halves = f"(vec (range {size}))", f"(vec (repeat {size} 0.5))"
    assert ppc.evaluate(f"(sub {whole} {halves})") == "[" + " ".join(str(at - 0.5) for at in range(size)) + "]"
    assert ppc.evaluate(f"(every? integer? (concat (mul 2 {whole}) (add {whole} {whole})))") == "true"
