"""Hamiltonian moves in many dimensions: the metric, the rescaling, the native leapfrog, and the choice of few chains."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax
from support import assert_right, run

import ppc
from ppc.inference.hmc.log_density import LogDensity
from ppc.inference.hmc.metric import fitted
from ppc.inference.hmc.rescaling import Rescaling
from ppc.inference.hmc.trajectories import Trajectories

GROUPS = """(defquery q [ys]
  (let [mu (sample (normal 0 2)) tau (sample (half-normal 2))]
    {:tau tau :xs (mapv (fn [y] (let [x (sample (normal mu tau))] (observe (laplace x 0.5) y) x)) ys)}))"""


def density_of(text, **data):
    planner = ppc.compile(text, data=data, opt="none")._planner
    return LogDensity(planner.smoothest("none", "auto").engines.smooth.target.potential, 1)


def root_of(metric):
    return np.diag(metric.diagonal) + (metric.inner if metric.outer is None else metric.outer @ metric.inner)


def normal_with_stray_axes(dimensions, generator):
    """Its covariance, and draws with their gradients. One direction is ten times too wide, and one too narrow."""
    axes = np.linalg.qr(generator.normal(size=(dimensions, 2)))[0]
    root = np.exp(generator.normal(size=(dimensions, 1))) * (np.eye(dimensions) + (axes * [9, -0.9]) @ axes.T)
    noise = generator.normal(size=(dimensions, 600))
    return root @ root.T, root @ noise, -np.linalg.solve(root.T, noise)


@pytest.mark.parametrize(
    ("dimensions", "rank", "least", "most"), [(30, 30, 1, 1.5), (150, 64, 1, 15), (150, 0, 50, 1e9)]
)
def test_the_metric_whitens_a_normal_distribution(dimensions, rank, least, most):
    covariance, draws, gradients = normal_with_stray_axes(dimensions, np.random.default_rng(0))
    inverse = np.linalg.inv(root_of(fitted(draws, gradients, rank)))
    assert least <= np.linalg.cond(inverse @ covariance @ inverse.T) ** 0.5 <= most


def test_rescaling_keeps_the_draws_and_the_likelihood_and_has_the_right_gradient():
    generator, density = np.random.default_rng(1), density_of(GROUPS, ys=[0.3, -1.0, 2.0])
    potential, old = density.potential, density.rescaling
    before = density.at(generator.normal(size=(5, 7)), 0.4)
    new = Rescaling(*[each * potential.is_centrable for each in (generator.gamma(2, 2, 5), generator.normal(size=5))])
    priors = potential.priors(before.points, old)
    density.rescaling = new
    after = density.at(new.converted(before.points, priors, old), 0.4)
    jacobians = -0.5 * np.log1p(new.precisions[:, None] * priors.spreads**2).sum(0)
    assert after.log_likelihoods == pytest.approx(before.log_likelihoods)
    assert after.logs == pytest.approx(before.logs + jacobians)
    for at, nudge in enumerate(1e-6 * np.eye(5)[..., None]):
        rise = density.at(after.points + nudge, 0.4).logs - density.at(after.points - nudge, 0.4).logs
        assert after.gradients[at] == pytest.approx(rise / 2e-6, abs=1e-5)


@pytest.mark.parametrize("dimensions", [5, 70])  # a dense metric, and one of low rank
def test_trajectories_keep_a_correlated_normal_distribution(dimensions):
    density = density_of(
        f"(defquery q (let [xs (repeatedly {dimensions} #(sample (normal 0 1)))] (observe (normal (reduce + xs) 0.3) 0)))"
    )
    generator, covariance = np.random.default_rng(2), np.eye(dimensions) - 1 / (dimensions + 0.09)
    here = density.at(generator.multivariate_normal(np.zeros(dimensions), covariance, 1_000).T)
    moves = Trajectories(density, generator)
    moves.duration = 10.0
    moves.fit_metrics([here])
    moves.duration = 1.5
    last = moves.advance(here, 1.0, 6, False).last
    assert last.gradients == pytest.approx(-np.linalg.solve(covariance, last.points))
    assert np.abs(np.corrcoef(here.points[0], last.points[0])[0, 1]) < 0.3
    assert stats.kstest(last.points.sum(0), "norm", (0, covariance.sum() ** 0.5)).pvalue > 1e-4


@pytest.mark.parametrize(("groups", "particles"), [(14, 1_024), (15, 64)])
def test_groups_on_either_side_of_the_size_for_chains(groups, particles):
    ys = np.linspace(-2, 3, groups)
    result = run(GROUPS, data={"ys": ys}, opt="none", particles=None, ess=1_000)
    (mus, taus), xs = np.mgrid[-3:4:0.1, 0.025:6:0.05], np.arange(-9, 10, 0.025)
    rows = 0.025 * stats.norm.pdf(xs, mus[..., None], taus[..., None]) @ stats.laplace.pdf(ys, xs[:, None], 0.5)
    logs = np.log(rows).sum(-1) + stats.norm.logpdf(mus, 0, 2) + stats.halfnorm.logpdf(taus, 0, 2) + np.log(0.005)
    assert result.particles == particles
    assert_right(result, logsumexp(logs), tau=(softmax(logs) * taus).sum())


@pytest.mark.thorough
def test_chains_in_separate_modes_give_way_to_a_population_that_weighs_them():
    """There are too many dimensions for the search for modes."""
    text = """(let [x (sample (normal 1 2))]
                (observe (normal (* x x) 0.02) 4)
                (dotimes [_ 45] (observe (normal (sample (normal 0 1)) 1) 1))
                (if (> x 0) 1 0))"""
    result = run(text, opt="none", method="tempered", particles=None, ess=300)
    assert result.particles > 64
    assert_right(result, result=softmax(stats.norm.logpdf([2, -2], 1, 2))[0])


def test_chains_give_one_answer_on_any_number_of_threads():
    model = ppc.compile(GROUPS, data={"ys": np.linspace(0, 2, 120)}, opt="none")
    one, two = (model.run(seed=5, threads=threads, ess=500) for threads in (1, 3))
    assert (one.log_evidence, one["tau"].mean) == (two.log_evidence, two["tau"].mean)


@pytest.mark.parametrize("rows", [90, 110])  # a larger product is a loop
def test_a_data_matrix_times_scaled_draws(rows):
    generator = np.random.default_rng(3)
    basis, ys = generator.normal(size=(rows, 10)), generator.normal(size=rows)
    text = """(defquery q [basis ys]
      (let [curve (mmul basis (vec (repeatedly 10 #(sinh (sample (normal 0 1))))))]
        (doseq [[m y] (map vector curve ys)] (observe (normal m 2) y))))"""
    found = density_of(text, basis=basis, ys=ys).at(generator.normal(size=(10, 3)))
    curves = basis @ np.sinh(found.points)
    assert found.log_likelihoods == pytest.approx(stats.norm.logpdf(ys[:, None], curves, 2).sum(0))
    assert found.gradients == pytest.approx(
        np.cosh(found.points) * (basis.T @ (ys[:, None] - curves)) / 4 - found.points
    )


@pytest.mark.thorough
@pytest.mark.parametrize("dimensions", [38, 45])
def test_a_second_peak_far_out_in_one_prior_is_found_or_owned_up_to(dimensions):
    text = f"""(let [x (sample (normal 0 1))]
                 (dotimes [_ {dimensions - 1}] (observe (laplace (sample (normal 0 1)) 1) 0.5))
                 (factor (* 11 (exp (* -2 (pow (- x 4.5) 2)))))
                 (observe (normal (* x (- x 4.5)) 1.5) 0)
                 x)"""
    xs = np.linspace(-6, 9, 3_001)
    logs = stats.norm.logpdf(xs) + 11 * np.exp(-2 * (xs - 4.5) ** 2) + stats.norm.logpdf(xs * (xs - 4.5), 0, 1.5)
    result = run(text, particles=None, method="tempered", ess=1_000)
    assert not result.reliable or result["result"].mean == pytest.approx(softmax(logs) @ xs, abs=0.4)


@pytest.mark.parametrize("seed", [1, *[pytest.param(seed, marks=pytest.mark.thorough) for seed in (2, 3, 4)]])
def test_a_mirror_mode_that_moves_every_coordinate_has_its_weight(seed):
    """Swapping a and b, and shifting each group by their gap, keeps the likelihood. Only the priors tell them apart."""
    text = """(defquery q [ys]
      (let [a (sample (normal 0.2 1)) b (sample (normal -0.2 1)) mu (sample (normal 0 3))]
        (observe (normal (+ a b) 0.02) 0)
        (observe (normal (* a b) 0.02) -1)
        (doseq [y ys] (observe (normal (+ a (sample (normal mu 0.5))) 0.05) y))
        (if (> a b) 1 0)))"""
    result = run(
        text, data={"ys": np.linspace(-1, 1, 50)}, opt="none", particles=None, method="tempered", seed=seed, ess=1_000
    )
    assert_right(result, result=softmax(2 * stats.norm.logpdf([1, -1], 0.2))[0])
