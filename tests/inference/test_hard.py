"""Posteriors that sampling from the prior cannot reach, under default settings, against grids and dense algebra."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp
from support import assert_near, assert_right, run

import ppc
from ppc.compiler.static.optimiser import Optimiser
from ppc.inference import auto
from ppc.inference.hmc import bridge_sampling
from ppc.inference.model_choice import _switches
from ppc.inference.planner import Planner
from ppc.inference.request import Request
from ppc.runtime.distributions import FAMILIES

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)
LOG_WEIGHTS = np.log(WEIGHTS / WEIGHTS.sum())


def by_default(text, **data):
    """Only the target is lower, to save time."""
    return ppc.compile(f"(defquery q [{' '.join(data)}] {text})", data=data).run(seed=1, ess=1_000)


def on_grid(log_density, **axes):
    """The log evidence and each axis's mean, by the midpoint rule."""
    points = [low + (np.arange(count) + 0.5) * (high - low) / count for low, high, count in axes.values()]
    grids = np.meshgrid(*points, indexing="ij")
    logs = log_density(*grids) + sum(np.log((high - low) / count) for low, high, count in axes.values())
    chances = np.exp(logs - logsumexp(logs))
    return {
        "log_evidence": logsumexp(logs),
        **{name: (chances * grid).sum() for name, grid in zip(axes, grids, strict=True)},
    }


def test_a_hierarchical_logistic_regression():
    generator = np.random.default_rng(1)
    groups, xs = np.repeat(np.arange(12), 15), np.tile([-1.0, 0.0, 1.0], 60)
    ys = generator.random(180) < expit(generator.normal(0.5, 1, 12)[groups] + xs)
    result = by_default(
        """(let [mu (sample (normal 0 2)) tau (sample (half-normal 1)) b (sample (normal 0 2))
                 effect (mem (fn [g] (sample (normal mu tau))))]
             (map (fn [g x y] (observe (flip (/ 1 (+ 1 (exp (- (+ (effect g) (* b x))))))) y)) groups xs ys)
             {:mu mu :tau tau :b b})""",
        groups=groups, xs=xs, ys=ys,
    )  # fmt: skip

    def log_density(mu, tau, b):
        odds = (mu[..., None] + tau[..., None] * NODES)[..., None] + b[..., None, None] * np.array([-1, 0, 1])
        hits = ys.reshape(12, 5, 3).sum(1).T
        rows = -np.logaddexp(0, -odds) @ hits - np.logaddexp(0, odds) @ (5 - hits)
        prior = stats.norm.logpdf(mu, 0, 2) + stats.halfnorm.logpdf(tau) + stats.norm.logpdf(b, 0, 2)
        return prior + logsumexp(rows + LOG_WEIGHTS[:, None], -2).sum(-1)

    assert result.method == "tempered"
    assert_right(result, **on_grid(log_density, mu=(-1.5, 3, 24), tau=(0, 3, 30), b=(-0.2, 2.4, 16)))


@pytest.mark.parametrize(("groups", "seed"), [(300, 1), *[pytest.param(1000, seed, marks=pytest.mark.thorough) for seed in (1, 2)]])  # fmt: skip
def test_hundreds_of_groups(groups, seed):
    generator = np.random.default_rng(1)
    cures = generator.binomial(40, expit(generator.normal(0.3, 1, groups)))
    model = ppc.compile("""(defquery q [cures]
        (let [centre (sample (normal 0 1.5)) spread (sample (half-normal 1))]
          (doseq [n cures] (observe (binomial 40 (/ 1 (+ 1 (exp (- (sample (normal centre spread))))))) n))
          {:centre centre :spread spread}))""", data={"cures": cures})  # fmt: skip
    (centres, spreads), effects = np.mgrid[-0.2:0.8:0.02, 0.6:1.4:0.02], np.arange(-8, 8, 0.1)
    chances = 0.1 * stats.norm.pdf(effects, centres[..., None], spreads[..., None])
    logs = np.log(chances @ stats.binom.pmf(cures, 40, expit(effects)[:, None])).sum(-1)
    logs += stats.norm.logpdf(centres, 0, 1.5) + stats.halfnorm.logpdf(spreads) + 2 * np.log(0.02)
    weights = np.exp(logs - logsumexp(logs))
    result = model.run(seed=seed, ess=1_000)
    assert_right(result, logsumexp(logs), centre=(weights * centres).sum(), spread=(weights * spreads).sum())


def test_a_funnel():
    ys = np.array([0.3, -0.2, 0.1, 0.4, -0.5, 0.0, 0.2, -0.1, 0.6])
    text = """(let [v (sample (normal 0 3))]
                (map (fn [y] (observe (student-t-loc-scale 4 (sample (normal 0 (exp (/ v 2)))) 0.3) y)) ys) {:v v})"""

    def log_density(v):
        xs = np.exp(v / 2)[:, None, None] * (steps := np.linspace(-7, 7, 4001))[:, None]
        rows = stats.t.logpdf(ys, 4, xs, 0.3) + (stats.norm.logpdf(steps) + np.log(14 / 4000))[:, None]
        return stats.norm.logpdf(v, 0, 3) + logsumexp(rows, 1).sum(1)

    for result in (
        by_default(text, ys=ys),
        run(f"(defquery q [ys] {text})", data={"ys": ys}, method="tempered", particles=None),
    ):
        assert_right(result, **on_grid(log_density, v=(-18, 4, 110)))


def test_a_hundred_dimensions():
    counts = np.random.default_rng(2).poisson(np.exp(np.linspace(0, 2, 100)))
    result = by_default(
        """(let [mu (sample (normal 0 3))]
             {:mu mu :rates (mapv (fn [k] (let [r (sample (normal mu 0.6))] (observe (poisson (exp r)) k) r)) counts)})""",
        counts=counts,
    )
    rows = lambda mu: (
        stats.poisson.logpmf(counts, np.exp(mu[:, None, None] + 0.6 * NODES[:, None])) + LOG_WEIGHTS[:, None]
    )
    assert_right(
        result, **on_grid(lambda mu: stats.norm.logpdf(mu, 0, 3) + logsumexp(rows(mu), 1).sum(1), mu=(0.3, 1.7, 70))
    )


def test_a_nonlinear_state_space_model_with_unknown_parameters():
    generator, states = np.random.default_rng(3), [0.0]
    for _ in range(40):
        states.append(1.2 * np.tanh(states[-1]) + 0.5 * generator.normal())
    ys = np.array(states[1:]) + 0.15 * generator.normal(size=40)
    result = by_default(
        """(let [gain (sample (normal 0 2)) noise (sample (half-normal 1))]
             (reduce (fn [x y] (let [x (sample (normal (* gain (tanh x)) noise))] (observe (normal x 0.15) y) x)) 0.0 ys)
             {:gain gain :noise noise})""",
        ys=ys,
    )

    def log_density(gain, noise):
        total = stats.norm.logpdf(gain, 0, 2) + stats.halfnorm.logpdf(noise)
        (nodes, weights), places, filtered = (
            np.polynomial.hermite_e.hermegauss(12),
            np.zeros(1),
            np.ones((*gain.shape, 1)),
        )
        for y in ys:
            means, places = gain[..., None] * np.tanh(places), y + 0.15 * nodes
            moves = stats.norm.pdf(places, means[..., None], noise[..., None, None])
            filtered = np.einsum("gnp,gnpq->gnq", filtered, moves) * weights / weights.sum()
            total, filtered = total + np.log(filtered.sum(-1)), filtered / filtered.sum(-1, keepdims=True)
        return total

    assert_right(result, **on_grid(log_density, gain=(0, 2.2, 30), noise=(0.25, 1.2, 30)))


def test_heavy_tails_far_from_the_prior():
    xs = np.linspace(-1, 1, 40)
    ys = 300 + 20 * xs + np.random.default_rng(4).standard_cauchy(40)
    text = """(let [a (sample (cauchy 0 5)) b (sample (cauchy 0 5)) s (sample (half-cauchy 5))]
                (map (fn [x y] (observe (cauchy (+ a (* b x)) s) y)) xs ys) {:a a :b b :s s})"""

    def log_density(a, b, s):
        prior = stats.cauchy.logpdf(a, 0, 5) + stats.cauchy.logpdf(b, 0, 5) + stats.halfcauchy.logpdf(s, 0, 5)
        return prior + stats.cauchy.logpdf(ys, a[..., None] + b[..., None] * xs, s[..., None]).sum(-1)

    result, truth = (
        by_default(text, xs=xs, ys=ys),
        on_grid(log_density, a=(298, 302, 36), b=(17, 23, 36), s=(0.2, 3, 36)),
    )
    assert_right(result, **truth)


def test_a_mixture_with_an_unknown_number_of_parts():
    ys = np.concatenate([np.random.default_rng(5).normal(centre, 1, 12) for centre in (-1.2, 1.2)])
    result = by_default(
        """(let [parts (sample (uniform-discrete 1 4)) centres (vec (repeatedly parts #(sample (normal 0 2))))]
             (map (fn [y] (observe (normal (rand-nth centres) 1) y)) ys) {:parts parts})""",
        ys=ys,
    )

    def log_density(*centres):
        rows = logsumexp([stats.norm.logpdf(ys, each[..., None]) for each in centres], 0) - np.log(len(centres))
        return rows.sum(-1) + sum(stats.norm.logpdf(each, 0, 2) for each in centres)

    logs = np.array([on_grid(log_density, **dict.fromkeys("abc"[:k], (-7, 7, 36)))["log_evidence"] for k in (1, 2, 3)])
    assert_right(result, logsumexp(logs) - np.log(3), parts=np.exp(logs - logsumexp(logs)) @ [1, 2, 3])


DRAWS = {
    "normal": ("(normal 1 2)", stats.norm(1, 2)),
    "laplace": ("(laplace 1 2)", stats.laplace(1, 2)),
    "cauchy": ("(cauchy 1 2)", stats.cauchy(1, 2)),
    "student-t": ("(student-t 3)", stats.t(3)),
    "student-t-loc-scale": ("(student-t-loc-scale 3 1 2)", stats.t(3, 1, 2)),
    "gamma": ("(gamma 0.5 2)", stats.gamma(0.5, scale=0.5)),
    "inverse-gamma": ("(inverse-gamma 1.5 2)", stats.invgamma(1.5, scale=2)),
    "exponential": ("(exponential 2)", stats.expon(scale=0.5)),
    "chi-squared": ("(chi-squared 3)", stats.chi2(3)),
    "half-normal": ("(half-normal 2)", stats.halfnorm(0, 2)),
    "half-cauchy": ("(half-cauchy 2)", stats.halfcauchy(0, 2)),
    "half-student-t": ("(half-student-t 1 2)", stats.halfcauchy(0, 2)),
    "log-normal": ("(log-normal 0.5 2)", stats.lognorm(2, scale=np.exp(0.5))),
    "weibull": ("(weibull 0.7 2)", stats.weibull_min(0.7, scale=2)),
    "logistic": ("(logistic 1 2)", stats.logistic(1, 2)),
    "beta": ("(beta 0.7 3)", stats.beta(0.7, 3)),
    "uniform-continuous": ("(uniform-continuous -1 3)", stats.uniform(-1, 4)),
    "truncated": ("(truncated (normal 1 2) ##-Inf 0.5)", stats.truncnorm(-np.inf, -0.25, 1, 2)),
    "ppc/least-of": ("(ordered 3 (exponential 1))", stats.expon(scale=1 / 3)),
    "dirichlet": ("(dirichlet [2 1 3])", stats.beta(2, 4)),
    "mvn": ("(mvn [1 0] [[4 1] [1 1]])", stats.norm(1, 2)),
    "multivariate-t": ("(multivariate-t 3 [1 0] [[4 1] [1 1]])", stats.t(3, 1, 2)),
    "wishart": ("(wishart 3 [[0.5 0.1] [0.1 1]])", stats.chi2(3, scale=0.5)),
}


def test_every_continuous_family_is_listed():
    assert {each.name for each in FAMILIES if each.kind.name == "FLOAT"} <= DRAWS.keys()


@pytest.mark.parametrize("family", DRAWS)
def test_each_family_keeps_its_prior_through_its_link(family):
    draw, distribution = DRAWS[family]
    body = f"(let [x (first (flatten [(sample {draw})]))] (observe (normal x 0.5) 0.4) x)"
    result = run(body, opt="none", method="tempered", engine="native", particles=2_048)
    xs = distribution.ppf((np.arange(20_000) + 0.5) / 20_000)
    likelihoods = stats.norm.pdf(0.4, xs, 0.5)
    assert_right(result, np.log(likelihoods.mean()), result=likelihoods @ xs / likelihoods.sum())


def test_groups_that_the_data_pin_down_are_centred_and_still_right():
    ys = np.random.default_rng(6).normal(0, 2, 6)
    text = """(defquery q [ys] (let [tau (sample (half-normal 3))]
                {:tau tau :xs (mapv (fn [y] (let [x (sample (normal 0 tau))] (observe (normal x 0.001) y) x)) ys)}))"""
    result = run(text, data={"ys": ys}, opt="none", method="tempered", particles=None, ess=1_000)
    log_density = lambda tau: stats.halfnorm.logpdf(tau, 0, 3) + stats.norm.logpdf(ys, 0, tau[:, None]).sum(1)
    assert_right(result, **on_grid(log_density, tau=(0, 15, 300)))
    assert result.reliable and result.work < 2e9


def test_arms_of_a_branch_and_two_narrow_modes_keep_their_weights():
    result = run(
        """(let [x (sample (normal 0.5 2)) y (if (> x 0) (sample (gamma 2 1)) (+ (sample (normal 0 1)) (sample (normal 0 1))))]
             (observe (normal (* x x) 0.01) 4) (observe (normal y 1) 1) {:positive (if (> x 0) 1 0)})""",
        opt="none", method="tempered", particles=4_096,
    )  # fmt: skip
    above = stats.norm.pdf(2, 0.5, 2) * stats.gamma(2).expect(lambda y: stats.norm.pdf(1, y))
    below = stats.norm.pdf(-2, 0.5, 2) * stats.norm.pdf(1, 0, 3**0.5)
    assert_right(result, np.log((above + below) / 4), positive=above / (above + below))


def test_a_fault_at_a_proposed_point_is_counted_and_one_in_a_forward_run_is_an_error():
    body = "(let [x (sample (normal {} 1))] (observe (normal 0 x) 0.2) (observe (normal x 0.3) 0.1) x)"
    result = run(body.format(6), opt="none", method="tempered", particles=1_024)
    log_density = lambda x: stats.norm.logpdf(x, 6) + stats.norm.logpdf(0.2, 0, x) + stats.norm.logpdf(0.1, x, 0.3)
    assert result.rejected and "rejected for a fault" in str(result)
    assert_right(result, **on_grid(log_density, result=(0, 3, 3_000)))
    for method in ("auto", "tempered"):
        with pytest.raises(ppc.Error, match="positive standard deviation"):
            run(body.format(1), method=method, particles=None)


def test_one_seed_gives_one_answer_on_any_number_of_threads():
    text = "(defquery q [ys] (let [m (sample (laplace 0 3))] (map #(observe (student-t-loc-scale 3 m 1) %) ys) m))"
    model = ppc.compile(text, data={"ys": np.linspace(0, 2, 300)})
    one, two = (model.run(method="tempered", seed=5, threads=threads, particles=512) for threads in (1, 2))
    assert (one.log_evidence, one["result"].mean) == (two.log_evidence, two["result"].mean)


def test_few_chains_give_the_evidence_by_a_bridge():
    body = "(let [xs (repeatedly 30 #(sample (normal 0 30)))] (map #(observe (normal % 0.1) 1) xs) (first xs))"
    result = run(body, opt="none", method="tempered", particles=64)
    assert result.reliable
    assert_right(result, 30 * stats.norm.logpdf(1, 0, np.hypot(30, 0.1)), result=1.0)


def test_a_bridge_counts_centred_coordinates():
    body = """(let [m (sample (normal 0 3))] (dotimes [i 8] (observe (normal (sample (normal m 2)) 0.05) i)) m)"""
    truth = run(body)
    assert_right(
        run(body, opt="none", method="tempered", particles=64), truth.log_evidence, result=truth["result"].mean
    )


def test_too_many_dimensions_give_an_answer_but_no_evidence():
    body = "(last (map #(let [x (sample (normal 0 30))] (observe (normal x 0.1) %) x) (repeat 1300 1)))"
    result = run(body, opt="none", method="tempered", particles=64)
    assert result.reliable and np.isnan(result.log_evidence) and "not estimated" in str(result)
    assert_near(result["result"].mean, result["result"].mcse, 1.0)


def test_a_spike_inside_a_wide_mode_is_owned_up_to():
    body = """(let [xs (repeatedly 5 #(sample (normal 0 10)))
                    fit (fn [scale] (reduce + (map #(observe* (laplace % scale) 2) xs)))]
                (factor (log-sum-exp (fit 1) (fit 0.002))) (first xs))"""
    assert "missed a narrow peak" in run(body, method="tempered", particles=1024).warnings[0]


TWO_MODES = """(let [xs (repeatedly 10 #(sample (normal 0 3)))
                     fit (fn [mean sd] (reduce + (map #(observe* (normal mean sd) %) xs)))]
                 (factor (log-sum-exp (fit 2 0.3) (fit -2 0.7))) (first xs))"""


def test_a_narrow_mode_that_tempering_starves_is_filled():
    logs = 10 * stats.norm.logpdf(2, 0, np.hypot(3, [0.3, 0.7]))
    means = np.array([2, -2]) * 9 / (9 + np.array([0.3, 0.7]) ** 2)
    assert_right(by_default(TWO_MODES), logsumexp(logs), result=np.exp(logs - logsumexp(logs)) @ means)


def test_separate_modes_have_an_evidence_or_a_warning(monkeypatch):
    verdicts = iter([(0.0, 0.01), (np.nan, np.nan)])  # a second bridge would contradict the first
    monkeypatch.setattr(bridge_sampling, "bridged_to", lambda *_: next(verdicts))
    result = run(TWO_MODES, method="tempered", particles=256)
    assert result.log_evidence == 0 and result.reliable
    assert "weights could not be settled" in run(TWO_MODES, method="tempered", particles=256).warnings[0]


def test_a_result_can_come_from_a_loop_that_weighs():
    ys = np.linspace(0, 2, 300)
    text = """(defquery q [ys] (let [m (sample (laplace 0 3))]
                (map #(observe (laplace m 1) %) ys)
                {:m m :gap (reduce (fn [sum y] (observe (laplace m 2) y) (+ sum (- y m))) 0.0 ys)}))"""
    result = run(text, data={"ys": ys}, method="tempered", particles=256)
    assert result["gap"].mean == pytest.approx(ys.sum() - 300 * result["m"].mean)


def test_a_switch_is_found_inside_a_function_and_after_others():
    text = """(defm pick [p] (sample (discrete [p p 1])))
              (defquery q (let [p (sample (beta 2 2)) coin (sample (flip p))] [coin (pick p)]))"""
    program = ppc.compile(text)
    found = list(_switches(program._query, program._context))
    assert [sorted(each.options) for each in found] == [["false", "true"], ["0", "1", "2"]]
    pinned = Optimiser(found[1].queries(program._query)[2], program._context, keeps_params=False)
    result = auto.answer(Planner(pinned), "auto", Request("quadrature")).posterior
    assert np.exp(result.log_evidence) == pytest.approx(stats.beta(2, 2).expect(lambda p: 1 / (1 + 2 * p)))


def test_a_lost_option_of_a_switch_is_run_by_itself():
    body = """(let [rate 0.3 precise (sample (flip rate)) xs (repeatedly 4 #(sample (normal 0 10)))]
                (map #(if precise (observe (laplace % 0.001) 2) (observe (laplace % 1) 2)) xs)
                {:precise precise :gap (abs (- (first xs) 2))})"""
    result = run(body, particles=1024)
    x = np.linspace(-40, 44, 200_001)
    wide = stats.norm.pdf(x, 0, 10) * stats.laplace.pdf(x, 2) * (x[1] - x[0])
    masses = np.array([0.3 * stats.norm.pdf(2, 0, 10) ** 4, 0.7 * wide.sum() ** 4])
    shares = masses / masses.sum()
    assert result.reliable
    assert_right(result, np.log(masses.sum()), gap=shares @ [0.001, wide @ abs(x - 2) / wide.sum()])
    assert_near(result["precise"].probabilities["true"], result["precise"].probabilities_se["true"], shares[0])
    draws = result.draws(500)
    assert draws["gap"][draws["precise"]].max() < 0.03 < result["gap"].quantiles[0.5]


@pytest.mark.parametrize(("name", "method"), [("pgibbs", "tempered"), (":pimh", "smc")])
def test_anglicans_algorithms_get_the_nearest_method(name, method):
    assert (
        run("(let [x (sample (laplace 0 1))] (observe (laplace x 1) 1) x)", method=name, particles=512).method == method
    )
    with pytest.raises(ppc.Error, match="--map"):
        run("1", method="bamc")


@pytest.mark.parametrize("method", ["tempered", "lmh"])
def test_moves_refuse_a_handful_of_particles(method):
    with pytest.raises(ppc.Error, match="--particles 64 or more"):
        run("(let [x (sample (laplace 0 1))] (observe (laplace x 1) 1) x)", method=method, particles=1)


def test_a_sampler_that_beats_trace_moves_is_grown_instead(monkeypatch):
    monkeypatch.setattr("ppc.inference.importance._SHARE_OF_BUDGET", 0)
    monkeypatch.delattr(auto.Methods, "by_trace_moves")
    body = """(let [n (sample (geometric 0.3))]
                (observe (normal (reduce + (repeatedly n #(sample (normal 0 1)))) 0.1) 1.5) n)"""
    result, counts = run(body, opt="none", particles=None), np.arange(200)
    weights = 0.3 * 0.7**counts * stats.norm.pdf(1.5, 0, np.sqrt(counts + 0.01))
    assert result.reliable and result.ess > 500
    assert_right(result, np.log(weights.sum()), result=weights @ counts / weights.sum())
