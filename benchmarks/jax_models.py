"""The rival: the same models by hand in JAX, in float32, in blocks that fit the cache, on two threads.

As a program, it runs `static` once with a million particles.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

os.environ["XLA_FLAGS"] = "--xla_cpu_prefer_vector_width=512"
BLOCK, THREADS = 8192, 2
Block = Callable[[Array], tuple[Array, Array]]  # from a key to values and their log weights


def static(key: Array) -> tuple[Array, Array]:
    steps = jax.random.normal(key, (6, BLOCK))
    x, log_weight = steps[0], 0.0
    for reading, step in zip([0.4, 0.9, -0.1, -1.3, 0.2], steps[1:], strict=True):
        log_weight, x = log_weight + norm.logpdf(reading, x), x + step
    return x, log_weight + norm.logpdf(2.1, 0, 1 + abs(x))


def dynamic(key: Array) -> tuple[Array, Array]:
    noise_key, coin_key = jax.random.split(key)
    noise, coins = jax.random.normal(noise_key, (7, BLOCK)), jax.random.bits(coin_key, (BLOCK,), jnp.uint32)
    nodes, log_weight = [noise[0]], 0.0
    for node, reading in enumerate([None] * 6 + [0, -1.1, 2.4, 1.2, -0.1, -1.4, -1.9], 1):
        parent, is_linear = nodes[(node - 1) // 2], (coins >> node) & 1 == 1
        mean, sd = jnp.where(is_linear, parent, 0), jnp.where(is_linear, 1, 1 + abs(parent))
        if reading is None:
            nodes.append(mean + sd * noise[node])
        else:
            log_weight += norm.logpdf(reading, mean, sd)
    return nodes[0], log_weight


def volatility(returns: np.ndarray) -> Block:
    def resampled(key: Array, x: Array, log_weight: Array) -> tuple[Array, Array]:
        weight = jnp.exp(log_weight - log_weight.max())
        ends = jnp.floor(weight.cumsum() * (BLOCK / weight.sum()) + jax.random.uniform(key)).astype(int)
        ancestors = jnp.zeros(BLOCK, int).at[ends].add(1, mode="drop").cumsum()
        return x[ancestors], jnp.full(BLOCK, log_weight.max() + jnp.log(weight.mean()))

    def advance(state: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        keys, change = inputs
        weight = jnp.exp(state[1] - state[1].max())
        is_uneven = weight.sum() ** 2 < BLOCK / 2 * (weight @ weight)
        x, log_weight = jax.lax.cond(is_uneven, resampled, lambda _, *same: same, keys[0], *state)
        x = -1 + 0.95 * (x + 1) + 0.3 * jax.random.normal(keys[1], (BLOCK,))
        return (x, log_weight - 0.5 * (jnp.log(2 * jnp.pi) + x + change * change * jnp.exp(-x))), None

    def block(key: Array) -> tuple[Array, Array]:
        keys = jax.random.split(key, (len(returns) + 1, 2))
        start = jax.random.normal(keys[0, 0], (BLOCK,)) - 1, jnp.zeros(BLOCK)
        return jax.lax.scan(advance, start, (keys[1:], jnp.array(returns)))[0]

    return block


def sampler(block: Block, particles: int) -> Callable[[], dict[str, float]]:
    def sums(key: Array) -> Array:
        x, log_weight = block(key)
        weight = jnp.exp(log_weight - log_weight.max())
        return jnp.array([log_weight.max(), weight.sum(), weight @ x, weight @ (x * x), weight @ weight])

    share = jax.jit(
        lambda seed: jax.lax.map(sums, jax.random.split(jax.random.key(seed), particles // BLOCK // THREADS))
    )

    def run() -> dict[str, float]:
        with ThreadPoolExecutor(THREADS) as pool:
            parts = list(pool.map(lambda seed: jax.device_get(share(seed)), range(THREADS)))
        tops, masses, firsts, seconds, squares = np.concatenate(parts, dtype=float).T
        scales = np.exp(tops - tops.max())
        mass = scales @ masses
        mean, evidence = scales @ firsts / mass, tops.max() + np.log(mass / len(tops) / BLOCK)
        sd = (scales @ seconds / mass - mean**2) ** 0.5
        return {"mean": mean, "sd": sd, "ess": mass**2 / (scales**2 @ squares), "log_evidence": evidence}

    return run


if __name__ == "__main__":
    print(sampler(static, 1_000_000)())
