"""Damaged files give a result or a located error. `PPC_FUZZ=100` tries a hundred times as many."""

import os
import random
import re
from pathlib import Path

import pytest

import ppc
from ppc.grammar.text import pr_str
from ppc.inputs import columns
from ppc.inputs.data import Binder

ROUNDS = int(40 * float(os.environ.get("PPC_FUZZ", "1")))
SAMPLES = {
    "m.clj": """(ns demo (:require [anglican.runtime :as r]) (:use [anglican core emit]))
(def ^:private scale 3/2) ; a comment
(defn twice [f & [x]] (f (f x)))
(defquery ^{:a 1} q "doc" [ys]
  (let [{:keys [a b] :or {b 0x1F}} {:a 1e-3} [m & more] [(sample (normal 0 scale)) \\a "s\\n\\u00e9" #{1} '(x)]]
    (loop [i 0] (when (< i 2) (observe (normal m 1) (nth ys i)) (recur (inc i))))
    (doseq [y ys :when (pos? y)] (predict :y (case y 1 :one (cond (> y a) b :else #_ignored nil))))
    (-> m (+ (twice #(* 2 %) ##Inf)))))""",
    "d.edn": '{:x [1 -2.5e3 3/4 nil 0x10 2r11 1N 1.5M] :y {:a "t\\t\\u00e9" \\b #{true} #_1 :c (1 2) #:n{:k 1} ^:m []}} ;',
    "d.json": '{"x": [1, -2.5e3, null, true, NaN, [[]]], "y": {"a": "t\\t\\u00e9\\ud83d\\ude00", "b": [{"c": 0}]}}',
    "d.csv": 'x,y,z\n1,2.5,"a, ""b"""\n-2,NA,c\n\n30,,"d\ne"\n0,1e3,TRUE\n',
    "e.csv": "Title\r\nX;z;Y\r\n1,5;:a;true\r\n;;\r\n2;[1 2];FALSE\r\n-0,25;;\r\n",
    "g.tsv": "x\ty\n-1\t0.5\n0\t\n+20\t.5e1\n",
    "f.csv": "y\n007\n\n12\n2020-01-02\n",
    "n.bif": """network n { property "p; q"; } // comment
variable a { type discrete [ 2 ] { yes, no }; }
variable b { type discrete [ 3 ] { <1, "x y", (0_5) }; property p = 1; } /* comment */
variable c { type discrete [ 2 ] { t f }; }
probability ( a ) { table 0.25, 0.75; }
probability ( b | a ) { (yes) 0.1, 0.2, 0.7; default 0.5 0.5 0; }
probability ( c | a, b ) { table 1 0 0.5 0.5 1e-1 0 0 1 0.5 0.5 9e-1 1; }""",
    "n.uai": "BAYES\n2\n2 3\n2\n1 0\n2 0 1\n\n2 0.5 0.5 # comment\n6 0.1 0.2 0.7 1 0 0\n",
    "m.uai": "MARKOV 3 2 2 1 3 2 0 1 1 2 0 4 1 2 3 4e0 1 5 1 2",
    "n.evid": "1\n2 0 1 1 0\n",
}
PIECES = [
    *"()[]{}\"\\#^'`~@%&:;,|/*.+-0 \t\r\n\0\x0c\x1c\x85\xa0\u2028\ufeff²٣İ",
    *[
        "#_",
        "#(",
        "#?(",
        "#?@(",
        "#:",
        "::",
        "/*",
        "//",
        "\\u",
        "\\ud800",
        "nil",
        "NA",
        "inf",
        "1e999",
        "-1",
        "1/0",
        "e",
    ],
    *["9" * 20, "9" * 5000, "[" * 600, "(" * 30],
]


def mutated(text, rng):
    parts = re.findall(r"[\w.:-]+|.", text, re.DOTALL) if rng.random() < 0.7 else list(text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, other = rng.randrange(len(parts) + 1), rng.randrange(len(parts) + 1)
        new = rng.choice([[], [rng.choice(PIECES)], parts[other : other + 1], parts[other : other + rng.randrange(12)]])
        parts[at : at + rng.choice([0, 0, 1, 1, 1, 2, 5, len(parts) * (rng.random() < 0.2)])] = new
    content = "".join(parts).encode()
    return content if rng.random() < 0.98 else content[:at] + b"\xff" + content[at:]


def bound(data):
    binder = Binder(["x", "y"], keywords=["x", "y"])
    try:
        binder.add(data)
    except ppc.Error as error:
        assert error.span or data.removeprefix("x=") in error.message
        return str(error)
    return {name: pr_str(value).encode() for name, value in binder.values.items()}, binder.notes


def check(name, monkeypatch):
    if name.endswith((".edn", ".json")):
        bound(name)
    elif name.endswith("sv"):
        found = []
        for size in (1, 10**9):
            monkeypatch.setattr(columns, "BULK_FROM", size)
            found.append([bound(name), bound(f"x={name}")])
        assert found[0] == found[1]
    else:
        try:
            model = ppc.load("good.uai", evidence=name) if name.endswith(".evid") else ppc.load(name)
            _ = name.endswith(".clj") or model.run(seed=1, threads=1)
        except ppc.Error as error:
            assert error.span or name in error.message or "impossible" in error.message, error
            assert str(error)


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_files(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("good.uai").write_text(SAMPLES["n.uai"])
    rng = random.Random(name)
    for _ in range(ROUNDS):
        content = mutated(SAMPLES[name], rng)
        Path(name).write_bytes(content)
        try:
            check(name, monkeypatch)
        except Exception as fault:
            fault.add_note(f"with {content!r}")
            raise
