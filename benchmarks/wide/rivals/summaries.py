"""From blocks of particles to an answer in the form of ppc's JSON."""

import math

import numpy as np

THREADS, LEVELS, MAX_KEPT = 2, (0.05, 0.5, 0.95), 2**23


def split(particles, most):
    """The number of blocks for each thread, and their size. XLA is several times slower on some odd sizes."""
    blocks = math.ceil(particles / THREADS / most)
    size = particles // THREADS // blocks
    return blocks, size - size % 16 if size > 4096 else size


def kept_blocks(values, size):
    """How many blocks each thread keeps for the quantiles: about as many draws as ppc keeps."""
    return max(1, min(2**16, MAX_KEPT // values) // THREADS // size)


def indexed(name, count):
    return [f"{name}[{index}]" for index in range(count)]


def described(names, means, sds, errors, quantiles):
    rows = zip(names, means.tolist(), sds.tolist(), errors.tolist(), quantiles.tolist(), strict=True)
    return {
        name: {"mean": mean, "sd": sd, "mcse": error, "quantiles": levels} for name, mean, sd, error, levels in rows
    }


def quantiles_of(draws):
    return np.sort(draws, axis=1)[:, [int(level * draws.shape[1]) for level in LEVELS]]


def summary(names, means, squares, ess, draws):
    sds = np.sqrt(np.maximum(squares - means**2, 0))
    return {"values": described(names, means, sds, sds / ess**0.5, quantiles_of(draws)), "ess": float(ess)}
