"""Small random networks, their text in each dialect, and their joint tables by enumeration."""

from dataclasses import dataclass
from itertools import product

import numpy as np

NAMES = ["rain", "sample", "if", "Größe", "log", "9lives", "x.y", "get"]
STATES = [["yes", "no", "maybe"], ["<5", "5-12", "12+"], ["None", "TRUE", "NA"], ["1", "0", "2"], ["0", "1", "2"]]
DIALECTS = ["bnlearn", "pgmpy", "pyagrum", "javabayes", "bayes", "markov"]


@dataclass
class Net:
    dialect: str
    names: list
    states: list
    tables: list  # scopes, with the child last, and values

    def joint(self, tables=None):
        shape = [len(states) for states in self.states]
        weights = [
            np.prod([values[tuple(case[each] for each in scope)] for scope, values in tables or self.tables])
            for case in np.ndindex(*shape)
        ]
        return np.reshape(weights, shape)

    def given(self, evidence, tables=None):
        """The joint table, times hard evidence (a state's name) and soft (likelihoods by name)."""
        joint = self.joint(tables)
        for name, finding in evidence.items():
            at = self.names.index(name)
            weights = [finding[state] if isinstance(finding, dict) else state == finding for state in self.states[at]]
            joint = np.moveaxis(np.moveaxis(joint, at, -1) * weights, -1, at)
        return joint

    def cases(self, rng, count, missing=0.0):
        joint = self.joint()
        drawn = np.unravel_index(rng.choice(joint.size, count, p=joint.ravel() / joint.sum()), joint.shape)
        return [
            {
                name: states[at]
                for name, states, at in zip(self.names, self.states, case, strict=True)
                if rng.random() >= missing
            }
            for case in zip(*drawn, strict=True)
        ]

    @property
    def text(self):
        return self._uai() if self.dialect in ("bayes", "markov") else self._bif()

    def _uai(self):
        lines = [self.dialect.upper(), len(self.names), _spaced(map(len, self.states)), len(self.tables)]
        lines += [_spaced([len(scope), *scope]) for scope, _ in self.tables]
        lines += [f"\n{values.size}\n {_spaced(values.ravel())}" for _, values in self.tables]
        return "\n".join(map(str, lines)) + "\n"

    def _bif(self):
        is_java = self.dialect == "javabayes"
        word = (lambda text: f'"{text}"') if is_java else str
        comma = " " if is_java else ", "
        lines = ['// a "comment; {', "network test { /* with (brackets); */", "}"]
        for name, states in zip(self.names, self.states, strict=True):
            extra = {"javabayes": 'property "position = (1, 2); }" ;', "pgmpy": "property weight = None ;"}
            lines += [
                f"variable {word(name)} {{",
                f"  type discrete[{len(states)}] {{{comma.join(map(word, states))}}};",
            ]
            lines += [f"  {extra.get(self.dialect, '')}", "}"]
        for (*parents, child), values in self.tables:
            given = comma.join(word(self.names[parent]) for parent in parents)
            lines.append(f"probability ( {word(self.names[child])} {'|' * (bool(given) and not is_java)} {given} ) {{")
            if is_java or not parents:
                lines += ["  table // p(child | parents);", f"  {_spaced(np.moveaxis(values, -1, 0).ravel())} ;"]
            else:
                for row in reversed(list(product(*map(range, values.shape[:-1])))):
                    label = ", ".join(self.states[parent][at] for parent, at in zip(parents, row, strict=True))
                    numbers = _spaced(values[row], " " if self.dialect == "pyagrum" else ", ")
                    lines.append(f"  ( {label} ) {numbers};" if self.dialect == "pgmpy" else f"  ({label}) {numbers};")
            lines.append("}")
        return "\n".join(lines) + "\n"


def _spaced(items, between=" "):
    return between.join(map(str, items))


def network(rng, dialect, size=5, zeros=0.15):
    sizes, order = rng.choice([1, 2, 2, 2, 3, 3], size), rng.permutation(size).tolist()
    is_uai = dialect in ("bayes", "markov")
    names = [f"x{at}" for at in range(size)] if is_uai else rng.permutation(NAMES)[:size].tolist()
    states = [STATES[-1 if is_uai else rng.integers(len(STATES))][:each] for each in sizes]
    tables = []
    for at, child in enumerate(order):
        others = order[:at] if dialect != "markov" else [each for each in order if each != child]
        scope = [*rng.permutation(others)[: rng.integers(4)].astype(int).tolist(), child]
        values = rng.uniform(0.1, 2, sizes[scope])
        values[..., 1:] *= rng.random(values[..., 1:].shape) > zeros
        tables.append((scope, values if dialect == "markov" else values / values.sum(-1, keepdims=True)))
    return Net(dialect, names, states, tables)


def marginals(joint):
    return [np.moveaxis(joint, at, 0).reshape(size, -1).sum(1) / joint.sum() for at, size in enumerate(joint.shape)]
