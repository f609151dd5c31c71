"""What the generators share: a case and its truth, and each loop written in every idiom."""

import math
import random
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    mean: float
    sd: float
    slack: float = 0.0  # the oracle's own error


@dataclass
class Truth:
    """A value is `Moments`, or the probability of each label."""

    log_evidence: float = 0.0
    values: dict = field(default_factory=dict)
    unrelated: frozenset = frozenset()  # the names of draws that nothing else touches


class Case(NamedTuple):
    text: str
    data: dict
    truth: Truth
    method: str = "exact"  # that should answer it
    is_large: bool = False
    is_gaussian: bool = False  # and small enough for delayed sampling, which then leaves nothing to chance


def lisp(value):
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{' '.join(map(lisp, value))}]"
    if isinstance(value, dict):
        return "{" + " ".join(f":{key} {lisp(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str):
        return f'"{value}"'
    return "nil" if value is None else str(value).lower()


def mixed(log_weights, truths):
    """The truth of a mixture, given each part's prior log weight."""
    logs = np.array(log_weights) + [truth.log_evidence for truth in truths]
    whole = Truth(float(np.logaddexp.reduce(logs)))
    shares = np.exp(logs - whole.log_evidence)
    for name in truths[0].values:
        means, sds, slacks = np.array([truth.values[name] for truth in truths]).T
        mean = shares @ means
        whole.values[name] = Moments(mean, math.sqrt(shares @ (sds**2 + (means - mean) ** 2)), shares @ slacks)
    return whole


class Program:
    """A query in the making. One in 125 is large; the others reach the same paths when those are forced."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numpy = np.random.default_rng(seed)
        self.is_large = self.random.random() < 1 / 125
        self.takes_data = self.random.random() < 0.5
        self.definitions, self.bindings, self.results, self.data = [], [], {}, {}
        self.unrelated = {}  # the truth of results that nothing else touches
        self._numbers = count()

    def case(self, truth, **traits):
        truth.values.update(self.unrelated)
        truth.unrelated = frozenset(self.unrelated)
        bindings = "\n        ".join(self.bindings)
        results = " ".join(f":{name} {text}" for name, text in self.results.items())
        query = f"(defquery q [{' '.join(self.data)}]\n  (let [{bindings}]\n    {{{results}}}))"
        return Case("\n".join([*self.definitions, query]), self.data, truth, is_large=self.is_large, **traits)

    # Choices.

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def width(self):
        """Of a vector or a matrix."""
        return self.random.randint(4, 40) if self.is_large else self.random.randint(1, 4)

    def length(self):
        """Of a loop."""
        return self.pick(20, 70, 101, 140, 270, 400) if self.is_large else self.random.randint(1, 7)

    def with_gaps(self, values):
        """As people's data are: some missing, and some whole numbers written as integers."""
        missing, whole = self.pick(0, 0, 0.15), self.pick(0, 0, 0.02, 0.3)
        return [None if self.chance(missing) else round(value) if self.chance(whole) else value for value in values]

    # Names.

    def name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def bind(self, stem, text):
        name = self.name(stem)
        self.bindings.append(f"{name} {text}")
        return name

    def do(self, text):
        self.bindings.append(f"_ {text}")

    def report(self, text):
        name = self.name("r")
        self.results[name] = text
        return name

    def given(self, values):
        """A name for data, which come from outside or stand in the program."""
        name = self.name("data")
        if self.takes_data:
            self.data[name] = values if self.chance(0.5) or not isinstance(values, np.ndarray) else values.tolist()
        else:
            self.definitions.append(f"(def {name} {lisp(values)})")
        return name

    def maybe_unrelated_draw(self):
        if not self.chance(0.12):
            return
        text, truth = self.pick(
            ("(poisson 3)", Moments(3, 3**0.5)),
            ("(gamma 4 2)", Moments(2, 1)),
            ("(uniform-continuous 1 4)", Moments(2.5, 0.75**0.5)),
            ("(laplace 1 1)", Moments(1, 2**0.5)),
            ("(flip 0.25)", {"true": 0.25, "false": 0.75}),
        )
        name = self.bind("other", f"(sample {text})")
        if self.chance(0.6):
            self.unrelated[self.report(name)] = truth

    # Loops.

    def tabulated(self, size, body):
        """A vector of `body` for each `i` below the size."""
        forms = [
            f"(mapv (fn [i] {body}) (range {size}))",
            f"(vec (for [i (range {size})] {body}))",
            f"(loop [i 0 made []] (if (< i {size}) (recur (inc i) (conj made {body})) made))",
            f"(reduce (fn [made i] (conj made {body})) [] (range {size}))",
            f"(let [item (mem (fn [i] {body}))] (mapv item (range {size})))",
            f"(vec ((fn from [i] (when (< i {size}) (cons {body} (from (inc i))))) 0))",
            f"(reduce (fn [made i] (assoc made i {body})) (vec (repeat {size} 0)) (range {size}))",
        ]
        if " i)" not in body and " i " not in body:
            forms += [f"(vec (repeatedly {size} (fn [] {body})))"] * 3
            forms += [f"(vec (take {size} (repeatedly (fn [] {body}))))"]
        return self.pick(*forms)

    def _rows(self, columns):
        """A pattern that binds the columns' names, and the rows for it."""
        names, rows = list(columns), list(zip(*(list(each) for each in columns.values()), strict=True))
        rows = [[np.asarray(cell).tolist() if cell is not None else None for cell in row] for row in rows]
        shape = self.pick("columns", "vectors", "maps")
        if shape == "maps":
            return f"{{:keys [{' '.join(names)}]}}", self.given([dict(zip(names, row, strict=True)) for row in rows])
        if len(names) == 1:
            return names[0], self.given([row[0] for row in rows])
        if shape == "vectors":
            return f"[{' '.join(names)}]", self.given(rows)
        return f"[{' '.join(names)}]", f"(map vector {' '.join(self.given(list(c)) for c in zip(*rows, strict=True))})"

    def each_row(self, columns, body):
        """Code that runs `body` on each row, for its effects."""
        row, rows = self._rows(columns)
        return self.pick(
            f"(doseq [{row} {rows}] {body})",
            f"(doseq [{row} {rows}] {body})",
            f"(map (fn [{row}] {body}) {rows})",
            f"(for [{row} {rows}] {body})",
            f"(reduce (fn [_ {row}] {body}) nil {rows})",
            f"(let [rows (vec {rows})] (dotimes [at (count rows)] (let [{row} (nth rows at)] {body})))",
            f"(loop [rows {rows}] (when (seq rows) (let [{row} (first rows)] {body}) (recur (rest rows))))",
            f"((fn walk [rows] (when-let [[{row} & more] (seq rows)] {body} (walk more))) {rows})",
            f"(doseq [some (partition-all 3 {rows}) {row} some] {body})",
            f"(doseq [[_ some] (group-by (fn [row] (count (str row))) {rows})] (doseq [{row} some] {body}))",
        )

    def folded(self, start, columns, step):
        """The last state, where `step` makes the next from `state` and a row."""
        row, rows = self._rows(columns)
        return self.pick(
            f"(reduce (fn [state {row}] {step}) {start} {rows})",
            f"(loop [state {start} rows {rows}] (if (empty? rows) state (let [{row} (first rows)] (recur {step} (rest rows)))))",
            f"((fn walk [state rows] (if-let [[{row} & more] (seq rows)] (walk {step} more) state)) {start} {rows})",
            f"(let [rows (vec {rows})] (loop [at 0 state {start}] (if (= at (count rows)) state (let [{row} (rows at)] (recur (inc at) {step})))))",
        )

    def scanned(self, start, columns, step):
        """As `folded`, but a vector of the state after each row."""
        row, rows = self._rows(columns)
        return self.pick(
            f"(vec (rest (reductions (fn [state {row}] {step}) {start} {rows})))",
            f"(subvec (reduce (fn [made {row}] (let [state (peek made)] (conj made {step}))) [{start}] {rows}) 1)",
            f"(loop [state {start} made [] rows {rows}] (if (seq rows) (let [{row} (first rows) state {step}] (recur state (conj made state) (rest rows))) made))",
            f"(let [rows (vec {rows}) after (mem (fn after [at] (let [state (if (zero? at) {start} (after (dec at))) {row} (rows at)] {step})))] (mapv after (range (count rows))))",
            f"(vec ((fn walk [state rows] (when (seq rows) (let [{row} (first rows) state {step}] (cons state (walk state (rest rows)))))) {start} {rows}))",
        )

    def total(self, items):
        return self.pick(
            f"(reduce + {items})",
            f"(apply + {items})",
            f"(sum {items})",
            f"(loop [total 0 left {items}] (if (seq left) (recur (+ (first left) total) (rest left)) total))",
        )

    def by_group(self, size, draw):
        """Binds one draw for each group. Gives the code that finds group `g`'s, and each group's key."""
        keys = self.pick(list(range(size)), [f"site {at}" for at in range(size)])
        if self.chance(0.4):
            return f"({self.bind('group', f'(mem (fn [_] {draw}))')} g)", keys
        if keys[0] == 0 and self.chance(0.7):
            return f"(nth {self.bind('groups', self.tabulated(size, draw))} g)", keys
        table = self.pick(
            f"(zipmap {lisp(keys)} (repeatedly (fn [] {draw})))",
            f"(into {{}} (for [key {lisp(keys)}] [key {draw}]))",
            f"(reduce (fn [table key] (assoc table key {draw})) {{}} {lisp(keys)})",
        )
        return f"(get {self.bind('groups', table)} g)", keys

    def memberships(self, groups, rows):
        """Uneven, so that some groups have one row and some have none."""
        weights = [self.random.random() ** 3 + 1e-3 for _ in range(groups)]
        members = self.random.choices(range(groups), weights, k=rows)
        return sorted(members) if self.chance(0.3) else members
