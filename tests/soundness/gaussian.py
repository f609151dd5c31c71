"""Linear-Gaussian programs: plates, chains, covariances, regressions and sums, under a scale that may be random."""

import math

import numpy as np
from scipy import special

from soundness.dense import DenseModel
from soundness.writing import Moments, Program, lisp, mixed

_SLOPES = (1, 1, -1, 0.5, 2, -0.3, 10, 0.001, 0)
_SCALES = {0.5: 0.2, 1.0: 0.5, 3.0: 0.3}  # a finite scale's values, and their chances
_SHAPE, _RATE = 4.0, 3.0  # of a precision that all share


class Gaussian(Program):
    """`scalars` and `vectors` hold the form of each name."""

    def __init__(self, seed):
        super().__init__(seed)
        self.model = DenseModel(self.numpy)
        self.scalars, self.vectors = {}, {}
        self.scale = self.random.choices([None, "finite", "conjugate", "continuous"], [40, 4, 4, 1])[0]
        self.is_large &= self.scale != "continuous"
        self.is_stiff = self.scale is None and self.chance(0.2)
        self.is_singular = False

    def write(self):
        if self.scale:
            priors = {
                "finite": f"(sample (categorical {lisp(list(_SCALES.items()))}))",
                "conjugate": f"(/ 1 (sqrt (sample (gamma {_SHAPE} {_RATE}))))",
                "continuous": "(sample (uniform-continuous 0.5 2))",
            }
            self.bindings.append(f"scale {priors[self.scale]}")
        makers = [self.scalar, self.plate, self.correlated, self.chain, self.trend, self.matrix_filter, self.groups]
        users = [self.derived_vector, self.derived_scalar, self.regression, self.readings, self.joint_reading]
        self.pick(*makers)()
        for _ in range(self.random.randint(1, 3)):
            self.maybe_unrelated_draw()
            self.pick(*(makers if self.chance(0.3) and self.model.room > 850 else users))()
        method = "quadrature" if self.scale == "continuous" else "exact"
        return self.case(
            self.truth(self.reported()), method=method, is_gaussian=self.scale is None and self.model.size < 150
        )

    def reported(self):
        forms = {}
        for _ in range(self.random.randint(1, 3)):
            self.derived_scalar()
        for name in list(self.scalars)[-4:]:
            forms[self.report(name)] = self.scalars[name]
        if self.vectors and self.chance(0.5):
            text, vector = self.some_vector()
            name = self.report(text)
            forms.update((f"{name}[{at}]", form) for at, form in enumerate(vector))
        return forms

    def truth(self, forms):
        if self.scale == "finite":
            truth = mixed(np.log(list(_SCALES.values())), [self.model.solve(forms, each)[0] for each in _SCALES])
        elif self.scale == "continuous":
            points, weights = np.polynomial.legendre.leggauss(48)
            truth = mixed(np.log(weights / 2), [self.model.solve(forms, 1.25 + 0.75 * each)[0] for each in points])
        else:
            truth, misfit = self.model.solve(forms)
        if self.scale == "conjugate":
            shape, rate = _SHAPE + self.model.observations / 2, _RATE + misfit / 2
            truth.log_evidence += misfit / 2 + special.gammaln(shape) - special.gammaln(_SHAPE)
            truth.log_evidence += _SHAPE * math.log(_RATE) - shape * math.log(rate)
            stretch = math.sqrt(rate / (shape - 1))
            truth.values = {name: each._replace(sd=each.sd * stretch) for name, each in truth.values.items()}
        if self.is_singular:  # rounding in a variance of zero shows in its square root
            truth.values = {name: Moments(*each[:2], 1e-6 + 1e4 * each.slack) for name, each in truth.values.items()}
        return truth

    # Parts.

    def spread(self, is_prior):
        """An sd as text and as a number, and whether the scale multiplies it."""
        extremes = (1e3, 1e4, 1e-3) if is_prior else (1e-3, 0.01, 100)
        sd = self.pick(1, 1, 2, 0.5, 0.1, 3.0, *(extremes if self.is_stiff else ()))
        if not self.is_scaled():
            return lisp(sd), sd, False
        return ("scale" if sd == 1 else f"(* {sd} scale)"), sd, True

    def is_scaled(self):
        return self.scale == "conjugate" or (self.scale is not None and self.chance(0.5))

    def some_vector(self):
        name = self.pick(*self.vectors, list(self.vectors)[-1])
        return name, self.vectors[name]

    def combination(self, most=2):
        offset = self.pick(0, 0, 1, -2.5, 100)
        texts, form = [lisp(offset)], self.model.constant(offset)
        for name in self.random.sample(list(self.scalars), min(len(self.scalars), self.random.randint(0, most))):
            slope = self.pick(*_SLOPES)
            texts.append(name if slope == 1 else f"(* {slope} {name})")
            form = form + slope * self.scalars[name]
        return texts[0] if len(texts) == 1 else f"(+ {' '.join(texts)})", form

    def normal(self, mean, sd):
        return self.pick(
            f"(sample (normal {mean} {sd}))",
            f"(sample (normal {mean} {sd}))",
            f"(+ {mean} (sample (normal 0 {sd})))",
            *[f"(+ {mean} (* {sd} (sample (normal 0 1))))"] * (self.scale != "conjugate"),
        )

    def matrix(self, rows, columns):
        matrix = self.numpy.normal(size=(rows, columns)).round(2)
        kind = self.pick("dense", "dense", "sparse", "repeated rows", "repeated columns", "ones", "uneven")
        if kind == "sparse":
            matrix *= self.numpy.random((rows, columns)) < 0.3
        elif kind == "repeated rows":
            matrix = matrix[np.arange(rows) % self.pick(1, 2, 3)]
        elif kind == "repeated columns":
            matrix = matrix[:, np.arange(columns) % self.pick(1, 2, 3)]
        elif kind == "ones":
            matrix = (matrix > 0) * 1.0
        elif kind == "uneven":
            matrix *= 10.0 ** self.numpy.integers(-3, 3, columns)
        return matrix + 0.0

    def covariance(self, size, may_be_singular):
        """Its text, a root of it, and whether the scale multiplies that."""
        places = np.arange(size)
        gaps = np.subtract.outer(places, places)
        smooth = np.exp(-0.5 * (gaps / self.pick(0.7, 1, 2, 5, size)) ** 2)
        factors = self.matrix(size, self.pick(1, 2, size))
        singular = [smooth, factors @ factors.T, np.minimum.outer(places, places) * 1.0, np.ones((size, size))]
        definite = [
            np.eye(size),
            np.diag(self.numpy.choice([0.01, 1, 25], size)),
            self.pick(0.5, -0.8, 0.999) ** np.abs(gaps),
            np.exp(-0.5 * gaps**2),
            (rough := self.pick(*singular)) + self.pick(0.1, 1e-3, 1e-6) * (1 + rough.max()) * np.eye(size),
        ]
        is_singular = may_be_singular and self.chance(0.3)
        matrix = self.pick(*(singular if is_singular else definite))
        matrix = (matrix + matrix.T) / 2
        if is_singular:
            self.is_singular = True
            values, vectors = np.linalg.eigh(matrix)
            root = vectors * np.sqrt(values.clip(0))
        else:
            root = np.linalg.cholesky(matrix)
        text = self.given(matrix)
        is_scaled = self.is_scaled()
        return f"(mul (* scale scale) {text})" if is_scaled else text, root, is_scaled

    def reading(self, mean, means):
        """Code that observes `y` around the mean, and the data for it, which the oracle takes in."""
        text, sd, is_scaled = self.spread(False)
        values = self.model.simulated(means, sd)
        values = self.with_gaps(values) if sd >= 0.5 else values
        self.model.observe(means, sd, values, is_scaled)
        code = self.pick(*[f"(observe (normal {mean} {text}) y)"] * 4, f"(observe (normal (- {mean} y) {text}) 0)")
        return f"(when y {code})" if None in values else code, values

    # Variables.

    def scalar(self):
        (mean, form), (text, sd, is_scaled) = self.combination(), self.spread(True)
        self.scalars[self.bind("x", self.normal(mean, text))] = form + sd * self.model.noise(1, is_scaled)[0]

    def plate(self):
        size = self.pick(self.width(), self.length())
        (mean, form), (text, sd, is_scaled) = self.combination(1), self.spread(True)
        name = self.bind("xs", self.tabulated(size, self.normal(mean, text)))
        self.vectors[name] = form + sd * self.model.noise(size, is_scaled)

    def correlated(self):
        mean, means = self.some_vector() if self.vectors and self.chance(0.4) else (None, ())
        if not 0 < len(means) <= 40:
            centre, size = self.pick(0, 0, 2.5), self.width()
            mean, means = f"(repeat {size} {centre})", self.model.constant([centre] * size)
        text, root, is_scaled = self.covariance(len(means), True)
        name = self.bind("xs", f"(sample (mvn {mean} {text}))")
        self.vectors[name] = means + root @ self.model.noise(len(means), is_scaled)

    def groups(self):
        size, rows = self.width(), self.length()
        (mean, form), (text, sd, is_scaled) = self.combination(1), self.spread(True)
        lookup, keys = self.by_group(size, self.normal(mean, text))
        effects, members = form + sd * self.model.noise(size, is_scaled), self.memberships(size, rows)
        shared, shared_form = self.combination(1)
        code, values = self.reading(f"(+ {lookup} {shared})", effects[members] + shared_form)
        self.do(self.each_row({"g": [keys[each] for each in members], "y": values}, code))
        self.vectors[self.bind("xs", f"(mapv (fn [g] {lookup}) {lisp(keys)})")] = effects

    def chain(self):
        size, slope = self.length(), self.pick(1, 1, 0.9, 0.5, -0.7, 0.05)
        (start, state), (drift, drift_form) = self.combination(1), self.combination(1)
        text, sd, is_scaled = self.spread(True)
        states = []
        for noise in self.model.noise(size, is_scaled):
            state = slope * state + drift_form + sd * noise
            states.append(state)
        draw = self.normal(f"(+ (* {slope} state) {drift})", text)
        if self.chance(0.25):
            self.run_chain(start, {"y": range(size)}, draw, np.array(states), "identity")
        else:
            code, values = self.reading("state", np.array(states))
            self.run_chain(start, {"y": values}, f"(let [state {draw}] {code} state)", np.array(states), "identity")

    def trend(self):
        """A level and a slope, of which either or both may have no noise."""
        size, damping = self.length(), self.pick(1, 0.9, 0.1)
        self.scalar()
        (first, level), (second, slope) = self.combination(1), self.combination(1)
        text, sd, is_scaled = self.spread(True)
        noisy, levels = self.pick(["level"], ["slope"], ["level", "slope"], []), []
        for _ in range(size):
            level, slope = level + slope, damping * slope
            level = level if "level" not in noisy else level + sd * self.model.noise(1, is_scaled)[0]
            slope = slope if "slope" not in noisy else slope + sd * self.model.noise(1, is_scaled)[0]
            levels.append(level)
        level = "(+ level slope)" if "level" not in noisy else self.normal("(+ level slope)", text)
        slope = f"(* {damping} slope)" if "slope" not in noisy else self.normal(f"(* {damping} slope)", text)
        code, values = self.reading("level", np.array(levels))
        step = f"(let [[level slope] state level {level} slope {slope}] {code} [level slope])"
        self.run_chain(f"[{first} {second}]", {"y": values}, step, np.array(levels), "first")

    def matrix_filter(self):
        size, width = min(self.length(), 40), self.random.randint(2, 8 if self.is_large else 3)
        moves, seen = self.matrix(width, width), self.matrix(1, width)[0]
        moves *= self.pick(0.5, 1) / max(np.linalg.norm(moves, 2), 1)
        text, root, is_scaled = self.covariance(width, True)
        state, states = self.model.constant(np.ones(width)), []
        for _ in range(size):
            state = moves @ state + root @ self.model.noise(width, is_scaled)
            states.append(state)
        code, values = self.reading(f"(dot {lisp(seen)} state)", seen @ np.array(states))
        step = f"(let [state (sample (mvn (mmul {self.given(moves)} state) {text}))] {code} state)"
        self.run_chain(lisp([1] * width), {"y": values}, step, np.array(states)[:, 0], "first")

    def run_chain(self, start, columns, step, forms, part):
        if self.chance(0.5):
            self.scalars[self.bind("x", f"({part} {self.folded(start, columns, step)})")] = forms[-1]
        else:
            self.vectors[self.bind("xs", f"(mapv {part} {self.scanned(start, columns, step)})")] = forms

    # What is made from them.

    def derived_scalar(self):
        if not self.vectors or self.chance(0.3):
            text, form = self.combination(3)
        else:
            name, forms = self.some_vector()
            at, weights = self.random.randrange(len(forms)), self.matrix(1, len(forms))[0]
            other, other_form = self.combination(1)
            text, form = self.pick(
                (self.total(name), forms.sum(axis=0)),
                (f"(- {self.total(name)} {other})", forms.sum(axis=0) - other_form),
                (f"(mean {name})", forms.mean(axis=0)),
                (f"(nth {name} {at})", forms[at]),
                (f"(- (last {name}) (nth {name} {at}))", forms[-1] - forms[at]),
                (self.total(f"(drop {at} {name})"), forms[at:].sum(axis=0)),
                (f"(dot {lisp(weights)} {name})", weights @ forms),
                (f"(reduce (fn [a b] (+ (* 0.5 a) b)) {name})", 0.5 ** np.arange(len(forms))[::-1] @ forms),
            )
        self.scalars[self.bind("x", text)] = form

    def derived_vector(self):
        if not self.vectors:
            return self.plate()
        name, forms = self.some_vector()
        other, other_form = self.combination(1)
        if self.chance(0.3):
            matrix = self.matrix(self.width(), len(forms))
            text, forms = f"(mmul {self.given(matrix)} {name})", matrix @ forms
        else:
            text, forms = self.pick(
                (f"(vec (reductions + {name}))", forms.cumsum(axis=0)),
                (f"(vec (reverse {name}))", forms[::-1]),
                (f"(add {name} {other})", forms + other_form),
                (f"(sub (mul 3 {name}) (vec (reverse {name})))", 3 * forms - forms[::-1]),
                (f"(let [centre (mean {name})] (mapv (fn [x] (- x centre)) {name}))", forms - forms.mean(axis=0)),
                (f"(mapv - {name} (cons 0 {name}))", np.diff(forms, axis=0, prepend=0)),
            )
        self.vectors[self.bind("xs", text)] = forms

    # Observations.

    def regression(self):
        rows = self.length()
        text, form = self.combination()
        terms, means, columns = [text], np.tile(form, (rows, 1)), {}
        for at in range(self.random.randint(1, 3)):
            column = self.matrix(rows, 1)[:, 0] + self.pick(0, 0, 0, 2000 * self.is_stiff)
            name, forms = self.some_vector() if self.vectors else (None, ())
            kind = self.pick("slope", "intercepts", "slopes", "products") if name else "slope"
            if kind == "slope":
                text, form = self.combination(1)
                columns[f"u{at}"], term, part = column, f"(* u{at} {text})", np.outer(column, form)
            elif kind == "products" and len(forms) <= 40:
                columns[f"u{at}"] = design = self.matrix(rows, len(forms))
                term, part = self.pick(f"(dot u{at} {name})", self.total(f"(map * u{at} {name})")), design @ forms
            else:
                columns[f"g{at}"] = members = self.memberships(len(forms), rows)
                term, part = f"(nth {name} g{at})", forms[members]
                if kind == "slopes":
                    columns[f"u{at}"], term, part = column, f"(* {term} u{at})", column[:, None] * part
            terms.append(term)
            means = means + part
        code, columns["y"] = self.reading(f"(+ {' '.join(terms)})", means)
        self.do(self.each_row(columns, code))

    def readings(self):
        """Of each entry of a vector, or again and again of one number."""
        if self.vectors and self.chance(0.5):
            name, forms = self.some_vector()
            code, values = self.reading("x", forms)
            ys = self.given(values)
            self.do(
                self.pick(f"(map (fn [x y] {code}) {name} {ys})", f"(doseq [[x y] (map vector {name} {ys})] {code})")
            )
        else:
            self.derived_scalar()
            name = list(self.scalars)[-1]
            code, values = self.reading(name, np.tile(self.scalars[name], (self.pick(1, self.length()), 1)))
            self.do(self.each_row({"y": values}, code))

    def joint_reading(self):
        name, forms = self.some_vector() if self.vectors else (None, ())
        if not 0 < len(forms) <= 40:
            return self.readings()
        text, root, is_scaled = self.covariance(len(forms), False)
        values = self.model.simulated(forms + self.model.constant(root @ self.numpy.normal(size=len(root))), 1e-6)
        self.model.observe(forms, root, values, is_scaled)
        self.do(f"(observe (mvn {name} {text}) {self.given(values)})")
