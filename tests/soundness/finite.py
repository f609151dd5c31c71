"""Programs of many finite draws. The oracles enumerate: all the states of a network, or those of a chain, step by step."""

import math
from collections import defaultdict
from itertools import product

import numpy as np
from scipy import special, stats

from soundness.writing import Moments, Program, Truth, lisp, mixed


def moments(values, chances):
    mean = np.dot(chances, values)
    return Moments(mean, math.sqrt(np.dot(chances, (np.array(values) - mean) ** 2)), 1e-9)


def smoothed(start, steps):
    """The log evidence, and the chances of the states after each step. A step gives a state's successors, weighted."""
    layers, log_evidence = [{start: 1.0}], 0.0
    for step in steps:
        weights = defaultdict(float)
        for state, chance in layers[-1].items():
            for following, weight in step(state):
                weights[following] += chance * weight
        total = sum(weights.values())
        layers.append({state: weight / total for state, weight in weights.items() if weight})
        log_evidence += math.log(total)
    later = dict.fromkeys(layers[-1], 1.0)
    for layer, step in zip(layers[-2:0:-1], steps[:0:-1], strict=True):
        later = {state: sum(weight * later.get(following, 0) for following, weight in step(state)) for state in layer}
        total = sum(chance * later[state] for state, chance in layer.items())
        later = {state: weight / total for state, weight in later.items()}
        layer.update({state: chance * later[state] for state, chance in layer.items()})
    return log_evidence, layers[1:]


class Finite(Program):
    def write(self):
        self.maybe_unrelated_draw()
        truth = self.pick(self.hidden_chain, self.hidden_chain, self.dice, self.mixture, self.change, self.network)()
        self.maybe_unrelated_draw()
        return self.case(truth)

    def states(self):
        return self.pick(1, 2, 3, 5, 18) if self.is_large else self.pick(1, 2, 2, 2, 3)

    def length(self):
        return super().length() if self.is_large else self.random.randint(1, 5)

    def chances(self, *shape):
        """The last axis sums to 1. Some may be zero, but not the first."""
        weights = self.numpy.integers(self.pick(0, 1, 1), 6, shape)
        weights[..., 0] += 1
        return weights / weights.sum(axis=-1, keepdims=True)

    def emission(self, states, length):
        """Code that observes `y` given the `state`, the data, and the likelihood of each row in each state."""
        levels = self.numpy.uniform(0.5, 4, states).round(1)
        level = f"(nth {self.given(levels)} state)"
        text, twin = self.pick(
            (f"(normal {level} 1.5)", stats.norm(levels, 1.5).pdf),
            (f"(poisson {level})", stats.poisson(levels).pmf),
            (f"(binomial 5 (/ {level} 5))", stats.binom(5, levels / 5).pmf),
        )
        values = self.numpy.integers(0, 6, length) + ("normal" in text) * self.numpy.random(length).round(2)
        values = self.with_gaps(values.tolist()) if "normal" in text else values.astype(int).tolist()
        values = [None if self.chance(0.03) else each for each in values]
        likelihoods = twin(np.array([each or 0 for each in values])[:, None])
        likelihoods[[each is None for each in values]] = 1
        code = f"(observe {text} y)"
        return f"(when y {code})" if None in values else code, values, likelihoods

    def hidden_chain(self):
        states, length = self.states(), self.length()
        moves, is_counting = self.chances(states, states), length <= 70 and states <= 5 and self.chance(0.3)
        code, values, likelihoods = self.emission(states, length)
        draw = f"(sample (discrete (nth {self.given(moves)} state)))"

        def step_for(likelihood):
            weights = (moves * likelihood).tolist()
            return lambda old: [
                ((new, old[1] + (is_counting and new == 0)), w) for new, w in enumerate(weights[old[0]])
            ]

        log_evidence, layers = smoothed((0, 0), [step_for(each) for each in likelihoods])
        found = [
            [moments([state[part] for state in layer], list(layer.values())) for layer in layers] for part in (0, 1)
        ]
        truth, columns = Truth(log_evidence), {"y": values}
        if is_counting and self.chance(0.5):
            step = f"(let [[state visits] state state {draw}] {code} [state (if (zero? state) (inc visits) visits)])"
            name = self.report(self.folded("[0 0]", columns, step))
            truth.values = {f"{name}[0]": found[0][-1], f"{name}[1]": found[1][-1]}
        elif not is_counting and self.chance(0.4):
            truth.values[self.report(self.folded(0, columns, f"(let [state {draw}] {code} state)"))] = found[0][-1]
        else:
            if self.chance(0.7):
                path = self.bind("path", self.scanned(0, columns, f"(let [state {draw}] {code} state)"))
            else:
                path = self.bind("path", self.scanned(0, {"y": range(length)}, draw))
                self.do(f"(map (fn [state y] {code}) {path} {self.given(values)})")
            skipped = self.random.randrange(length)
            name = self.report(self.pick(f"(drop {skipped} {path})", f"(subvec {path} {skipped})"))
            truth.values = {f"{name}[{at}]": each for at, each in enumerate(found[0][skipped:])}
            if is_counting:
                truth.values[self.report(f"(count (filter zero? {path}))")] = found[1][-1]
        return truth

    def dice(self):
        size = self.width()
        text, faces, chances = self.pick(
            ("(sample (uniform-discrete 1 7))", range(1, 7), [1 / 6] * 6),
            ("(sample (uniform-discrete 2 3))", [2], [1.0]),
            ("(if (sample (flip 0.3)) 1 0)", [0, 1], [0.7, 0.3]),
            ("(sample (binomial 2 0.5))", [0, 1, 2], [0.25, 0.5, 0.25]),
            ("(sample (categorical {-1 1 0.5 1 2 2}))", [-1, 0.5, 2], [0.25, 0.25, 0.5]),
            ("(sample (categorical [[(sample (bernoulli 0.5)) 2] [0 1] [2 1]]))", [0, 1, 2], [0.5, 0.25, 0.25]),
        )
        dice = self.bind("dice", self.tabulated(size, text))
        total, seen = self.bind("total", self.total(dice)), sum(self.random.choices(faces, chances, k=size))
        code, likelihood = self.pick(
            (f"(observe (flip 1.0) (== {total} {seen}))", lambda x: float(x == seen)),
            (f"(observe (flip (if (>= {total} {seen}) 0.9 0.2)) true)", lambda x: 0.9 if x >= seen else 0.2),
            (f"(observe (normal {total} 2) {seen})", lambda x: math.exp(-((x - seen) ** 2) / 8) / (8 * math.pi) ** 0.5),
        )
        self.do(code)

        def throw(state):
            return [((face, state[1] + face), chance) for face, chance in zip(faces, chances, strict=True)]

        log_evidence, layers = smoothed((0, 0), [*[throw] * size, lambda state: [(state, likelihood(state[1]))]])
        at, truth = self.random.randrange(size), Truth(log_evidence)
        for text, layer, value in (
            (f"(nth {dice} {at})", layers[at], lambda state: state[0]),
            (total, layers[-1], lambda state: state[1]),
            (f"(- {total} (last {dice}))", layers[-1], lambda state: state[1] - state[0]),
        ):
            truth.values[self.report(text)] = moments(list(map(value, layer)), list(layer.values()))
        return truth

    def mixture(self):
        """Labels that are independent, given which weights they share."""
        states, length, choices = self.states(), self.length(), self.pick(1, 2, 3)
        weights, prior = self.chances(choices, states), self.chances(choices).clip(0.1)
        code, values, likelihoods = self.emission(states, length)
        which = self.bind("which", f"(sample (discrete {lisp(prior)}))")
        draw = f"(sample (discrete (nth {self.given(weights)} {which})))"
        name, labels = self.report(which), None
        if self.chance(0.5):
            self.do(self.each_row({"y": values}, f"(let [state {draw}] {code})"))
        else:
            drawn = self.bind("labels", self.tabulated(length, draw))
            self.do(self.each_row({"i": range(length), "y": values}, f"(let [state (nth {drawn} i)] {code})"))
            labels = self.report(drawn)
        parts = []
        for choice, joint in enumerate(weights[:, None] * likelihoods):
            parts.append(Truth(np.log(joint.sum(axis=1)).sum(), {name: Moments(choice, 0, 1e-9)}))
            for at, row in enumerate(joint if labels else ()):
                parts[-1].values[f"{labels}[{at}]"] = moments(range(states), row / row.sum())
        return mixed(np.log(prior / prior.sum()), parts)

    def change(self):
        """Two conjugate rates, and the row at which one gives way to the other."""
        length = min(self.length(), 101)
        counts = self.numpy.poisson(np.where(np.arange(length) < length / 2, 1, 3))
        change = self.bind("change", f"(sample (uniform-discrete 0 {length + 1}))")
        early, late = (self.bind("rate", "(sample (gamma 2 1))") for _ in range(2))
        code = self.pick(
            f"(observe (poisson (if (< i {change}) {early} {late})) y)",
            f"(if (< i {change}) (observe (poisson {early}) y) (observe (poisson {late}) y))",
        )
        self.do(self.each_row({"i": range(length), "y": counts}, code))
        names, parts = [self.report(each) for each in (change, early, late)], []
        for at in range(length + 1):
            parts.append(Truth(-special.gammaln(counts + 1).sum(), {names[0]: Moments(at, 0, 1e-9)}))
            for name, some in zip(names[1:], (counts[:at], counts[at:]), strict=True):
                shape, rate = 2 + some.sum(), 1 + len(some)
                parts[-1].log_evidence += special.gammaln(shape) - shape * math.log(rate)
                parts[-1].values[name] = Moments(shape / rate, shape**0.5 / rate)
        return mixed(np.full(length + 1, -math.log(length + 1)), parts)

    def network(self):
        size = self.random.randint(8, 14) if self.is_large else self.random.randint(2, 5)
        states = np.array(list(product([False, True], repeat=size)))
        weights, names = np.ones(len(states)), []
        for at in range(size):
            text, chances = self.chance_given(names, states, (0, 0.2, 0.5, 0.7, 1))
            names.append(self.bind("b", f"(sample (flip {text}))"))
            weights *= np.where(states[:, at], chances, 1 - chances)
        for _ in range(self.random.randint(1, 3)):
            text, chances = self.chance_given(names, states, (0.1, 0.4, 0.9))
            self.do(f"(observe (flip {text}) true)")
            weights *= chances
        truth = Truth(math.log(weights.sum()))
        for name, chance in zip(names, weights @ states / weights.sum(), strict=True):
            truth.values[self.report(name)] = {"true": chance, "false": 1 - chance}
        count = f"(count (filter true? [{' '.join(names)}]))"
        truth.values[self.report(count)] = moments(states.sum(axis=1), weights / weights.sum())
        return truth

    def chance_given(self, names, states, options):
        parents = self.random.sample(range(len(names)), self.random.randint(0, len(names)))
        text, values, least = " ".join(names[each] for each in parents), states[:, parents], len(parents) // 2
        test, holds = self.pick(
            (f"(and {text})", values.all(axis=1)),
            (f"(or {text})", values.any(axis=1)),
            (f"(> (count (filter identity [{text}])) {least})", values.sum(axis=1) > least),
            (f"(reduce not= false [{text}])", values.sum(axis=1) % 2 == 1),
            (f"(= 2 (count (set [{text}])))", values.any(axis=1) & ~values.all(axis=1)),
        )
        yes, no = self.pick(*options), self.pick(*options)
        return f"(if {test} {yes} {no})", np.where(holds, yes, no)
