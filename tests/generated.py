"""Seeded random programs that mix conjugate pairs, near misses, branches, loops, mem and state.

Their likelihoods are broad, so that plain importance sampling is a sound reference.
"""

import random
from itertools import count


class Writer:
    """Seeded choices and fresh names, for any generator of programs."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = count()

    def bound(self, scope, kind):
        return {**scope, kind: [*scope[kind], f"{kind[0]}{next(self.numbers)}"]}

    def pick(self, *options):
        chosen = self.random.choice([option for option in options if option])
        return chosen() if callable(chosen) else chosen


class Generator(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.observations = 0

    def program(self):
        scope, bindings = (
            {"real": [], "positive": [], "chance": [], "bool": [], "int": [], "memo": [], "simplex": []},
            [],
        )
        for _ in range(self.random.randint(3, 8)):
            if self.random.random() < 0.35 and any(scope.values()):
                bindings.append(f"_ {self.effect(scope, 2)}")
                continue
            kind = self.random.choices(list(scope), [8, 2, 2, 2, 1, 1, 1])[0]
            value = getattr(self, "new_" + kind)(scope, 2)
            scope = self.bound(scope, kind)
            bindings.append(f"{scope[kind][-1]} {value}")
        effects = " ".join(self.effect(scope, 2) for _ in range(self.random.randint(1, 2)))
        results = [name for kind in ("real", "positive", "chance", "bool", "int") for name in scope[kind][-2:]]
        results = " ".join([*results, self.real(scope, 1)])
        return "(defquery q [ys]\n(let [" + "\n".join(bindings) + f"]\n{effects}\n[{results}]))"

    def data(self):
        size = self.random.choice([3, 30, 90])
        return {"ys": [round(self.random.gauss(0, 1), 2) if self.random.random() < 0.9 else None for _ in range(size)]}

    def named(self, scope, kind):
        return scope[kind] and self.random.choice(scope[kind])

    def constant(self):
        return self.random.choice(["0", "1", "-1", "0.5", "-0.7", "1/2", "0.0", "0.3"])

    def real(self, scope, depth):
        if depth == 0:
            return self.pick(
                self.named(scope, "real"), self.named(scope, "real"), self.named(scope, "real"), self.constant
            )
        inner = lambda: self.real(scope, depth - 1)
        return self.pick(
            inner,
            inner,
            lambda: f"({self.pick('+', '-')} {inner()} {inner()})",
            lambda: f"(* {self.constant()} {inner()})",
            lambda: f"(* {self.chance(scope, 0)} {inner()})",
            lambda: f"({self.pick('abs', 'sin', 'max 0')} {inner()})",
            lambda: f"(if {self.bool(scope, depth - 1)} {inner()} {inner()})",
            lambda: f"(nth [{inner()} {inner()} {inner()}] {self.int(scope, 0)})",
            scope["memo"] and (lambda: f"({self.named(scope, 'memo')} {self.pick('0', ':a', self.int(scope, 0))})"),
            lambda: self.new_real(scope, depth - 1),
        )

    def spread(self, scope):
        positive = self.named(scope, "positive")
        return self.pick(
            "1", "2", "1.5",
            positive and f"(/ 3 (sqrt {positive}))",
            positive and f"(+ 1 {positive})",
            lambda: f"(if {self.bool(scope, 0)} 1 2.5)",
        )  # fmt: skip

    def new_real(self, scope, depth):
        draw = lambda scope=scope: f"(sample (normal {self.real(scope, depth)} {self.spread(scope)}))"
        if depth == 0:
            return draw()
        inner = self.bound(scope, "real")
        x, step = (
            inner["real"][-1],
            f"(sample (normal (* 0.6 {inner['real'][-1]}) {self.pick('0.7', self.spread(scope))}))",
        )
        start = self.real(scope, 0)
        return self.pick(
            draw, draw, draw, draw,
            lambda: self.real(scope, depth),
            lambda: f"(if {self.bool(scope, 1)} (let [{x} {draw()}] {self.effect(inner, 0)} {x}) {self.real(scope, 1)})",
            lambda: f"(loop [{x} {start}] (if (sample (flip 0.5)) (recur {step}) (do {self.effect(inner, 0)} {x})))",
            lambda: f"(reduce (fn [{x} y] (when y (observe (normal {x} 9) y)) {step}) {start} ys)",
            lambda: f"(reduce (fn [{x} y] (if {self.bool(inner, 1)} {step} {self.real(inner, 0)})) {start} ys)",
            lambda: f"(peek (reduce (fn [xs y] (let [{x} (peek xs)] (conj xs {step}))) [{start}] ys))",
            lambda: f"(first (loop [[{x} v] [{start} 0.1] ys ys] (if (seq ys) (recur [(+ v {step}) (* 0.3 {x})] (rest ys)) [{x}])))",
            lambda: f"(catch :out (when {self.bool(scope, 1)} (throw :out {self.real(scope, 1)})) {draw()})",
            lambda: f"(do (when {self.bool(scope, 1)} (store :k {draw()})) (or (retrieve :k) {start}))",
            lambda: f"(second (sample (mvn [{start} {self.real(scope, 0)}] [[1 0.5] [0.5 2]])))",
        )  # fmt: skip

    def new_positive(self, scope, depth):
        return self.pick("(sample (gamma 6 3))", "(sample (gamma 9 2))", "(+ 1 (sample (exponential 2)))")

    def new_chance(self, scope, depth):
        return self.pick(
            "(sample (beta 2 3))",
            "(sample (uniform-continuous 0 1))",
            "(sample (uniform-continuous 0.2 0.9))",
            lambda: f"(if {self.bool(scope, 0)} (sample (beta 3 1)) {self.chance(scope, 0)})",
        )

    def chance(self, scope, depth):
        name = self.named(scope, "chance")
        return self.pick(name, name, name and f"(* 0.5 {name})", "0.4")

    def new_bool(self, scope, depth):
        return self.pick(lambda: f"(sample (flip {self.chance(scope, 0)}))", lambda: f"(< {self.real(scope, 0)} 0.21)")

    def bool(self, scope, depth):
        return self.pick(self.named(scope, "bool"), lambda: self.new_bool(scope, depth), "(sample (flip 0.4))")

    def new_int(self, scope, depth):
        simplex = self.named(scope, "simplex")
        return self.pick(
            f"(sample (discrete {simplex or '[1 2 3]'}))",
            lambda: f"(sample (binomial 2 {self.chance(scope, 0)}))",
            lambda: f"(min 2 (sample (poisson {self.named(scope, 'positive') or 1})))",
        )

    def int(self, scope, depth):
        return self.pick(self.named(scope, "int"), "1", "(sample (uniform-discrete 0 3))")

    def new_memo(self, scope, depth):
        return f"(mem (fn [k] (sample (normal {self.real(scope, 0)} 1))))"

    def new_simplex(self, scope, depth):
        return "(sample (dirichlet [1 2 1.5]))"

    def effect(self, scope, depth):
        self.observations += 1
        if self.observations > 6:
            return "nil"
        positive, simplex = self.named(scope, "positive"), self.named(scope, "simplex")
        gaussian = lambda: (
            f"(observe (normal {self.real(scope, min(depth, 1))} {self.spread(scope)}) {self.constant()})"
        )
        return self.pick(
            gaussian, gaussian, gaussian,
            scope["chance"] and (lambda: f"(observe (flip {self.chance(scope, 0)}) {self.pick('true', self.bool(scope, 0))})"),
            scope["chance"] and (lambda: f"(observe (binomial 3 {self.chance(scope, 0)}) {self.int(scope, 0)})"),
            positive and f"(observe (poisson (* {self.pick('1', '0.5')} {positive})) 2)",
            positive and f"(observe (exponential {positive}) 0.4)",
            simplex and (lambda: f"(observe (discrete {simplex}) {self.int(scope, 0)})"),
            lambda: f"(factor (* 0.1 {self.real(scope, 0)}))",
            lambda: f"(factor (- (abs (sin {self.real(scope, 0)}))))",
            lambda: f"(map (fn [y] (when y (observe (normal {self.real(scope, 0)} (* 6 {self.spread(scope)})) y))) (take 20 ys))",
            depth and (lambda: f"(if {self.bool(scope, 1)} {self.effect(scope, depth - 1)} {self.effect(scope, 0)})"),
            depth and (lambda: f"(when {self.bool(scope, 0)} (predict :p {self.real(scope, 0)}))"),
        )  # fmt: skip
