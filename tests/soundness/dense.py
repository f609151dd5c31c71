"""The oracle for Gaussian programs. A form is an array: a constant, and then a load on each standard normal noise."""

import math

import numpy as np
from scipy import linalg

from soundness.writing import Moments, Truth

_MAX_NOISES = 1_400


class DenseModel:
    """A noise, or an observation's sd, that `is_scaled` is multiplied by the scale that `solve` is given."""

    def __init__(self, generator):
        self._generator = generator
        self.size = 1
        self._is_scaled = np.zeros(_MAX_NOISES, bool)
        self._world = np.append(1.0, generator.standard_normal(_MAX_NOISES - 1))  # from which data are simulated
        self._residuals, self._are_scaled, self._log_sds = [], [], 0.0

    @property
    def room(self):
        return _MAX_NOISES - self.size

    def constant(self, value):
        form = np.zeros((*np.shape(value), _MAX_NOISES))
        form[..., 0] = value
        return form

    def noise(self, size, is_scaled):
        forms = np.eye(size, _MAX_NOISES, self.size)
        self._is_scaled[self.size : self.size + size] = is_scaled
        self.size += size
        return forms

    def simulated(self, means, sds):
        values = means @ self._world + sds * self._generator.standard_normal(len(means))
        return values.round(2 - math.floor(math.log10(np.min(sds)))).tolist()

    def observe(self, means, root, values, is_scaled):
        """`root` is the lower factor of their covariance, or their sds. A value may be missing."""
        residuals = means - self.constant([value or 0 for value in values])
        if np.ndim(root) == 2:
            residuals, sds = linalg.solve_triangular(root, residuals, lower=True), root.diagonal()
        else:
            is_given = np.array([value is not None for value in values])
            sds = np.broadcast_to(root, len(values))[is_given]
            residuals = residuals[is_given] / sds[:, None]
        self._residuals += list(residuals)
        self._are_scaled += [is_scaled] * len(residuals)
        self._log_sds += np.log(sds).sum()

    def solve(self, results, scale=1.0):
        """The truth of the named forms, and the least sum of squares. It is least squares over the noises, by QR."""
        stretch = np.where(self._is_scaled[: self.size], scale, 1.0)
        noise = np.where(self._are_scaled, scale, 1.0)
        residuals = np.reshape(self._residuals, (-1, _MAX_NOISES))[:, : self.size] * stretch / noise[:, None]
        rows = np.vstack([residuals, np.eye(self.size)[1:]])
        rows = rows[np.argsort(-np.abs(rows[:, 1:]).max(axis=1))]
        basis, upper, order = linalg.qr(rows[:, 1:], mode="economic", pivoting=True)
        best = -linalg.solve_triangular(upper, basis.T @ rows[:, 0])
        misfit = float(((rows[:, 0] + rows[:, 1:][:, order] @ best) ** 2).sum())
        log_sds = self._log_sds + np.log(noise).sum() + np.log(np.abs(upper.diagonal())).sum()
        truth = Truth(-0.5 * misfit - log_sds - 0.5 * len(noise) * math.log(math.tau))
        forms = np.array(list(results.values()))[:, : self.size] * stretch
        loads = forms[:, 1:][:, order]
        sds = np.linalg.norm(linalg.solve_triangular(upper, loads.T, trans="T"), axis=0)
        for name, form, load, sd in zip(results, forms, loads, sds, strict=True):
            truth.values[name] = Moments(form[0] + load @ best, sd, 1e-11 * (1 + np.linalg.norm(form)))
        return truth, misfit

    @property
    def observations(self):
        return len(self._residuals)
