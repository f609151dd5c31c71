"""The hard posteriors in NumPyro, in float64, with two chains of NUTS side by side.

As a program, it takes a model's name and its data as JSON, and prints the smallest ESS and the seconds of each run.
"""

import json
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import sample
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

WARM_UP, DRAWS = 1_000, 2_500


def logistic(data):
    w = sample("w", dist.Normal(0, 2.5).expand([10]))
    sample("y", dist.Bernoulli(logits=data["X"] @ w), obs=data["y"])


def arma(data):
    mu, phi, theta = (sample(name, dist.Normal(0, sd)) for name, sd in (("mu", 10), ("phi", 2), ("theta", 2)))

    def step(forecast, y):
        return mu + phi * y + theta * (y - forecast), forecast

    forecasts = jax.lax.scan(step, mu + phi * mu, data["y"])[1]
    sample("y", dist.Normal(forecasts, sample("sigma", dist.HalfCauchy(2.5))), obs=data["y"])


def mixture(data):
    mu = numpyro.deterministic("mu", jnp.sort(sample("_ends", dist.Normal(0, 2).expand([2]))))
    sigma, theta = sample("sigma", dist.HalfNormal(2).expand([2])), sample("theta", dist.Beta(5, 5))
    first, second = (dist.Normal(mu[k], sigma[k]).log_prob(data["y"]) for k in range(2))
    numpyro.factor("y", jnp.logaddexp(jnp.log(theta) + first, jnp.log1p(-theta) + second).sum())


def gaussian_process(data):
    rho, alpha, x = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2)), data["x"]
    kernel = alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + 1e-10 * jnp.eye(len(x))
    f = numpyro.deterministic("f", jnp.linalg.cholesky(kernel) @ sample("_steps", dist.Normal().expand([len(x)])))
    sample("k", dist.Poisson(jnp.exp(f)), obs=data["k"])


def eight_schools(data):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    theta = numpyro.deterministic("theta", mu + tau * sample("_steps", dist.Normal().expand([8])))
    sample("y", dist.Normal(theta, data["sigma"]), obs=data["y"])


def main(name, data_file, runs):
    numpyro.set_host_device_count(2)
    numpyro.enable_x64()
    model = {each.__name__: each for each in (logistic, arma, mixture, gaussian_process, eight_schools)}[name]
    data = {key: np.array(value, float) for key, value in json.loads(Path(data_file).read_text()).items()}

    @jax.pmap
    def chain(key):
        sampler = MCMC(NUTS(model), num_warmup=WARM_UP, num_samples=DRAWS, progress_bar=False)
        sampler.run(key, data)
        return sampler.get_samples()

    for seed in range(int(runs)):
        began = time.perf_counter()
        draws = jax.device_get(chain(jax.random.split(jax.random.key(seed))))
        seconds = time.perf_counter() - began
        print(min(np.min(effective_sample_size(each)) for key, each in draws.items() if key[0] != "_"), seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
