"""Each mistake gets a message that says where it is and what is wrong. A § marks the place."""

import random
import re

import pytest
from support import ENGINES, mostly_later, run

import ppc

BEFORE_RUNNING = [
    ("  §(let [x 1] x", "never closed"),
    ("(let [x (inc 1§] x)", r"needs its \)"),
    ('(str §"abc)', "string is never closed"),
    ("(+ §1.2.3 1)", "not a number"),
    ("{:a 1 §:b}", "pairs"),
    ("{:a 1 §:a 2}", "appears twice"),
    ("(sample (§nomral 0 1))", "unknown name nomral; did you mean normal"),
    ("(let [rate 1] §rat)", "did you mean rate"),
    ("(let §(x 1) x)", "vector of bindings"),
    ("(let [§1 2] 3)", "expected a name"),
    ("§(if)", "if cannot take 0 forms"),
    ("(loop [a 1] §(recur 1 2))", "recur needs 1 values"),
    ("(inc §(recur))", "outside any loop"),
    ("(map §and [1])", "syntax, not a value"),
    ("(§def x 1)", "top level"),
]
WHILE_RUNNING = [
    ("§(normal (u))", "normal takes 2 arguments"),
    ("§((fn [a] a) (u) 2)", "takes 1 argument, but got 2"),
    ("§(inc (u) 2)", "inc cannot take 2 arguments"),
    ("(sample (normal (u) §-2))", "positive standard deviation, but got -2"),
    ("(sample (normal 0 §(- (u) 0.99)))", r"positive standard deviation, but got -0\.\d"),
    ("(sample (normal §(log (- (u) 0.5)) 1))", "but got ##NaN"),
    ("(sample (flip §(+ 0.5 (u))))", r"between 0 and 1, but got 1\.\d"),
    ("(sample (discrete §[1 (- (u) 0.5)]))", r"but got \[1 -0\.\d"),
    ("(sample (mvn [0 0] §[[1 (* 2 (u))] [(* 2 (u)) 1]]))", "positive semi-definite"),
    ("(sample §(uniform-continuous (u) 0.5))", "lower bound below"),
    ("(observe (normal (u) 1) §nil)", "cannot observe nil"),
    ("§(observe (normal (u) 1) ##NaN)", "NaN"),
    ("§(factor (/ (u) 0))", "log weight is ##Inf"),
    ("§(factor (log (- (u) 0.5)))", "log weight is ##NaN"),
    ("§(nth [1 2] (sample (poisson 1)))", r"index \d+ is outside a sequence of 2 items"),
    ("§(/ 1 (sample (bernoulli 0.99)))", "division by zero"),
    ("§(+ 1 (when (< (u) 0.99) 2))", "expected a number, but got nil"),
    ("§(map inc [(u) :k])", "expected a number, but got :k"),
    ("§((u) 1)", "is not a function"),
    ("(when (< (u) 0.01) §(throw :up 1))", "no catch for the tag :up"),
    ("(let [x (u)] (observe (normal x 1) 0) §(observe (uniform-continuous 0 x) 2) x)", "no run survives"),
    ('§(observe (normal (u) 1) "3")', 'no run survives this: a normal distribution here cannot give "3"'),
    ("§(observe (flip (u)) 1)", "use bernoulli"),
    ("(§(fn [x] {:pre [(> x 0.01)]} x) (u))", "assertion failed"),
]  # fmt: skip
PRELUDE = "(defm u [] (sample (uniform-continuous 0 1)))\n(defquery q []\n"


def assert_located(text, pattern, **options):
    with pytest.raises(ppc.Error, match=pattern) as caught:
        run(PRELUDE + text.replace("§", "") + ("" if "never" in pattern else ")"), particles=4000, **options)
    assert (caught.value.span.line, caught.value.span.column) == (3, text.index("§") + 1)


@pytest.mark.parametrize(("text", "pattern"), BEFORE_RUNNING)
def test_mistake_in_the_text(text, pattern):
    assert_located(text, pattern)


@pytest.mark.parametrize("opt", ["none", "auto"])
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("text", "pattern"), WHILE_RUNNING)
def test_fault_in_a_run(text, pattern, engine, opt):
    assert_located(text, pattern, engine=engine, opt=opt)


def test_message_shows_the_line_with_carets_under_tabs():
    with pytest.raises(ppc.Error) as caught:
        run("(defquery q\n\t(sample (gamma 1 0)))")
    assert str(caught.value).splitlines() == [
        "<text>:2:19: error: gamma needs a positive rate, but got 0",
        "\t(sample (gamma 1 0)))",
        "\t                 ^",
    ]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_particle_without_weight_cannot_fail(engine):
    text = "(let [x (sample (normal 0 1))] (observe (flip 1) (> x 0)) (sample (normal 0 (sqrt x))) (log x))"
    assert run(text, engine=engine).reliable


@pytest.mark.parametrize("engine", ENGINES)
def test_nan_result_is_an_error(engine):
    with pytest.raises(ppc.Error, match="the value root is NaN") as caught:
        run("{:root (sqrt (sample (normal 0 1)))}", engine=engine)
    assert caught.value.span


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("(loop [] (recur))", "has not ended after"),
        ("(loop [x 0] (recur (sample (normal x 1))))", "has not ended after"),
        ("((fn f [n] (inc (f n))) 0)", "nested more than"),
        ("(reduce + (range))", "has not ended after"),
    ],
)
def test_a_program_that_never_ends_compiles_and_meets_a_limit(text, pattern):
    assert "defquery" in ppc.compile(f"(defquery q [] {text})").source
    with pytest.raises(ppc.Error, match=pattern):
        run(text)


@pytest.mark.parametrize(
    "text",
    ["[" * 5000 + "]" * 5000, "(-> 1" + " inc" * 5000 + ")", "(range 1e12)", "(loop [x 2] (recur (* x x)))",
     "(reduce (fn [x _] [x]) [] (range 50000))"],
    ids=range(5),
)  # fmt: skip
def test_limits(text):
    with pytest.raises(ppc.Error, match=r"limit|nested"):
        ppc.evaluate(text)


def test_the_deepest_allowed_program_compiles_and_runs():
    text = "(defquery q [] " + "(if (sample (flip 0.99)) " * 240 + "1" + " 0)" * 240 + ")"
    assert run(ppc.compile(text).source, particles=500).reliable


@pytest.mark.parametrize("seed", mostly_later(range(4), 2))
def test_mutated_programs_give_answers_or_errors(seed):
    text = "(defm f [[a & b] {:keys [c]}] (cond (seq b) (f b {:c a}) :else (sample (normal a (or c 1)))))\n"
    text += '(defquery q [] (let [x (f [1 2.5] nil)] (for [y \'(1 2)] (observe (normal x 1) y)) #{"s" \\c} {:x x}))'
    tokens, generator, outcomes = re.findall(r"[^\s()\[\]{}]+|\S", text), random.Random(seed), set()
    for _ in range(150):
        changed = list(tokens)
        changed[generator.randrange(len(changed))] = generator.choice(
            [*(each for each in tokens if each != "q"), ""]
        )  # q would recurse for ever
        try:
            outcomes.add(run(" ".join(changed).replace("# {", "#{").replace("( ", "("), particles=50).query)
        except ppc.Error:
            outcomes.add(None)
    assert {None, "q"} <= outcomes


def test_indentation_shows_which_bracket_is_unclosed():
    with pytest.raises(ppc.Error, match="never closed") as caught:
        ppc.compile("(defquery q\n  (observe (normal 0 1) 1\n  2)")
    assert (caught.value.span.line, caught.value.span.column) == (2, 3)
