"""Seeded data, simulated from the models."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def walk(size: int, start: float, step: float, noise: float) -> Array:
    generator = np.random.default_rng(size)
    return start + generator.normal(0, step, size).cumsum() + generator.normal(0, noise, size)


def returns(size: int = 500) -> Array:
    generator, states = np.random.default_rng(1), [-1.0]
    for shock in generator.normal(0, 0.3, size):
        states.append(-1 + 0.95 * (states[-1] + 1) + shock)
    return generator.normal(0, np.exp(np.array(states[1:]) / 2))


def regression(rows: int, columns: int) -> dict[str, object]:
    generator = np.random.default_rng(2)
    design = generator.normal(size=(rows, columns))
    return {"X": design, "y": design.sum(axis=1) + generator.normal(size=rows)}


def with_gaps(values: Array) -> list[float | None]:
    return [None if at % 7 == 3 else value for at, value in enumerate(values.tolist())]
