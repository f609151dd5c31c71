"""Twins of the applied cases in PyMC, sampled by nutpie: `python nutpie_models.py NAME DATA SEEDS`.

Each is tried centred and not, with a diagonal and a low-rank metric. The best form then runs on each seed. It imports
nothing of ppc's, so it can have an environment of its own.
"""

import json
import sys
import time
from itertools import product
from pathlib import Path

BEGAN = time.perf_counter()

import arviz  # noqa: E402
import numpy as np  # noqa: E402
import nutpie  # noqa: E402
import pymc as pm  # noqa: E402

DRAWS = 2_500


def effects(name, mean, spread, size, is_centred):
    if is_centred:
        return pm.Normal(name, mean, spread, shape=size)
    return pm.Deterministic(name, mean + spread * pm.Normal(f"_{name}", shape=size))


def radon(data, is_centred):
    size, county = int(data["J"]), data["county_idx"] - 1
    level = effects("level", pm.Normal("mean_level", 0, 10), pm.HalfNormal("sd_level", 1), size, is_centred)
    slope = effects("slope", pm.Normal("mean_slope", 0, 10), pm.HalfNormal("sd_slope", 1), size, is_centred)
    expected = level[county] + slope[county] * data["floor_measure"]
    pm.Normal("y", expected, pm.HalfNormal("noise", 1), observed=data["log_radon"])


def glmm_sites(data, is_centred):
    site = effects("site", pm.Normal("mean", 0, 10), pm.Uniform("sd", 0, 5), int(data["nsite"]), is_centred)
    pm.Poisson("y", pm.math.exp(site)[data["obssite"] - 1], observed=data["obs"])


def seeds(data, is_centred):
    design = np.column_stack([np.ones(len(data["n"])), data["x1"], data["x2"], data["x1"] * data["x2"]])
    plate = effects("plate", 0, pm.Gamma("tau", 0.001, 0.001) ** -0.5, len(design), is_centred)
    pm.Binomial("y", data["N"], logit_p=design @ pm.Normal("a", 0, 1000, shape=4) + plate, observed=data["n"])


def irt_2pl(data, is_centred):
    items, people = data["y"].shape
    ability = effects("ability", 0, pm.HalfCauchy("sd_ability", 2), people, is_centred)
    sharpness = effects("sharpness", 0, pm.HalfCauchy("sd_sharpness", 2), items, is_centred)
    difficulty = effects("difficulty", pm.Normal("mean", 0, 5), pm.HalfCauchy("sd", 2), items, is_centred)
    odds = pm.math.exp(sharpness)[:, None] * (ability - difficulty[:, None])
    pm.Bernoulli("y", logit_p=odds, observed=data["y"])


def glmm_poisson(data, is_centred):
    trend = pm.Uniform("level", -20, 20) + data["year"][:, None] ** [1, 2, 3] @ pm.Uniform("b", -10, 10, shape=3)
    year = effects("year", 0, pm.Uniform("sd", 0, 5), len(data["C"]), is_centred)
    pm.Poisson("y", pm.math.exp(trend + year), observed=data["C"])


def diamonds(data, _):
    rows = data["X"][:, 1:] - data["X"][:, 1:].mean(0)
    expected = pm.StudentT("level", nu=3, mu=8, sigma=10) + rows @ pm.Normal("b", shape=rows.shape[1])
    pm.Normal("y", expected, pm.HalfStudentT("noise", nu=3, sigma=10), observed=data["Y"])


def horseshoe(data, _):
    """As in the case, only the intercept, the global scale's log and the slab count toward the ESS."""
    size, half = int(data["d"]), data["slab_df"] / 2
    scale = pm.HalfCauchy("_scale", 2 * data["scale_global"])
    pm.Deterministic("log_scale", pm.math.log(scale))
    slab = data["slab_scale"] ** 2 * pm.InverseGamma("slab", half, half)
    squares = (scale * pm.HalfCauchy("_local", 1, shape=size)) ** 2
    coefficients = pm.Normal("_steps", shape=size) * pm.math.sqrt(slab * squares / (slab + squares))
    pm.Bernoulli("y", logit_p=pm.Normal("level", 0, data["scale_icept"]) + data["x"] @ coefficients, observed=data["y"])


EVERY_FORM = list(product((True, False), repeat=2))  # whether it is centred, and whether its metric has a low rank
MODELS = {
    "radon-mn": (radon, EVERY_FORM),
    "radon-all": (radon, EVERY_FORM),
    "glmm-sites": (glmm_sites, EVERY_FORM),
    "seeds": (seeds, EVERY_FORM),
    "irt-2pl": (irt_2pl, EVERY_FORM),
    "glmm-poisson": (glmm_poisson, EVERY_FORM),
    "diamonds": (diamonds, [(True, True)]),
    "horseshoe": (horseshoe, [(False, False)]),
}


def compiled(build, data, is_centred):
    """With the seconds that took."""
    began = time.perf_counter()
    with pm.Model() as model:
        build(data, is_centred)
    return nutpie.compile_pymc_model(model), time.perf_counter() - began


def sampled(model, has_low_rank, seed):
    """The smallest ESS, and the seconds."""
    began = time.perf_counter()
    options = {"progress_bar": False, "low_rank_modified_mass_matrix": has_low_rank}
    trace = nutpie.sample(model, draws=DRAWS, chains=2, cores=2, seed=seed, **options)
    seconds = time.perf_counter() - began
    names = [name for name in trace.posterior if not name.startswith("_") and not name.endswith("__")]
    return min(float(each.min()) for each in arviz.ess(trace, var_names=names, method="mean").values()), seconds


def main(name, data_file, seed_count):
    importing = time.perf_counter() - BEGAN
    data = {key: np.array(value) for key, value in json.loads(Path(data_file).read_text()).items()}
    build, forms = MODELS[name]
    models = {is_centred: compiled(build, data, is_centred) for is_centred in dict(forms)}
    first = {form: sampled(models[form[0]][0], form[1], 1) for form in forms}
    best = is_centred, has_low_rank = max(first, key=lambda form: first[form][0] / first[form][1])
    model, compiling = models[is_centred]
    runs = [first[best], *(sampled(model, has_low_rank, seed) for seed in range(2, int(seed_count) + 1))]
    print(json.dumps({"runs": runs, "setup": importing + compiling}))


if __name__ == "__main__":
    main(*sys.argv[1:])
