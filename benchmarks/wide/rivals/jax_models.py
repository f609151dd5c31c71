"""Weighted particles by hand in JAX, in float32, in blocks that fit the cache, on two threads."""

import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax.numpy import exp, log, log1p
from jax.scipy import stats
from jax.scipy.special import erf, gammaln

from benchmarks.wide.rivals.summaries import THREADS, indexed, kept_blocks, split, summary

os.environ["XLA_FLAGS"] = "--xla_cpu_prefer_vector_width=512"
LOG_2, LOG_PI = np.log(2).item(), np.log(np.pi).item()


def _job(names, block, particles, most=8192):
    """`block` takes a key and a size, and gives the values and their log weights."""
    blocks, size = split(particles, most)
    slots = min(blocks, kept_blocks(len(names), size))

    def step(kept, inputs):
        values, log_weight = block(inputs[1], size)
        values, top = jnp.asarray(values), log_weight.max()
        weight = exp(log_weight - top)
        sums = top, weight.sum(), weight @ weight, values @ weight, values**2 @ weight
        return kept.at[inputs[0] % slots].set(jnp.vstack([values, log_weight])), sums

    @jax.jit
    def share(seed):
        inputs = jnp.arange(blocks), jax.random.split(jax.random.key(seed), blocks)
        return jax.lax.scan(step, jnp.zeros((slots, len(names) + 1, size)), inputs)

    def run():
        with ThreadPoolExecutor(THREADS) as pool:
            kept, sums = zip(*pool.map(lambda seed: jax.device_get(share(seed)), range(THREADS)), strict=True)
        tops, masses, squares, firsts, seconds = (np.concatenate(each, dtype=float) for each in zip(*sums, strict=True))
        scales, kept = np.exp(tops - tops.max()), np.hstack(np.concatenate(kept))
        mass, ends = scales @ masses, np.exp(kept[-1] - kept[-1].max()).cumsum(dtype=float)
        draws = kept[:-1].take(ends.searchsorted(np.linspace(0, ends[-1], len(ends), endpoint=False)), axis=1)
        ess = mass**2 / (scales**2 @ squares)
        evidence = {"log_evidence": tops.max() + np.log(mass / len(tops) / size), "log_evidence_se": ess**-0.5}
        return summary(names, scales @ firsts / mass, scales @ seconds / mass, ess, draws) | evidence

    return run


def _normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - log(sd) - 0.5 * (LOG_2 + LOG_PI)


def _student(z, nu):
    return gammaln((nu + 1) / 2) - gammaln(nu / 2) - 0.5 * (log(nu) + LOG_PI) - (nu + 1) / 2 * log1p(z * z / nu)


def _poisson(count, log_rate):
    return count * log_rate - exp(log_rate) - gammaln(count + 1.0)


def weigh_reals(data, particles):
    def block(key, n):
        noise = jax.random.normal(key, (3, n))
        a, b, log_s = 0.5 * noise[0], 1 + 0.5 * noise[1], 0.3 * noise[2]
        s, total = exp(log_s), 0.0
        for row in data["rows"]:
            m = a + b * row["x"]
            total += _normal(row["plain"], m, s) - abs(row["sharp"] - m) / s - LOG_2 - 3 * log_s
            total += _student((row["heavy"] - m) / s, 4.0) - log1p(((row["wild"] - m) / s) ** 2) - LOG_PI
            total += _student(row["standard"], 5 * s) + _normal(row["clipped"], m, s)
            total += jnp.where(abs(row["rounded"] - m) < 4 * s, -3 * LOG_2 - log_s, -jnp.inf)
            total -= log(jnp.maximum(1e-7, (erf((2 - m) / s / 2**0.5) - erf((-2 - m) / s / 2**0.5)) / 2))
        return (a, b, s), total

    return _job(["a", "b", "s"], block, particles)


def _line_and_shape(key, n):
    noise = jax.random.normal(key, (3, n))
    return 0.5 * noise[0], 0.5 + 0.5 * noise[1], exp(1 + 0.3 * noise[2])


def weigh_positives(data, particles):
    def block(key, n):
        (a, b, k), total = _line_and_shape(key, n), 0.0
        for row in data["rows"]:
            log_m = a + b * row["x"]
            m, depth, life, energy, share = exp(log_m), row["depth"], row["life"], row["energy"], row["share"]
            total += k * (log(k) - log_m) + (k - 1) * log(depth) - k * depth / m - gammaln(k)
            total += k * log_m - (k + 1) * log(life) - m / life - gammaln(k)
            total += -log_m - row["wait"] / m
            total += (k * m / 2 - 1) * log(energy) - energy / 2 - k * m / 2 * LOG_2 - gammaln(k * m / 2)
            total += 0.5 * (LOG_2 - LOG_PI) - log_m - 0.5 * (row["drift"] / m) ** 2
            total += LOG_2 - LOG_PI - log_m - log1p((row["shock"] / m) ** 2)
            total += (m - 1) * log(share) + (k - 1) * log1p(-share) + gammaln(m + k) - gammaln(m) - gammaln(k)
        return (a, b, k), total

    return _job(["a", "b", "k"], block, particles)


def weigh_lifetimes(data, particles):
    def block(key, n):
        (a, b, k), total = _line_and_shape(key, n), 0.0
        for row in data["rows"]:
            log_m = a + b * row["x"]
            m, distance, faults = exp(log_m), abs(row["score"] - log_m), row["faults"]
            log_hazard = k * (log(row["life"]) - log_m)
            total += -distance - 2 * log1p(exp(-distance))
            total += log(k / row["life"]) + log_hazard - exp(log_hazard)
            total += _normal(log(row["price"]), log_m, 1.0) - log(row["price"])
            total += LOG_2 + _student(row["drift"] / m, 4.0) - log_m
            total += gammaln(7.0) - gammaln(faults + 1.0) - gammaln(7.0 - faults) + gammaln(m + k) - gammaln(m + k + 6)
            total += gammaln(m + faults) - gammaln(m) + gammaln(k + 6 - faults) - gammaln(k)
        return (a, b, k), total

    return _job(["a", "b", "k"], block, particles)


def weigh_counts(data, particles):
    def block(key, n):
        (a, b, k), total = _line_and_shape(key, n), 0.0
        for seated, row in enumerate(data["rows"]):
            log_m = a + b * row["x"]
            log_q = -log1p(exp(log_m))
            wins = row["seen"] + row["heard"] + row["trapped"] + (row["soil"] == "clay")
            total += (wins + 1 + k) * (log_m + log_q) + (9 - wins + row["misses"] + row["tracks"]) * log_q
            total += gammaln(7.0) - gammaln(row["trapped"] + 1.0) - gammaln(7.0 - row["trapped"])
            total += gammaln(k + row["tracks"]) - gammaln(k) - gammaln(row["tracks"] + 1.0)
            total += _poisson(row["nests"], log_m) - log(10.0)
            total += [0.0, log_m, log(k)][row["age"]] - log(1 + exp(log_m) + k)
            kin, herds = (sum(each[of] == row[of] for each in data["rows"][:seated]) for of in ("species", "herd"))
            total += log((kin or k) * (herds + k * exp(_poisson(row["herd"], log(3.0)))) / (seated + k) ** 2)
        return (a, b, k), total

    return _job(["a", "b", "k"], block, particles)


def _eliminated(matrix, right):
    """Gaussian elimination on lists of columns of particles, which is far quicker than batches of small matrices."""
    rows, size = [[*row, end] for row, end in zip(matrix, right, strict=True)], len(right)
    for at in range(size):
        for below in range(at + 1, size):
            ratio = rows[below][at] / rows[at][at]
            rows[below] = [x - ratio * y for x, y in zip(rows[below], rows[at], strict=True)]
    solution = {}
    for at in reversed(range(size)):
        solution[at] = (rows[at][-1] - sum(rows[at][each] * x for each, x in solution.items())) / rows[at][at]
    return [solution[at] for at in range(size)], sum(log(rows[at][at]) for at in range(size))


def weigh_vectors(data, particles):
    def block(key, n):
        noise = jax.random.normal(key, (3, n))
        b, r, k = 0.5 + 0.5 * noise[0], 0.35 * (1 + erf(noise[1] / 2**0.5)), exp(1 + 0.3 * noise[2])
        log_det, total = 2 * log1p(-r) + log1p(2 * r), 0.0

        def form(trace, whole):
            return (trace - r / (1 + 2 * r) * whole) / (1 - r)

        def distance(x, m):
            return form((x[0] - m) ** 2 + x[1] ** 2 + (x[2] + m) ** 2, sum(x) ** 2)

        for row in data["rows"]:
            m, shares, counts, scatter = b * row["x"], row["shares"], row["counts"], np.array(row["scatter"])
            weights = k, exp(m), 1.0
            total += -0.5 * distance(row["levels"], m) - 1.5 * (LOG_2 + LOG_PI) - log_det
            total += gammaln(4.0) - gammaln(2.5) - 1.5 * log(5 * np.pi) - 4 * log1p(distance(row["peaks"], m) / 5)
            total += gammaln(sum(weights)) + gammaln(11.0) - 10 * log(sum(weights))
            for weight, share, count in zip(weights, shares, counts, strict=True):
                total += (weight - 1) * log(share) - gammaln(weight) + count * log(weight) - gammaln(count + 1.0)
            total += 0.5 * (np.linalg.slogdet(scatter)[1] - form(scatter.trace(), scatter.sum())) - 2.5 * log_det
            total -= 7.5 * LOG_2 + 1.5 * LOG_PI + gammaln(2.5) + gammaln(2.0) + gammaln(1.5)
        return (b, r, k), total

    return _job(["b", "r", "k"], block, particles)


def springs(data, particles):
    links, force = data["links"], data["force"].tolist()

    def block(key, n):
        stiffness = exp(0.3 * jax.random.normal(key, (len(links), n)))
        system = [
            [sum(sign * stiffness[at] for at, sign in enumerate((one * other).tolist()) if sign) for other in links.T]
            for one in links.T
        ]
        shifts, log_det = _eliminated(system, force)
        total = sum(_normal(reading, shift, 0.3) for reading, shift in zip(data["measured"], shifts, strict=True))
        return (sum(push * shift for push, shift in zip(force, shifts, strict=True)), log_det), total

    return _job(["energy", "log-det"], block, particles)


def weather(data, particles):
    def block(key, n):
        def resampled(key, x, log_weight):
            weight = exp(log_weight - log_weight.max())
            ends = jnp.floor(weight.cumsum() * (n / weight.sum()) + jax.random.uniform(key)).astype(int)
            ancestors = jnp.zeros(n, int).at[ends].add(1, mode="drop").cumsum()
            return x[:, ancestors], jnp.full(n, log_weight.max() + log(weight.mean()))

        def advance(state, inputs):
            (keys, reading), weight = inputs, exp(state[1] - state[1].max())
            is_uneven = weight.sum() ** 2 < n / 2 * (weight @ weight)
            x, log_weight = jax.lax.cond(is_uneven, resampled, lambda _, *same: same, keys[0], *state)
            slope = (jnp.roll(x, -1, 0) - jnp.roll(x, 2, 0)) * jnp.roll(x, 1, 0) - x + 8
            x += 0.02 * slope + 0.1 * jax.random.normal(keys[1], x.shape)
            return (x, log_weight + stats.norm.logpdf(reading[:, None], x[::25]).sum(axis=0)), None

        start = jnp.tile(jnp.array(data["start"])[:, None], n), jnp.zeros(n)
        keys = jax.random.split(key, (len(data["readings"]), 2))
        return jax.lax.scan(advance, start, (keys, jnp.array(data["readings"])))[0]

    return _job(indexed("result", len(data["start"])), block, particles, most=512)
