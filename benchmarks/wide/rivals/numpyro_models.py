"""NumPyro's NUTS, with the settings of the other benchmarks: float64, and two chains side by side."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import sample
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

from benchmarks.numpyro_models import DRAWS, WARM_UP
from benchmarks.wide.rivals.summaries import THREADS, described, indexed, quantiles_of


def _job(model):
    numpyro.set_host_device_count(THREADS)
    numpyro.enable_x64()

    @jax.pmap
    def chain(key):
        sampler = MCMC(NUTS(model), num_warmup=WARM_UP, num_samples=DRAWS, progress_bar=False)
        sampler.run(key)
        return sampler.get_samples()

    def run():
        values = {}
        for name, chains in jax.device_get(chain(jax.random.split(jax.random.key(0), THREADS))).items():
            names = indexed(name, chains.shape[2]) if chains.ndim == 3 else [name]
            draws, ess = chains.reshape(-1, len(names)).T, np.atleast_1d(effective_sample_size(chains))
            sds = draws.std(axis=1)
            values |= described(names, draws.mean(axis=1), sds, sds / ess**0.5, quantiles_of(draws))
        return {"values": values}

    return run


def visits(data, particles):
    columns, counts = np.ascontiguousarray(data["X"].T), data["y"]

    def model():
        base, weights = (
            sample("base", dist.Normal(0, 2)),
            sample("weights", dist.Normal().expand([3])),
        )
        log_rates = base + weights @ columns
        numpyro.factor("y", (counts * log_rates - jnp.exp(log_rates)).sum())

    return _job(model)


def clinics(data, particles):
    def model():
        centre, spread = sample("centre", dist.Normal(0, 1.5)), sample("spread", dist.HalfNormal(1))
        effects = sample("effects", dist.Normal(centre, spread).expand([len(data["cures"])]))
        numpyro.factor("cures", (data["cures"] * effects - 40 * jnp.logaddexp(0, effects)).sum())

    return _job(model)
