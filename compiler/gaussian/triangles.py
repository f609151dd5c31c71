"""Triangular factors of arrays."""

import numpy as np

from ppc.runtime.population import Array

MAX_SHRINKAGE = 5e7  # of an sd, from that of the numbers it was computed from; each power of ten costs a digit
SAFE_TO_SQUARE = 1e-2  # an sd may be got by subtracting variances, if it is this share of theirs


def factored(loads: Array, needs_basis: bool) -> tuple[Array, Array | None]:
    """As a lower triangle times orthonormal rows. Cholesky's way is quicker, and Householder's keeps more digits."""
    if 0 < len(loads) <= loads.shape[1]:
        try:
            lower = np.linalg.cholesky(covariance := loads @ loads.T)
        except np.linalg.LinAlgError:
            pass
        else:
            sds = np.sqrt(covariance.diagonal())
            if (lower.diagonal() > SAFE_TO_SQUARE * sds).all():
                if not needs_basis:
                    return lower, None
                inverse = forward(lower, np.eye(len(lower)))
                if (SAFE_TO_SQUARE * norms(inverse.T) * sds < 1).all():
                    return lower, inverse @ loads
    if not needs_basis:
        return np.transpose(np.linalg.qr(loads.T, "r")), None
    basis, upper = np.linalg.qr(loads.T)
    return upper.T, basis.T


def forward(lower: Array, right: Array) -> Array:
    """Solves a lower triangular system. Turned round it needs no pivoting, and SciPy is slow to load."""
    return np.asarray(np.linalg.solve(lower[::-1, ::-1], right[::-1])[::-1], float)


def norms(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))
