"""Seeded random programs over finite variables, and their answers by following every run, one at a time."""

import math
from collections import defaultdict

import numpy as np
from generated import Writer

import ppc
from ppc.runtime.batch import Batch
from ppc.runtime.delayed.reporting import with_predictions
from ppc.runtime.evaluator import NoLiveParticles
from ppc.runtime.islands import Layout
from ppc.runtime.results.outcomes import fields, names


class FiniteGenerator(Writer):
    """The numbers `a` and `p` are params, which a compiled program must keep as unknowns."""

    def __init__(self, seed):
        super().__init__(seed)
        self.bits = 0.0  # of choice so far

    def program(self):
        self.bits = 0.0
        scope, bindings = {"bool": [], "int": [], "ints": [], "word": []}, []
        for _ in range(self.random.randint(2, 5)):
            kind = self.random.choices(list(scope), [3, 4, 2, 1])[0]
            value = getattr(self, kind)(scope, 2)
            scope = self.bound(scope, kind)
            bindings.append(f"{scope[kind][-1]} {value}")
            if self.random.random() < 0.5:
                bindings.append(f"_ {self.effect(scope, 2)}")
        effect = self.effect(scope, 2)
        results = [name for names in scope.values() for name in names if self.random.random() < 0.7]
        results += [self.real(scope), f"(when {self.bool(scope, 0)} {{:k {self.int(scope, 0)}}})"]
        head = "(defquery q [] (let [a (param :a 0.7) p (param :p 0.3) ys [0.3 nil -1.2 0.8]\n"
        return head + "\n".join(bindings) + f"]\n{effect}\n[{' '.join(results)}]))"

    def named(self, scope, kind):
        return scope[kind] and self.random.choice(scope[kind][-3:])

    def draws(self, bits, make):
        """The option of making draws, while there is room for them."""

        def option():
            self.bits += bits
            return make()

        return self.bits + bits <= 9 and option

    def chance(self, scope):
        return self.pick("0.4", "p", lambda: f"(if {self.bool(scope, 0)} {self.pick('1', '0.9', 'p')} 0.2)")

    def weights(self, scope):
        return self.pick("[1 2 3]", "[p 1 0.5]", lambda: f"(nth [[1 0 2] [3 1 a] [0 1 1]] {self.int(scope, 0)})")

    def bool(self, scope, depth):
        flip = self.draws(1, lambda: f"(sample (flip {self.chance(scope)}))")
        if not depth:
            return self.pick(self.named(scope, "bool") or flip or "true")
        return self.pick(
            flip, flip, flip,
            lambda: f"({self.pick('and', 'or', '=')} {self.bool(scope, depth - 1)} {self.bool(scope, depth - 1)})",
            lambda: f"(< {self.int(scope, depth - 1)} {self.int(scope, 0)})",
            scope["word"] and f"(= :x {self.named(scope, 'word')})",
            scope["ints"] and f"(boolean (some zero? {self.named(scope, 'ints')}))",
        )  # fmt: skip

    def int(self, scope, depth):
        """From 0 to 2."""
        if not depth:
            return self.named(scope, "int") or "1"
        inner = self.bound(scope, "int")
        s, draw = inner["int"][-1], lambda scope=scope: f"(sample (discrete {self.weights(scope)}))"
        iteration = lambda: (
            f"(do {self.weight(inner, 'y')} {self.pick(lambda: draw(inner), f'(min 2 (+ {s} (sample (bernoulli p))))')})"
        )
        labelled = lambda result: f"(let [{s} (sample (bernoulli p))] {self.weight(inner, 'y')} {result})"
        tally = lambda: labelled(self.pick(f"(+ n {s})", f"(max n {s})", s, f"(if (= {s} 1) (inc n) 0)"))
        return self.pick(
            self.draws(1.6, draw), self.draws(1.6, draw),
            self.draws(1.6, lambda: f"(sample (binomial (max 1 {self.int(scope, 0)}) {self.chance(scope)}))"),
            self.draws(1.6, lambda: f"(sample (uniform-discrete 0 (inc {self.int(scope, 0)})))"),
            lambda: f"(if {self.bool(scope, depth - 1)} {self.int(scope, depth - 1)} {self.int(scope, depth - 1)})",
            lambda: f"(mod (+ {self.int(scope, depth - 1)} {self.int(scope, 0)}) 3)",
            lambda: f"(catch :out (when {self.bool(scope, 0)} (throw :out 2)) {self.int(scope, depth - 1)})",
            scope["ints"] and (lambda: f"(nth {self.named(scope, 'ints')} {self.int(scope, 0)})"),
            scope["ints"] and f"(min 2 (reduce + {self.named(scope, 'ints')}))",
            self.draws(5, lambda: f"(reduce (fn [{s} y] (if y {iteration()} {s})) {self.int(scope, 0)} ys)"),
            self.draws(5, lambda: f"(loop [{s} {self.int(scope, 0)} i 0] (let [y (* 0.5 i) {s} {iteration()}] (if (< i 2) (recur {s} (inc i)) {s})))"),
            self.draws(4, lambda: f"(mod (reduce (fn [n y] {tally()}) {self.int(scope, 0)} [0.1 0.5 -0.4 1.0]) 3)"),
            self.draws(5, lambda: f"(mod (reduce (fn [n row] (reduce (fn [n y] {tally()}) n row)) 0 [[0.1 0.2 0.3] [] [0.5] [1.0]]) 3)"),
            self.draws(4, lambda: f"(min 2 (count (filter (fn [y] {labelled(f'(= {s} 1)')}) [0.1 0.5 -0.4 1.0])))"),
            self.draws(3, lambda: f"(loop [i 0] (if (and (< i 2) (sample (flip {self.chance(scope)}))) (recur (inc i)) i))"),
        )  # fmt: skip

    def ints(self, scope, depth):
        inner = self.bound(scope, "int")
        s = inner["int"][-1]
        return self.pick(
            self.draws(4, lambda: f"(vec (repeatedly 4 (fn [] (sample (bernoulli {self.chance(scope)})))))"),
            self.draws(4, lambda: f"(mapv (fn [y] (let [{s} (sample (bernoulli p))] (when y {self.weight(inner, 'y')}) {s})) ys)"),
            self.draws(5, lambda: f"(reduce (fn [xs y] (let [{s} (peek xs)] {self.weight(inner, 'y')} (conj xs (sample (discrete {self.weights(inner)}))))) [{self.int(scope, 0)}] [0.1 0.5 -0.4])"),
            self.draws(4, lambda: f"(reduce (fn [xs i] (conj xs (sample (bernoulli (/ (+ 1 (nth xs i) (nth xs (inc i))) 6))))) [0 {self.int(scope, 0)}] (range 4))"),
            lambda: f"(mapv (fn [i] (mod (+ i {self.int(scope, 0)}) 3)) (range 4))",
        )  # fmt: skip

    def word(self, scope, depth):
        return self.pick(
            self.draws(1.6, lambda: '(sample (categorical [[:x p] ["y" 1] [nil 0.5]]))'),
            lambda: f"(if {self.bool(scope, 1)} :x 1.5)",
        )

    def real(self, scope):
        return self.pick(
            lambda: f"(* a {self.int(scope, 0)})",
            lambda: f"(if {self.bool(scope, 0)} a -0.5)",
            lambda: f"(nth [a 0.1 -1.0] {self.int(scope, 0)})",
            lambda: f"(/ {self.int(scope, 0)} 2.0)",
        )

    def weight(self, scope, y):
        fixed = {**scope, "bool": scope["bool"] or ["true"]}
        return self.pick(
            lambda: f"(observe (normal {self.real(fixed)} 1) {y})",
            lambda: f"(factor (* {y} (+ {self.real(fixed)} {self.real(fixed)} {self.real(fixed)})))",
        )

    def effect(self, scope, depth):
        inner = self.bound(scope, "int")
        s = inner["int"][-1]
        return self.pick(
            lambda: self.weight(scope, "0.4"),
            lambda: f"(observe (flip {self.chance(scope)}) {self.bool(scope, 0)})",
            lambda: f"(map (fn [y] (when y {self.weight(scope, 'y')})) ys)",
            self.draws(4, lambda: f"(map (fn [row] (let [{s} (sample (bernoulli p))] (map (fn [y] {self.weight(inner, 'y')}) row))) [[0.1 0.2 0.3] [0.5] [] [1.0 -1.0 0.2 0.4]])"),
            scope["ints"] and (lambda: f"(map (fn [{s} y] (when y {self.weight(inner, 'y')})) {self.named(scope, 'ints')} ys)"),
            depth and (lambda: f"(if {self.bool(scope, 1)} {self.effect(scope, depth - 1)} {self.effect(scope, 0)})"),
            depth and (lambda: f"(when {self.bool(scope, 0)} (predict :seen {self.int(scope, 0)}))"),
        )  # fmt: skip


class _Scripted(Batch):
    def __init__(self, context, script):
        super().__init__(context, Layout(1), np.random.default_rng(0))
        self.script, self.taken, self.others = script, [], []

    def draw(self, dist):
        candidates = dist.params[0][0] if dist.family.name == "categorical" else [False, True, 0, 1, 2, 3]
        possible = [each for each in candidates if dist.log_density(each) > -math.inf]
        if len(self.taken) >= len(self.script):
            self.others += [[*self.taken, each] for each in possible[1:]]
        self.taken.append([*self.script, *possible[:1] * (len(self.taken) + 1)][len(self.taken)])
        self.weigh(dist.log_density(self.taken[-1]))
        return self.taken[-1]


def every_run(text):
    """Each run's weight, and its values by name. None if there are too many."""
    model, waiting, runs = ppc.compile(text), [[]], []
    while waiting:
        machine = _Scripted(model._context, waiting.pop())
        try:
            outcome = with_predictions(machine, machine.execute(model._query.body, {}))
            runs.append(
                (math.exp(machine.log_weights[0]), {path: value for path, _, value in fields(None, outcome, None)})
            )
        except NoLiveParticles:
            pass
        waiting += machine.others
        if len(machine.taken) > 11 or len(runs) > 600:
            return None
    paths = list({path: None for _, values in runs for path, value in values.items() if value is not None})
    named = dict(zip(paths, names(paths), strict=True))
    return [
        (weight, {named[path]: value for path, value in values.items() if path in named}) for weight, values in runs
    ]


def marginals(runs):
    total, found = sum(weight for weight, _ in runs), defaultdict(list)
    for weight, values in runs:
        for name, value in values.items():
            found[name].append((value, weight / total))
    return math.log(total), found
