"""Forward simulation with NumPy's samplers, in blocks that fit the cache, on two threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.wide.rivals.summaries import MAX_KEPT, THREADS, indexed, kept_blocks, split, summary

BLOCK, F32 = 16_384, np.float32


def _job(names, block, particles):
    blocks, size = split(particles, BLOCK)

    def share(seed):
        generator, sums, kept = np.random.Generator(np.random.SFC64(seed)), np.zeros((2, len(names))), []
        for _ in range(blocks):
            values = np.asarray(block(generator, size), F32)
            sums += values.sum(axis=1), np.einsum("ij,ij->i", values, values)
            if len(kept) < kept_blocks(len(names), size):
                kept.append(values[:, : MAX_KEPT // THREADS // len(names)])
        return sums, np.hstack(kept)

    def run():
        with ThreadPoolExecutor(THREADS) as pool:
            sums, kept = zip(*pool.map(share, range(THREADS)), strict=True)
        count = THREADS * blocks * size
        return summary(names, *sum(sums) / count, count, np.hstack(kept))

    return run


def _cauchy(g, n):
    return np.tan(F32(np.pi) * (g.random(n, F32) - 0.5))


def _student(g, nu, n):
    return g.standard_normal(n, F32) / np.sqrt(g.standard_gamma(nu / 2, n, F32) * (2 / nu))


def _choice(g, chances, n):
    uniform = g.random(n, F32)
    return sum(uniform > F32(edge) for edge in np.cumsum(chances[:-1]))


def draw_reals(data, particles):
    def block(g, n):
        offset, gain = 2 * g.random(n, F32) - 1, 1 + 0.5 * g.standard_normal(n, F32)
        outside = np.flatnonzero((gain < 0.2) | (gain > 2))
        while len(outside):
            gain[outside] = again = 1 + 0.5 * g.standard_normal(len(outside), F32)
            outside = outside[(again < 0.2) | (again > 2)]
        cable = offset + gain * g.standard_normal(n, F32)
        cable += 0.5 * (g.standard_exponential(n, F32) - g.standard_exponential(n, F32))
        reading = cable + gain * _student(g, 7, n) + 0.3 * _student(g, 9, n)
        return reading, np.clip(reading + offset + 0.1 * _cauchy(g, n), -5, 5)

    return _job(["reading", "shown"], block, particles)


def draw_positives(data, particles):
    def block(g, n):
        severity = 0.5 + 2 * abs(g.standard_normal(n, F32))
        cost = 2 * g.standard_gamma(severity, n, F32) * 7 / g.standard_gamma(8, n, F32)
        cost += 0.1 * severity * g.standard_exponential(n, F32) + 2 * g.standard_gamma(1.5, n, F32)
        cost += np.minimum(20, 0.5 * abs(_cauchy(g, n)))
        part = g.standard_gamma(severity, n, F32)
        return cost, cost * part / (part + g.standard_gamma(2, n, F32))

    return _job(["cost", "paid"], block, particles)


def draw_lifetimes(data, particles):
    def block(g, n):
        quality = 0.2 * np.log(g.standard_exponential(n) / g.standard_exponential(n)).astype(F32)
        life = np.exp(quality) * g.standard_exponential(n, F32) ** F32(1 / 1.5)
        price = np.exp(quality + 0.5 * g.standard_normal(n, F32))
        return life, g.binomial(10, g.beta(2, 5, n)) * price + abs(_student(g, 7, n))

    return _job(["life", "cost"], block, particles)


def draw_counts(data, particles):
    def block(g, n):
        rain = g.random(n, F32) < 0.3
        visitors = g.poisson(g.integers(6, 11, n) * np.where(rain, 2.5, 6.0))
        sold = g.binomial(visitors, 0.35) - (g.geometric(np.where(rain, 0.5, 0.7)) - 1)
        orders, is_new = g.poisson(4, n), g.random(n, F32) < 0.6
        reorders = orders.copy()
        reorders[is_new] = g.poisson(4, np.count_nonzero(is_new))
        price = np.array([5, 8, 20])[_choice(g, [0.5, 0.3, 0.2], n)]
        takings = price * (sold + _choice(g, [0.5, 0.3, 0.1, 0.1], n) + orders + reorders)
        return takings, visitors + g.negative_binomial(3, 0.4, n) + (g.random(n, F32) < 0.1)

    return _job(["takings", "work"], block, particles)


def draw_vectors(data, particles):
    root = np.linalg.cholesky([[1, 0.3, 0.1], [0.3, 1, 0.2], [0.1, 0.2, 1]]).astype(F32)

    def block(g, n):
        lots = g.multinomial(20, g.dirichlet([2, 3, 4], n)).T.astype(F32)
        bartlett = np.zeros((3, 3, n), F32)
        for row in range(3):
            bartlett[row, row] = np.sqrt(2 * g.standard_gamma((6 - row) / 2, n, F32))
            bartlett[row, :row] = g.standard_normal((row, n), F32)
        factor = (root @ bartlett.reshape(3, -1)).reshape(3, 3, n)
        drift = root @ g.standard_normal((3, n), F32) / np.sqrt(g.standard_gamma(4, n, F32) / 4)
        returns = F32([[0.1], [0.2], [0.3]]) + drift + (factor * g.standard_normal((3, n), F32)).sum(axis=1)
        return (lots * returns).sum(axis=0), ((lots[:, None] * factor).sum(axis=0) ** 2).sum(axis=0)

    return _job(["gain", "risk"], block, particles)


def reservoir(data, particles):
    def block(g, n):
        levels, level = g.standard_normal((data["days"], n), F32), F32(50)
        levels *= 3
        levels += 0.1
        for day in levels:
            day += level
            level = np.maximum(np.minimum(day, 100, out=day), 0, out=day)
        return levels

    return _job(indexed("result", data["days"]), block, particles)
