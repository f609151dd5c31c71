"""Exact answers and fits, by statsmodels, pyAgrum and dense algebra. Each imports only what it needs."""

import numpy as np

from benchmarks.wide.rivals.summaries import THREADS, described, indexed


def _gaussians(means, variances, log_evidence):
    sds = np.sqrt(variances)
    quantiles = means[:, None] + sds[:, None] * [-1.6448536269514722, 0, 1.6448536269514722]
    values = described(indexed("result", len(means)), means, sds, 0 * sds, quantiles)
    return {"values": values, "log_evidence": float(log_evidence)}


def heat_ring(data, particles):
    from statsmodels.tsa.statespace.kalman_filter import MEMORY_CONSERVE, KalmanFilter

    def run():
        motion, sensors = data["motion"], data["sensors"]
        eye, noise = np.eye(len(motion)), 0.5 * np.eye(len(sensors))
        model = KalmanFilter(
            len(sensors), len(eye), design=sensors, obs_cov=noise, transition=motion, selection=eye, state_cov=0.1 * eye
        )
        model.bind(data["readings"])
        model.initialize_known(np.zeros(len(eye)), motion @ motion.T + 0.1 * eye)
        found = model.filter(conserve_memory=MEMORY_CONSERVE)
        return _gaussians(found.filtered_state[:, -1], found.filtered_state_cov[:, :, -1].diagonal(), found.llf)

    return run


def trend(data, particles):
    from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV, KalmanSmoother

    def run():
        motion, shocks = [[1, 1], [0, 1]], np.diag([0.5, 0.05]) ** 2
        model = KalmanSmoother(
            1, 2, design=[[1, 0]], obs_cov=[[4]], transition=motion, selection=np.eye(2), state_cov=shocks
        )
        model.bind(data["readings"])
        model.initialize_known(np.zeros(2), np.diag([100.0, 1.0]))
        found = model.smooth(SMOOTHER_STATE | SMOOTHER_STATE_COV)
        return _gaussians(found.smoothed_state[0], found.smoothed_state_cov[0, 0], found.llf)

    return run


def ridge(data, particles):
    def run():
        design, y = 0.5 * data["X"], data["y"]  # so that the weights are standard normal
        is_wide = design.shape[1] > len(y)
        gram = np.eye(min(design.shape)) + (design @ design.T if is_wide else design.T @ design)
        inverse = np.linalg.inv(gram)
        if is_wide:
            gains = inverse @ design
            means, variances = y @ gains, 1 - np.einsum("ij,ij->j", design, gains)
        else:
            means, variances = inverse @ (y @ design), inverse.diagonal()
        misfit = y @ (y - design @ means) + np.linalg.slogdet(gram)[1] + len(y) * np.log(2 * np.pi)
        return _gaussians(0.5 * means, 0.25 * variances, -misfit / 2)

    return run


def fit_signal(data, particles):
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    def run():
        model = SARIMAX(data["readings"], order=(1, 0, 0), measurement_error=True)
        found = model.fit([0.5, 1, 1], disp=False, return_params=True)
        memory, noise, drift = found.tolist()
        return {"fitted": [drift, memory, noise], "log_evidence": model.loglike(found)}

    return run


def fit_churn(data, particles):
    from statsmodels.discrete.discrete_model import Logit

    def run():
        found = Logit(data["y"], data["X"], check_rank=False).fit(disp=False, skip_hessian=True)
        return {"fitted": found.params.tolist(), "log_evidence": found.llf}

    return run


def network(data, particles):
    import pyagrum

    loaded = pyagrum.loadBN("network.bif")
    states = {name: loaded.variable(name).labels() for name in loaded.names() if name not in data}

    def run():
        engine = pyagrum.ShaferShenoyInference(loaded)  # a little quicker here than LazyPropagation
        engine.setNumberOfThreads(THREADS)
        engine.setEvidence(data)
        engine.makeInference()
        chances = {name: zip(labels, engine.posterior(name).tolist(), strict=True) for name, labels in states.items()}
        return {"values": {name: {"probabilities": dict(pairs)} for name, pairs in chances.items()}}

    return run
