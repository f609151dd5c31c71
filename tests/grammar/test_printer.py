"""What is printed reads back as the same IR."""

from dataclasses import replace

import pytest
from generated import Generator
from test_language import FORMS, FUNCTIONS, READING

import ppc
from ppc.grammar import ir
from ppc.grammar.errors import Source, Span
from ppc.grammar.printer import print_query
from ppc.grammar.queries import select_query
from ppc.grammar.reader import read
from ppc.grammar.text import pr_str
from ppc.grammar.values import identity
from ppc.runtime.context import Context
from ppc.runtime.library.catalogue import standard_library

EXPRESSIONS = [text for text, _ in READING + FORMS + FUNCTIONS if not text.startswith(("(def", "#!"))]
PROGRAMS = [
    *(f"(defquery q [] {text})" for text in EXPRESSIONS),
    *(Generator(seed).program() for seed in range(40)),
    "(declare b) (defm a [n] (b n)) (defm b [n] (a n)) (def k 1) (def k (inc k)) (defquery q [count] (a [k count (clojure.core/count [])]))",
    "(defn inc [x] x) (defquery q [{:keys [a]}] (let [do 1 if 2 _ 3] (clojure.core/inc (inc (+ do if _ a)))))",
    '(defquery q [] "text")',
]  # fmt: skip


def query(text):
    source = Source("test", text)
    return select_query(source, read(source), standard_library(), None).query


def structure(query):
    """The nodes in order, with binders numbered in place of their names."""
    numbers = {var: at for at, var in enumerate([*query.params, *ir.needed_definitions(query.body)])}
    for node in ir.walk_program(query.body):
        for var in ir.binders(node):
            numbers[var] = len(numbers)
        match node:
            case ir.Const():
                yield pr_str(node.value)
            case ir.Local():
                yield numbers[node.var]
            case ir.Global():
                yield numbers.get(node.target, node.target)
            case _:
                yield type(node), len(ir.children(node)), len(ir.binders(node))


@pytest.mark.parametrize("text", PROGRAMS, ids=range(len(PROGRAMS)))
def test_round_trip(text):
    assert list(structure(query(print_query(query(text))))) == list(structure(query(text)))


def test_users_text_stays_text():
    data = {"row": {'odd key") (': 'a "quote"\n\\ \x1b', "plain": 1}}
    printed = ppc.compile("(defquery q [row] (if (sample (flip 0.5)) row row))", data=data).source
    assert list(ppc.compile(printed).run(seed=1).values) == ['odd key") (', "plain"]
    assert "\x1b" not in printed


@pytest.mark.parametrize("kind", ["keyword", "symbol"])
@pytest.mark.parametrize("name", ["St Mary", "a) (b", "", "12", "-1", "nil", ":a", "a:", "#a", "'a", "\x1b", "plain"])
def test_odd_names_stay_names(kind, name):
    made = f"({kind} {pr_str(name)})"
    value = f"(list {made} [{{{made} 'a}}])"
    printed = ppc.compile(f"(defquery q [] (let [x {value}] (= x (if (sample (flip 0.5)) x (rest x)))))").source
    assert "\x1b" not in printed
    assert ppc.compile(printed).run(seed=1)["result"].probabilities["true"] == pytest.approx(0.5)
    span = Span(Source("test", ""), 0, 0)
    constant = Context().evaluate_once(query(f"(defquery q [] {value})").body, 1)
    text = print_query(replace(query("(defquery q [] 1)"), body=ir.Const(span, constant)))
    assert identity(Context().evaluate_once(query(text).body, 1)) == identity(constant)


def test_digits():
    model = ppc.compile("(defquery q (let [x (sample (normal 0 1))] (observe (normal x 3) 1) x))")
    assert (
        model.text(digits=3)
        == "(defquery ^{:log-evidence -2.12} q\n  (let [x (sample (normal 0.1 (sqrt 0.9)))]\n    x))\n"
    )
