"""Simulated data. Each function takes a seeded generator and the case's size."""

import numpy as np

ROWS = 8  # for the densities


def nothing(g, size):
    return {}


def _rows(**columns):
    lists = [np.asarray(each).tolist() for each in columns.values()]
    return {"rows": [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]}


def reals(g, size):
    x = g.uniform(-1, 1, ROWS)
    return _rows(
        x=x, plain=g.normal(x), sharp=g.laplace(x), wild=x + g.standard_cauchy(ROWS), heavy=x + g.standard_t(4, ROWS),
        standard=g.standard_t(5, ROWS), rounded=g.uniform(x - 3, x + 3), clipped=g.normal(x).clip(-1.9, 1.9),
    )  # fmt: skip


def positives(g, size):
    x = g.uniform(-1, 1, ROWS)
    m = np.exp(x / 2)
    return _rows(
        x=x, depth=g.gamma(3, m / 3), life=m / g.gamma(3, 1, ROWS), wait=g.exponential(m), energy=g.chisquare(3 * m),
        drift=abs(g.normal(0, m)), shock=m * abs(g.standard_cauchy(ROWS)), share=g.beta(m, 3),
    )  # fmt: skip


def lifetimes(g, size):
    x = g.uniform(-1, 1, ROWS)
    m = np.exp(x / 2)
    return _rows(
        x=x, score=g.logistic(x / 2), life=m * g.weibull(3, ROWS), price=g.lognormal(x / 2),
        drift=m * abs(g.standard_t(4, ROWS)), faults=g.binomial(6, g.beta(m, 3)),
    )  # fmt: skip


def counts(g, size):
    x = g.uniform(-1, 1, ROWS)
    p = 1 / (1 + np.exp(-x / 2))
    return _rows(
        x=x, seen=g.random(ROWS) < p, heard=g.binomial(1, p), trapped=g.binomial(6, p), nests=g.poisson(p / (1 - p)),
        misses=g.geometric(p) - 1, tracks=g.negative_binomial(3, p), plot=g.integers(10, size=ROWS),
        age=g.choice(3, ROWS, p=[0.2, 0.2, 0.6]), soil=np.where(g.random(ROWS) < p, "clay", "sand"),
        species=g.integers(4, size=ROWS), herd=g.poisson(3, ROWS),
    )  # fmt: skip


def vectors(g, size):
    x = g.uniform(-1, 1, ROWS)
    means, weights = np.outer(x / 2, [1, 0, -1]), np.column_stack([3 + 0 * x, np.exp(x / 2), 1 + 0 * x])
    noise = g.multivariate_normal(np.zeros(3), 0.3 + 0.7 * np.eye(3), (7, ROWS))
    return _rows(
        x=x, levels=means + noise[0], peaks=means + noise[1] / np.sqrt(g.chisquare(5, (ROWS, 1)) / 5),
        shares=[g.dirichlet(each) for each in weights], counts=g.multinomial(10, weights / weights.sum(1)[:, None]),
        scatter=np.einsum("kri,krj->rij", noise[2:], noise[2:]),
    )  # fmt: skip


def springs(g, size):
    eye, force = np.eye(5), g.normal(size=5)
    links = np.vstack([eye[[0, 4]], eye[1:] - eye[:-1], eye[2:] - eye[:-2]])
    return {"links": links, "force": force, "measured": g.normal(np.linalg.solve(links.T @ links, force), 0.3)}


def restaurant(g, size):
    return {"points": g.normal(g.choice([-1.5, 1.5], 6))}


def sticks(g, size):
    return {"counts": g.poisson(g.choice([2, 6], 4))}


def heat_ring(g, steps):
    eye, heat, readings = np.eye(100), g.normal(size=100), []
    motion = 0.58 * eye + 0.2 * (np.roll(eye, 1, 0) + np.roll(eye, -1, 0))
    for _ in range(steps):
        heat = g.normal(motion @ heat, 0.1**0.5)
        readings.append(g.normal(heat[::10], 0.5**0.5))
    return {"motion": motion, "sensors": eye[::10], "readings": np.array(readings)}


def weather(g, size):
    states = [g.normal(2, 3, 100)]
    for _ in range(20):
        x = states[-1]
        states.append(g.normal(x + 0.02 * ((np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8), 0.1))
    return {"start": states[0], "readings": g.normal(np.array(states)[1:, ::25])}


def _design(g, rows, columns):
    design = g.normal(size=(rows, columns)).round(3)
    return design, design @ g.normal(0, 0.5, columns)


def ridge(g, columns):
    design, line = _design(g, 300, columns)
    return {"X": design, "y": g.normal(line)}


def visits(g, rows):
    design, line = _design(g, rows, 3)
    return {"X": design, "y": g.poisson(np.exp(0.5 + line))}


def churn(g, rows):
    design, line = _design(g, rows, 8)
    return {"X": design, "y": g.binomial(1, 1 / (1 + np.exp(-line)))}


def clinics(g, groups):
    return {"cures": g.binomial(40, 1 / (1 + np.exp(-g.normal(0.3, 1, groups))))}


def signal(g, steps):
    return {"readings": g.normal(np.convolve(g.normal(0, 1.2, steps), 0.85 ** np.arange(200))[:steps], 1.5)}


def trend(g, steps):
    return {"readings": g.normal(g.normal(g.normal(0, 0.05, steps).cumsum(), 0.5).cumsum(), 2)}


def reservoir(g, days):
    return {"days": days}


def network_evidence(g, nodes):
    return {f"n{node}": f"s{g.integers(3)}" for node in range(9, nodes, 10)}


def network_text(g, nodes):
    """In BIF. Each node has three states, and up to three parents among the eight nodes before it."""
    lines = ["network plant {}"]
    lines += [f"variable n{node} {{ type discrete [ 3 ] {{ s0, s1, s2 }}; }}" for node in range(nodes)]
    for node in range(nodes):
        parents = g.permutation(range(max(0, node - 8), node))[: g.integers(1, 4)]
        given = " | " + ", ".join(f"n{each}" for each in parents) if node else ""
        lines.append(f"probability ( n{node}{given} ) {{")
        for states in np.ndindex(*[3] * len(parents)):
            label = "(" + ", ".join(f"s{each}" for each in states) + ")" if node else "table"
            chances = (1 + g.multinomial(997, g.dirichlet([1, 1, 1]))) / 1000
            lines.append(f"  {label} {', '.join(map(str, chances))};")
        lines.append("}")
    return "\n".join(lines) + "\n"
