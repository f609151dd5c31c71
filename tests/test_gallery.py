"""The gallery's models get the methods that it names, and the answers that their densities in NumPy give."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import integrate, optimize, special, stats
from support import assert_near

from ppc.shell.cli import cli

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/gallery.md").read_text()
ROWS = {name: row for *row, name in re.findall(r"(?=.*`ppc (run .*)` \| (\S+) \|).*?programs/([\w-]+)", PAGE)}
normal = stats.norm.logpdf


def sales(data, base, slope, log_noise):
    noise = np.exp(log_noise)
    prior = normal(base, 100, 50) + normal(slope, 0, 10) + stats.halfnorm.logpdf(noise, 0, 20) + log_noise
    return prior, normal(data["sold"], base + slope * (data["temperature"] - 20), noise), {"slope": slope}


def logistic(data, intercept, per_hour, tutor):
    odds = intercept + per_hour * (data["hours"] - 5) + tutor * data["tutored"]
    prior = normal(intercept, 0, 2.5) + normal(per_hour) + normal(tutor, 0, 2.5)
    return prior, special.log_expit(np.where(data["passed"], odds, -odds)), {"per-hour": per_hour, "tutor": tutor}


def hierarchical(data, overall, log_spread, log_noise):
    spread, noise, residuals = np.exp(log_spread), np.exp(log_noise), data["harvest"] - overall
    sizes, axes = np.linalg.eigh(data["field"] == data["field"][:, None])  # these make the harvests independent
    prior = normal(overall, 5, 5) + sum(stats.halfnorm.logpdf(x, 0, 2) + np.log(x) for x in (spread, noise))
    sds = np.sqrt(noise**2 + sizes.round() * spread**2)
    return prior, normal(residuals @ axes, 0, sds), {"overall": overall, "spread": spread, "noise": noise}


def survival(data, log_shape, log_scale, effect):
    shape = np.exp(log_shape)
    life = {"c": shape, "scale": np.exp(log_scale - effect * data["coated"] / shape), "x": data["months"]}
    terms = np.where(data["failed"], stats.weibull_min.logpdf(**life), stats.weibull_min.logsf(**life))
    prior = stats.gamma.logpdf(shape, 2) + log_shape + normal(log_scale, 2.5) + normal(effect)
    return prior, terms, {"shape": shape, "hazard-ratio": np.exp(effect)}


def censored(data, base, effect, log_spread):
    spread = np.exp(log_spread)
    time = stats.lognorm(spread, scale=np.exp(base + effect * data["treated"]))
    terms = np.where(data["relapsed"], time.logpdf(data["days"]), time.logsf(data["days"]))
    prior = normal(base, 3) + normal(effect) + stats.halfnorm.logpdf(spread) + log_spread
    return (
        prior,
        terms,
        {"spread": spread, "treated-relapse-by-30": special.ndtr((np.log(30) - base - effect) / spread)},
    )


def ratings(data, slope, first, *log_gaps):
    cutpoints = np.cumsum([first, *np.exp(log_gaps)], 0)
    edges = np.hstack([first - np.inf, *cutpoints, first + np.inf])
    location = slope * (data["wait"] - 20) / 10
    chances = special.expit(edges[:, data["stars"]] - location) - special.expit(edges[:, data["stars"] - 1] - location)
    prior = normal(slope) + np.log(24) + normal(cutpoints, 0, 3).sum(0) + sum(log_gaps)
    return prior, np.log(chances), {"per-ten-minutes": slope, "cutpoints[3]": cutpoints[3]}


def varying_slopes(data, start, growth, log_first, log_second, fisher_z, log_noise):
    first, second, r, noise = np.exp(log_first), np.exp(log_second), np.tanh(fisher_z), np.exp(log_noise)
    prior = normal(start, 10, 5) + normal(growth, 0, 2) - noise + log_noise + np.log(0.75 * (1 - r * r) ** 2)
    prior += np.log(4 * stats.t.pdf(first, 3, 0, 2) * first * stats.t.pdf(second, 3) * second)
    weeks, heights = np.arange(6), data["height"].reshape(12, 6)  # each plant's line is integrated out
    parts = (first**2, 1), (r * first * second, weeks + weeks[:, None]), (second**2, np.outer(weeks, weeks))
    covariance = sum(size[:, None] * pattern for size, pattern in (*parts, (noise**2, np.eye(6))))
    variances, axes = np.linalg.eigh(covariance)
    terms = normal((heights - (start + growth * weeks)[:, None]) @ axes, 0, np.sqrt(variances)[:, None]).sum(2)
    return prior, terms, {"growth": growth, "correlation": r, "spreads[1]": second}


def mixture(data, odds, young, log_gap, log_spread):
    share, gap, spread = special.expit(odds), np.exp(log_gap), np.exp(log_spread)
    prior = np.log(6 * (share * (1 - share)) ** 2) + normal(young, 20, 10) + log_gap + log_spread
    prior += stats.gamma.logpdf(gap, 3, scale=1 / 0.3) + stats.gamma.logpdf(spread, 3)
    parts = [np.log(p) + normal(data["lengths"], m, spread) for p, m in ((share, young + gap), (1 - share, young))]
    return prior, np.logaddexp(*parts), {"share": share, "adult": young + gap}


def change_point(data, log_before, log_after):
    rates, faults = np.exp([log_before, log_after]), data["faults"]
    before, after = stats.poisson.logpmf(faults, rates).cumsum(2)
    terms = special.logsumexp((before + after[:, -1:] - after)[:, :-1], 1, 1 / (len(faults) - 1), keepdims=True)
    return (stats.gamma.logpdf(rates, 2, scale=2) + np.log(rates)).sum(0), terms, {"before": rates[0]}


def outbreak(data, log_contact, log_recovery, log_first):
    contact, recovery, first = np.exp([log_contact, log_recovery, log_first])[:, :, 0]

    def rates(_, logs):  # of all the draws at once, in logs, so that each is as accurate
        healthy, ill = np.exp(logs.reshape(2, -1))
        return np.concatenate([-contact * ill / 5000, contact * healthy / 5000 - recovery])

    start, days = np.log([5000 - first, first]).ravel(), data["day"]
    path = integrate.solve_ivp(rates, (0, days[-1]), start, "DOP853", days, rtol=1e-9, atol=1e-9).y
    prior = normal(log_contact, -0.5, 0.5) + normal(log_recovery, -1.5, 0.5) + normal(log_first, 1.5)
    terms = stats.nbinom.logpmf(data["ill"], 20, 20 / (20 + np.exp(path[len(first) :])))
    return prior, terms, {"r0": contact / recovery, "days-ill": 1 / recovery, "first-ill": first}


STARTS = {
    sales: [100, 6, 2], logistic: [0, 0, 0], hierarchical: [7, 0, 0], survival: [0, 2.5, 0],
    mixture: [0, 20, 2.5, 1], change_point: [1.8, 0.7], outbreak: [-0.5, -1.6, 1.6],
    censored: [3, 0.5, 0], ratings: [-1, -2, 0, 0, 0],
    varying_slopes: [10, 1.5, 0, -0.5, 0, 0],
}  # fmt: skip


def reference(density, data, size=4_000):
    """Importance sampling from a heavy-tailed distribution, centred on the peak and then fitted to its own weighted draws."""

    def weigh(points):
        prior, terms, values = density(data, *np.atleast_2d(points).T[:, :, None])
        return prior[:, 0] + terms.sum(1), values

    peak = optimize.minimize(lambda point: -weigh(point)[0][0], STARTS[density], tol=1e-2)
    centre, shape = peak.x, peak.hess_inv
    for seed in range(3):
        proposal = stats.multivariate_t(centre, shape, df=8, seed=seed)
        points = proposal.rvs(size if seed == 2 else size // 5)
        logs, values = weigh(points)
        logs -= proposal.logpdf(points)
        weights = special.softmax(logs)
        centre, shape = weights @ points, np.cov(points.T, aweights=weights)
    assert 1 / (weights @ weights) > size / 50
    found = {"evidence": (special.logsumexp(logs, b=1 / size), np.sqrt(weights @ weights - 1 / size))}
    for name, value in values.items():
        mean = weights @ value.ravel()
        found[name] = mean, np.linalg.norm(weights * (value.ravel() - mean))
    return found


@pytest.mark.gallery
@pytest.mark.parametrize("name", [name for name in ROWS if name != "dose-response"])  # tempering.md runs that one
def test_model(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    command, method = ROWS[name]
    done = CliRunner().invoke(cli, [*shlex.split(command), "--seed", "1", "--format", "json"], catch_exceptions=False)
    result = json.loads(done.stdout)
    assert (done.exit_code, result["method"]) == (0, method)
    for density in (each for each in STARTS if each.__name__ == name.replace("-", "_")):
        data = np.genfromtxt(f"programs/{name}.csv", delimiter=",", names=True, dtype=None, encoding="utf-8")
        answers = {key: (value["mean"], value["mcse"]) for key, value in result["values"].items()}
        answers["evidence"] = result["log_evidence"], result["log_evidence_se"]
        for key, (truth, error) in reference(density, data).items():
            assert_near(answers[key][0], np.hypot(answers[key][1], error), truth, key)


def test_every_program_is_listed():
    assert {each.__name__.replace("_", "-") for each in STARTS} <= set(ROWS)
    assert [file for file in ROOT.glob("programs/*.clj") if ".opt" not in file.name and file.name not in PAGE] == []
